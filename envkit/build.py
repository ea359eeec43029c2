"""The built-in builder: fetch, compile, assemble, audit, pack."""

import json
import logging
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from envkit import parallel, process, progress
from envkit.cache import Cache
from envkit.compile.failure import missing_requirements
from envkit.compile.sandboxed import Compiler
from envkit.compile.wheels import Wheels, is_cached, obtain_wheels
from envkit.errors import BuildError, InputError
from envkit.fetch.store import Store
from envkit.files import human_size, remove, sha256_json, write_text
from envkit.image.info import Assembled, Unpacked
from envkit.image.pack import Format, check_destination, pack, prepare
from envkit.image.root import finished_tree, link_root, root_key
from envkit.image.tree import Tree
from envkit.inside import finish
from envkit.model import did_you_mean
from envkit.plan import make_plan
from envkit.platforms import Cpu, host_cpu
from envkit.project import Locked
from envkit.tools import Tools

log = logging.getLogger(__name__)

# Disk for each byte downloaded: the download and its unpacked tree, and for each format two packed copies.
_UNPACKED, _PACKED = 3.5, 2


@dataclass(frozen=True)
class Built:
    assembled: Assembled
    wheels: dict[str, Path]
    compiled: list[str]
    cached: list[str]


@dataclass(frozen=True)
class Image:
    platform: Cpu
    format: Format
    path: Path
    digest: str


def build(
    locked: Locked,
    platform: Cpu,
    cache: Cache,
    formats: Sequence[Format] = ("oci",),
    out: Path | None = None,
    *,
    offline: bool = False,
) -> tuple[Built, list[Image]]:
    """Writes `NAME-CPU.FORMAT` for each format, into `out` or else the cache."""
    paths = {kind: image_path(locked, platform, kind, cache, out) for kind in formats}
    for kind, path in paths.items():
        check_destination(kind, path)
    with cache.in_use():
        built = _Builder(locked, platform, cache, offline).assemble(formats)
        _audit(built.assembled, cache)
        return built, [
            Image(platform, kind, path, pack(built.assembled, kind, path, cache))
            for kind, path in paths.items()
        ]


def image_path(locked: Locked, platform: Cpu, kind: Format, cache: Cache, out: Path | None) -> Path:
    # In the cache, stacks of one name in different folders must not replace each other's images.
    folder = out.resolve() if out else cache.root / "images" / sha256_json(str(locked.path))[:12]
    return folder / f"{locked.name}-{platform}.{kind}"


def assemble(locked: Locked, platform: Cpu, cache: Cache, *, offline: bool = False) -> Built:
    with cache.in_use():
        return _Builder(locked, platform, cache, offline).assemble(())


def compile_wheels(
    locked: Locked, platform: Cpu, cache: Cache, *, only: Collection[str] = (), offline: bool = False
) -> dict[str, Path]:
    with cache.in_use():
        return _Builder(locked, platform, cache, offline).compile(only).paths


def fetch(locked: Locked, platform: Cpu, cache: Cache) -> None:
    """Downloads all that a build on this CPU needs, so that it can then run offline."""
    plan, store = make_plan(locked.lock, platform, host_cpu()), Store(cache, locked)
    with cache.in_use():
        store.fetch_all(plan.downloads())
        parallel.each(store.source_archive, [job.source for job in plan.compiles])


