"""A stack with one small C extension, and private caches that cost little because they are hard links."""

import functools
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from envkit.model.config import Config
from envkit.model.lock import File, Source
from envkit.model.lock_file import read_lock, write_lock
from envkit.model.locked import Locked
from envkit.model.platforms import host_cpu
from envkit.plan import make_plan
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.store.tools import Tools
from envkit.support import parallel, shipped
from envkit.support.source_folders import folder_digest
from tests.helpers import envkit, envkit_json

SETUP = """
from setuptools import Extension, setup
setup(name="{name}", version="1", ext_modules=[Extension("{name}", ["module.c"])])
"""
_MODULE = """#include <Python.h>
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&module); }}
"""


def write_source(folder, name, prelude=""):
    folder.mkdir(parents=True)
    (folder / "setup.py").write_text(prelude + SETUP.format(name=name))
    (folder / "module.c").write_text(_MODULE.format(name=name))
    return folder


def tiny_lock(folder, **preludes):
    """hello-cuda-slim's lock with other sources, each named with the code that its setup.py runs first."""
    lock, preludes = read_lock(shipped.LOCKFILES / "hello-cuda-slim.lock"), preludes or {"tiny": ""}
    sources = []
    for name, prelude in preludes.items():
        sha256 = folder_digest(write_source(folder / name, name, prelude))
        archive = File(origin="local", path=name, size=10240, sha256=sha256)
        sources.append(
            Source(name=name, version="1", platforms=(host_cpu(),), archive=archive, toolchain="c")
        )

    def uses(package):
        return tuple(
            dict.fromkeys(use.replace("hello-cuda", name) for use in package.uses for name in preludes)
        )

    packages = tuple(package.model_copy(update={"uses": uses(package)}) for package in lock.packages)
    changes = {"sources": tuple(sources), "packages": packages, "recipes": {}, "files": {}}
    write_lock(lock.model_copy(update=changes), folder / "tiny.lock")
    return folder / "tiny.lock"


def locked(path):
    return Locked(path.stem, read_lock(path), path)


def plan_of(path):
    return make_plan(read_lock(path), host_cpu(), host_cpu())


def link(sources, folder):
    folder.mkdir(parents=True, exist_ok=True)
    if sources := list(sources):
        subprocess.run(["cp", "-al", *sources, folder], check=True)


@dataclass
class User:
    """Someone with a cache, a config and an output folder of their own. Never edit a cached file in place."""

    folder: Path
    lock: Path
    digest: str = ""

    @property
    def cache(self):
        return Cache(Config(cache_dir=self.folder / "cache"))

    @property
    def root(self):
        return self.cache.root

    @property
    def out(self):
        return self.folder / "out"

    @property
    def env(self):
        (self.folder / "config.toml").touch()
        return {"ENVKIT_CACHE_DIR": f"{self.folder}/cache", "ENVKIT_CONFIG": f"{self.folder}/config.toml"}

    def configure(self, text):
        (self.folder / "config.toml").write_text(text)

    def envkit(self, *arguments, env=None, **options):
        return envkit(*arguments, env=self.env | (env or {}), **options)

    def json(self, *arguments, env=None, **options):
        return envkit_json(*arguments, env=self.env | (env or {}), **options)

    def build(self, *arguments, **options):
        """The result, with the first image's `digest` at the top."""
        result = self.json("build", self.lock, "--out", self.out, *arguments, **options)
        return result | {"digest": result["images"][0]["digest"]}

    def path(self, name):
        """The folder of the kind of entry that has this name."""
        in_tmp = any(kind.folder == name and kind.place is kinds.Place.TMP for kind in kinds.ALL)
        return self.root / "tmp" / name if in_tmp else self.root / name

    def forget(self, *names):
        for name in names:
            shutil.rmtree(self.path(name), ignore_errors=True)

    def clone(self, *, without=(), only=None, own_trees=False):
        """Another user, whose cache has these kinds of this one's entries.

        Linking 50,000 files takes seconds, so by default clones share one set of trees and roots.
        """
        other = User(Path(tempfile.mkdtemp(dir=self.folder.parent)), self.lock, self.digest)
        (other.root / "tmp").mkdir(parents=True)
        for name in set(only or (kind.folder for kind in kinds.ALL)) - {"ccache", "logs", *without}:
            if name in ("trees", "roots") and not own_trees:
                other.path(name).symlink_to(self._common.path(name))
            elif self.path(name).exists():
                link([self.path(name)], other.path(name).parent)
        return other

    @functools.cached_property
    def _common(self):
        return self.clone(only=("trees", "roots"), own_trees=True)

    def leftovers(self):
        folders = (self.out, *self.root.glob("*"), *self.root.glob("tmp/*"))
        beside = (path for folder in folders for path in folder.glob(".*.partial"))
        return [*beside, *self.root.glob("tmp/scratch/*")]


def replace_bytes(path, change):
    """Gives `path` other content and the same times, and leaves its other hard links alone."""
    before, data = path.stat(), path.read_bytes()
    path.unlink()
    path.write_bytes(change(data))
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@functools.cache
def first_user(cache_dir):
    """Has built the tiny stack once. Tests work on clones, which lie on the same disk as the warm cache."""
    cache_dir.mkdir(parents=True, exist_ok=True)
    warm_cache = Cache(Config(cache_dir=cache_dir))
    top = tempfile.TemporaryDirectory(prefix="test-users-", dir=cache_dir)
    _KEPT.append(top)
    os.chmod(top.name, 0o755)
    user = User(Path(top.name, "first"), tiny_lock(Path(top.name, "stack")))
    user.folder.mkdir()
    plan, store = plan_of(user.lock), Downloader.of(warm_cache, locked(user.lock))
    parts = [part for part in {*plan.image, *plan.tools, *plan.compiles[0].root.parts} if part.package]
    with warm_cache.in_use():
        link(parallel.each(store.fetch, plan.downloads(), 8), user.root / "blobs")
        trees = Tools(read_lock(user.lock), store).trees.get_all(parts, {})
        link({tree.folder for tree in trees}, user.path("trees"))
    user.digest = user.build()["digest"]
    return user


_KEPT = []
