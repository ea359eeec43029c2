import pytest

from tests.support.tiny import first_user


@pytest.fixture(scope="session")
def first(warm_cache):
    return first_user(warm_cache.config.cache_dir)
