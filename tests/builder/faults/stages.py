"""The five stages that are killed. Each makes only its own work cold, and knows what must stay whole."""

import contextlib
import itertools
import json
import os
import shutil

from envkit.builder.builder import Builder
from envkit.formats.oci_layout import Layout
from envkit.model.lock_file import read_lock, write_lock
from envkit.model.platforms import host_cpu
from envkit.net.registry.client import connect
from envkit.net.registry.credentials import Credentials
from envkit.net.registry.images import resolve_image
from envkit.support.files import sha256_file
from tests.builder.faults.harness import mirror
from tests.helpers.registry import PASSWORD, USER, running_registry
from tests.helpers.tiny import link, locked, plan_of, write_source

_KEPT = ("blobs", "trees", "wheels", "layers", "pieces", "debian", "metadata")


def image_digest(path):
    """Reads every byte, and raises if the image is not whole."""
    if path.is_file():
        return f"sha256:{sha256_file(path)}"
    layout = Layout(path)
    manifest = layout.manifest(layout.image())
    for blob in (manifest.config, *manifest.layers):
        assert f"sha256:{sha256_file(layout.blob_path(blob))}" == blob.digest
    return layout.image().digest


def _inodes(entry):
    """An entry's own date is that of its last use. Those of the files in it show if it was made again."""
    return entry.stat().st_ino, *(it.stat().st_mtime_ns for it in sorted(entry.glob("*.*")) if it.is_file())


class Stage(contextlib.ExitStack):
    env, own_trees = None, False

    def __init__(self, first, warm_cache):
        super().__init__()
        self.user, self.warm_cache = first.clone(own_trees=self.own_trees), warm_cache

    def make_cold(self, random):
        """Puts an older result in place of the present one, and returns envkit's arguments."""

    def result(self):
        """The digest of the lock, image or tag as it now stands."""

    def finished_work(self):
        entries = (path for kind in _KEPT for path in self.user.path(kind).glob("[!.]*"))
        return {(path, _inodes(path)) for path in entries}

    def leftovers(self):
        return self.user.leftovers()


class Lock(Stage):
    def __enter__(self):
        self.folder = self.user.folder / "stack"
        write_source(self.folder / "tiny", "tiny")
        text = f'extends = "hello-cuda-slim"\nplatforms = ["{host_cpu()}"]\n'
        (self.folder / "a.toml").write_text(text)
        self._lock_with_the_warm_cache()
        self.older = (self.folder / "a.lock").read_bytes()
        sources = '[sources]\ntiny = { path = "tiny" }\n'
        (self.folder / "a.toml").write_text(f'{text}dependencies = ["six", "tiny"]\n{sources}')
        self._lock_with_the_warm_cache()
        # Reading Debian's lists takes longer than the rest of the suite.
        link(self.warm_cache.root.glob("debian/[!.]*"), self.user.root / "debian")
        return self

    def _lock_with_the_warm_cache(self):
        self.user.envkit(
            "lock", self.folder / "a.toml", env={"ENVKIT_CACHE_DIR": self.warm_cache.root.parent}
        )

    def make_cold(self, random):
        (self.folder / "a.lock").write_bytes(self.older)
        self.user.forget("metadata", "wheel-contents")
        return "lock", self.folder / "a.toml"

    def result(self):
        return read_lock(self.folder / "a.lock").digest

    def leftovers(self):
        return [*super().leftovers(), *self.folder.glob(".*.partial")]


class Build(Stage):
    """The older image is that of a lock with another digest."""

    format = "oci"

    def __enter__(self):
        older = read_lock(self.user.lock).model_copy(update={"definition": "0" * 64})
        self.older = self.user.folder / "older" / self.path.name
        write_lock(older, lock := self.older.with_name("tiny.lock"))
        self.user.envkit("build", lock, "--format", self.format, "--out", self.older.parent)
        self.user.envkit("build", self.user.lock, "--format", self.format, "--out", self.user.out)
        return self

    @property
    def path(self):
        return self.user.out / f"tiny-{host_cpu()}.{self.format}"

    def make_cold(self, random):
        shutil.rmtree(self.user.out)
        link([self.older], self.user.out)
        self.user.forget("assembled")
        return "build", self.user.lock, "--format", self.format, "--out", self.user.out

    def result(self):
        return image_digest(self.path)


class Fetch(Build):
    """Ten packages are downloaded from a slow mirror, and unpacked."""

    own_trees = True

    def __enter__(self):
        super().__enter__()
        parts = [it for it in plan_of(self.user.lock).image if it.package and it.package.size < 2_000_000]
        self.parts = [part for part in parts if part.package.origin != "pypi"]
        blobs = {it.package.filename: self.warm_cache.root / "blobs" / it.package.sha256 for it in parts}
        server = self.enter_context(
            mirror(lambda asked: asked.send(blobs[asked.name].read_bytes(), pause=0.06))
        )
        origins = ("debian", "debian-security", "conda-forge")
        self.user.configure("[mirrors]\n" + "".join(f'{name} = "{server.url}"\n' for name in origins))
        return self

    def make_cold(self, random):
        trees = Builder(locked(self.user.lock), host_cpu(), self.user.cache).tools.trees
        for part in random.sample(self.parts, 10):
            self.user.cache.discard(self.user.root / "blobs" / part.package.sha256)
            self.user.cache.discard(self.user.path("trees") / trees.key(part, part.package.sha256))
        return super().make_cold(random)


class Compile(Build):
    def make_cold(self, random):
        self.user.forget("wheels", "ccache")
        return super().make_cold(random)


class PackOci(Build):
    def make_cold(self, random):
        self.user.forget("layers", "pieces")
        return super().make_cold(random)


class PackSif(PackOci):
    format = "sif"


class Push(Build):
    def __enter__(self):
        super().__enter__()
        self.registry = self.enter_context(running_registry())
        self.env, self.numbers = self.registry.env, itertools.count()
        self.user.envkit("push", self.older, f"{self.registry.host}/older:1", env=self.env)
        return self

    def make_cold(self, random):
        """A new repository that has the older tag, and none of the layers."""
        repositories = self.registry.folder / "data/docker/registry/v2/repositories"
        name = f"new{next(self.numbers)}"
        shutil.copytree(repositories / "older", repositories / name)
        manifest = json.loads(self.registry.blob_path(image_digest(self.older)).read_bytes())
        for layer in manifest["layers"]:
            shutil.rmtree(repositories / name / "_layers" / layer["digest"].replace(":", "/"))
        self.reference, self.layers = f"{self.registry.host}/{name}:1", repositories / name / "_layers"
        return "push", self.path, self.reference

    def result(self):
        registry = connect(self.reference, credentials=Credentials(USER, PASSWORD, "the test"))
        image = resolve_image(registry, None)
        if image.digest != Layout(self.older).image().digest:
            assert all(map(registry.has_blob, (image.manifest.config, *image.manifest.layers)))
        return image.digest

    def finished_work(self):
        return {(path, os.stat(path).st_mtime_ns) for path in self.layers.glob("*/*/link")}
