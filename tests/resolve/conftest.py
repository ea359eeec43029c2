"""Resolves Python packages in this process, against an index on loopback."""

import pytest

from envkit.model.config import Config
from envkit.model.lock import Lock, Package, Settings, Source, Use
from envkit.model.requirements import Requirements
from envkit.model.stack import load_stack
from envkit.net.addresses import Addresses
from envkit.resolve.kept_pins import KeptPins
from envkit.resolve.python import PythonResolver
from envkit.resolve.recipes import Recipes
from envkit.resolve.sets import Sets
from envkit.resolve.uv import Uv
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from tests.helpers.index import running_index
from tests.helpers.stacks import define

PYTHON = "3.12.1"


@pytest.fixture
def index():
    with running_index() as running:
        yield running


@pytest.fixture
def index_cache(index, warm_cache):
    return Cache(Config(cache_dir=warm_cache.config.cache_dir, mirrors={"pypi": index.url}))


@pytest.fixture
def resolve(index_cache, tmp_path):
    """Gives a lock of the images' Python packages alone, which needs neither Debian nor conda-forge."""

    def resolve(old=None, upgrade=(), start=None, fresh=False, **keys):
        stack = load_stack(str(define(tmp_path, **keys)))
        definition, indexes = stack.definition, {it.name: it.url for it in stack.definition.index}
        downloader = Downloader(index_cache, Addresses(index_cache.config, indexes, ""), stack.lock_path)
        with index_cache.scratch("test") as scratch:
            uv = Uv(scratch, definition, PYTHON, "2.36", downloader)
            recipes = Recipes(stack, PYTHON)
            kept = KeptPins(old, upgrade, start, fresh=fresh)
            resolver = PythonResolver(definition, PYTHON, "2.36", uv, recipes, downloader, kept)
            images = resolver.images(definition.platforms)
        sets, sources = Sets(None, ()), []
        for cpu, image in images.items():
            sets.add(Use.image(cpu), [it for it in image.values() if isinstance(it, Package)])
            sources += [
                it.model_copy(update={"platforms": (cpu,)}) for it in image.values() if isinstance(it, Source)
            ]
        shared = {key: getattr(definition, key) for key in ("cuda", "platforms", "gpus", "debian")}
        shared["searched_indexes"] = [it.name for it in definition.index if not it.explicit]
        shared["requirements"] = Requirements.of(definition)
        settings = Settings(python=PYTHON, debian_snapshot="0", indexes=indexes, **shared)
        return Lock(definition="0" * 64, stack=settings, packages=sets.packages(), sources=sources)

    return resolve