class _Builder:
    def __init__(self, locked: Locked, platform: Cpu, cache: Cache, offline: bool) -> None:
        self.lock, self.cache = locked.lock, cache
        self.plan = make_plan(locked.lock, platform, host_cpu())
        self.store = Store(cache, locked, offline)
        self.tools = Tools(locked.lock, cache, store=self.store)

    def compile(self, only: Collection[str] = ()) -> Wheels:
        names = [job.name for job in self.plan.compiles]
        for name in sorted(set(only) - set(names)):
            raise InputError(f"This stack compiles no '{name}'.{did_you_mean(name, names)}")
        pending = [job for job in self.plan.compiles if not is_cached(job, self.cache)]
        memory = max((job.job["memory_per_job"] for job in pending), default=1)
        return obtain_wheels(self.plan.compiles, Compiler(self.store, self.tools, memory), self.cache, only)

    def assemble(self, formats: Sequence[Format]) -> Built:
        if built := self._recall():
            return built
        self._require_space(formats)
        downloaded = [part for part in self.plan.image if part.package]

        def unpack_and_compress() -> None:
            self._compress(self.tools.trees.get_all(downloaded, {}, summary=True), formats)

        wheels = Wheels()

        def compile_sources() -> None:
            nonlocal wheels
            wheels = self.compile()

        parallel.each(lambda work: work(), (compile_sources, unpack_and_compress), 2)
        self._warn_of_missing(wheels)
        with progress.step("Assembling") as step:
            trees = self.tools.trees.get_all(self.plan.image, wheels.paths)
            trees.append(finished_tree(trees, self.plan.root.finish, self.cache, self._write_loader_cache))
            step.summary = "Assembled the root file system"
        record = {
            "trees": [[tree.name, tree.layer, tree.key] for tree in trees],
            "wheels": {name: str(path.relative_to(self.cache.root)) for name, path in wheels.paths.items()},
        }
        write_text(self._record_path(), json.dumps(record))
        return Built(Assembled(self.plan.info, tuple(trees)), wheels.paths, wheels.compiled, wheels.cached)

    def _record_path(self) -> Path:
        plan = self.plan
        parts = [
            self.tools.trees.key(part, part.package.sha256) + part.layer
            for part in plan.image
            if part.package
        ]
        key = sha256_json([parts, [job.key for job in plan.compiles], plan.root.finish, finish.VERSION])
        return self.cache.root / "assembled" / key

    def _recall(self) -> Built | None:
        """The same plan's last result, so that a build with nothing to do looks at no file of the image."""
        try:
            record = json.loads(self._record_path().read_bytes())
        except (OSError, ValueError):
            return None
        trees = tuple(
            Tree(name, layer, self.cache.root / "trees" / key) for name, layer, key in record["trees"]
        )
        wheels = {name: self.cache.root / path for name, path in record["wheels"].items()}
        entries = [*(tree.folder for tree in trees), *(wheel.parent for wheel in wheels.values())]
        if not all(path.exists() for path in entries):
            return None
        for path in entries:
            self.cache.touch(path)
        return Built(Assembled(self.plan.info, trees), wheels, [], sorted(wheels))

    def _require_space(self, formats: Sequence[Format]) -> None:
        pending = (job for job in self.plan.compiles if not is_cached(job, self.cache))
        parts = {*self.plan.image, *(part for job in pending for part in job.root.parts)}
        new = sum(part.package.size for part in parts if part.package and not self.tools.trees.has(part))
        needed, free = (
            new * (_UNPACKED + _PACKED * len(formats)),
            shutil.disk_usage(self.cache.folder("trees")).free,
        )
        if needed > free:
            raise BuildError(
                f"This build needs about {human_size(needed)} in {self.cache.root}, "
                f"which has {human_size(free)} free.",
                remedy="Free some space, run `envkit cache prune`, or move ENVKIT_CACHE_DIR.",
                cause="out-of-space",
            )

    def _compress(self, trees: Sequence[Tree], formats: Sequence[Format]) -> None:
        for kind in formats:
            for tree in trees:
                prepare(tree, kind, self.cache)

    def _warn_of_missing(self, wheels: Wheels) -> None:
        installed = self.lock.python_versions(self.plan.target)
        for name, wheel in wheels.paths.items():
            if missing := missing_requirements(wheel, installed, self.plan.target, self.lock.stack.python):
                log.warning(
                    "%s requires %s, which the lock lacks. Add that to `dependencies`.",
                    name,
                    ", ".join(missing),
                )

    def _write_loader_cache(self, root: Path) -> list[str]:
        emulator = [self.tools.emulator() / "qemu"] if self.plan.target != self.plan.host else []
        done = process.capture([*emulator, *finish.ldconfig_arguments(root)], env={})
        if done.returncode:
            raise BuildError(f"ldconfig failed:\n{done.stderr}")
        remove(root / finish.LDCONFIG_LEFTOVER)
        return ["etc/ld.so.cache"]


def _audit(image: Assembled, cache: Cache) -> None:
    """An image that passed is not read again."""

    def make(staged: Path) -> None:
        from envkit.audit import audit_root

        findings = audit_root(Unpacked(image.info, link_root(image.trees, cache)), cache)
        if errors := [finding for finding in findings if finding.severity == "error"]:
            raise BuildError(
                "\n  ".join(["The image would not work:", *(f"{e.file}: {e.message}" for e in errors[:10])]),
                remedy=f'See `envkit audit`. To build it anyway, add `allow = ["{errors[0].cause}"]`.',
                cause=errors[0].cause,
            )
        staged.touch()

    cache.entry("audited", root_key(image.trees), make)
