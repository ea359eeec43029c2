"""Fixtures for all tests. Servers and engines that the tests start are in `tests/helpers/`."""

import os
import signal
from pathlib import Path

import platformdirs
import pytest
from hypothesis import settings

from envkit.model.config import Config
from envkit.net import index_settings
from envkit.store.cache import Cache
from tests.helpers.tiny import first_user

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A run in the background starts with these ignored, and processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGHUP, signal.SIGQUIT):
    signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory):
    """Tests keep their downloads between runs, in a cache of their own, and read no user's config."""
    config = tmp_path_factory.mktemp("config") / "config.toml"
    config.write_text('[mirrors]\ndebian-snapshot = ""\n')
    kept = os.environ.get("ENVKIT_TEST_CACHE_DIR") or platformdirs.user_cache_path("envkit-tests")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENVKIT_CONFIG", str(config))
        patch.setenv("ENVKIT_CACHE_DIR", str(kept))
        # Stand-ins such as setuptools 1.0 would differ from the packages on a machine's extra indexes.
        if index := index_settings.default():
            patch.setenv("PIP_INDEX_URL", index)
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
            patch.delenv(variable, raising=False)
        yield


@pytest.fixture(scope="session")
def warm_cache(_apart_from_the_user):
    """The cache that `envkit` commands use in tests."""
    return Cache(Config(cache_dir=Path(os.environ["ENVKIT_CACHE_DIR"])))


@pytest.fixture
def cache(tmp_path):
    """An empty cache."""
    return Cache(Config(cache_dir=tmp_path / "cache"))


@pytest.fixture(scope="session")
def first(warm_cache):
    """A user who has built the tiny stack."""
    return first_user(warm_cache.config.cache_dir)
