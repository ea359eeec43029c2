"""The built-in builder: fetch, compile, assemble, audit, pack."""

import functools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from envkit.builder.additions import check_additions
from envkit.builder.audit import audit_once, require_working_wheel
from envkit.builder.compiler import Compiler
from envkit.builder.compiling import obtain_wheels
from envkit.builder.trimming import trim
from envkit.formats.squashfs.compression import DEFAULT, Compression
from envkit.in_image.root.gpu_trim import Change
from envkit.model.image_info import Unpacked
from envkit.model.locked import Locked
from envkit.model.platforms import Cpu, host_cpu
from envkit.plan import Compile, Part, Plan, make_plan
from envkit.plan.compiles import Input
from envkit.plan.parts import PROGRAM_PREFIX
from envkit.plan.trimming import gpus_to_keep, require_known_packages
from envkit.sandbox.select import select_runner
from envkit.store import kinds
from envkit.store.assembled import Assembled, image_key, is_audited, recall, remember
from envkit.store.cache import Cache
from envkit.store.compiled_wheels import is_cached, share_wheel, take_shared
from envkit.store.downloads import Downloader, git_key
from envkit.store.packing import Format, check_destination, needs_no_trees, pack, prepare
from envkit.store.roots import finished_tree, link_root
from envkit.store.shared_wheels import SharedWheels
from envkit.store.tools import Tools
from envkit.store.trimmed_trees import report_tree
from envkit.support import parallel, progress, space
from envkit.support.errors import BuildError, InputError
from envkit.support.files import sha256_json
from envkit.support.linux import require_linux
from envkit.support.wording import did_you_mean

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_REPAIRS = 5


@dataclass(frozen=True)
class Packed:
    platform: Cpu
    format: Format
    path: Path
    digest: str


class Builder:
    """Builds one lock for one CPU. Its cache says whether the network may be used."""

    def __init__(self, locked: Locked, cpu: Cpu, cache: Cache) -> None:
        self.locked, self.lock, self.cpu, self.cache = locked, locked.lock, cpu, cache
        self.downloader = Downloader.of(cache, locked)
        self.tools = Tools(locked.lock, self.downloader)
        self.compiled: set[str] = set()
        """The sources that this builder had to compile."""
        self._sandbox_works = False

    @functools.cached_property
    def plan(self) -> Plan:
        return make_plan(self.lock, self.cpu, host_cpu())

    @functools.cached_property
    def _shared(self) -> SharedWheels:
        return SharedWheels(self.cache, self.plan.builds)

    def build(
        self, formats: Sequence[Format], out: Path | None = None, compression: Compression = DEFAULT
    ) -> list[Packed]:
        """Writes `NAME-CPU.FORMAT` for each format, into `out` or else the cache."""
        paths = self.destinations(formats, out)

        def attempt() -> list[Packed]:
            image = self._assemble(paths, compression)
            audit_once(image, self.cache)
            return [
                Packed(self.cpu, kind, path, pack(image, kind, path, self.cache, compression))
                for kind, path in paths.items()
            ]

        with self.cache.in_use():
            images = repairing(attempt)
            if out is None:
                self.cache.touch(images[0].path.parent)
            return images

    def destinations(
        self, formats: Sequence[Format], out: Path | None, engine: str = ""
    ) -> dict[Format, Path]:
        # In the cache, stacks of one name in different folders must not replace each other's images.
        key = sha256_json(f"{self.locked.path}{engine}")[:12]
        folder = out.resolve() if out else self.cache.path(kinds.IMAGES) / key
        paths = {kind: folder / f"{self.locked.name}-{self.cpu}.{kind}" for kind in formats}
        for kind, path in paths.items():
            check_destination(kind, path)
        return paths

    def use_image(
        self, use: Callable[[Assembled], T], *, audit: bool = True, packs: Mapping[Format, Path] | None = None
    ) -> T:
        """Assembles the image for `use`, which starts again if it meets a damaged package.

        If `use` only writes the files in `packs`, it may get trees that this node does not have.
        """

        def attempt() -> T:
            image = self._assemble(packs or {})
            if audit:
                audit_once(image, self.cache)
            return use(image)

        with self.cache.in_use():
            return repairing(attempt)

    def root(self, *, audit: bool = True) -> Path:
        return self.use_image(lambda image: link_root(image.trees, self.cache), audit=audit)

    def distrusting(self) -> "Builder":
        """A builder that uses only what this cache compiled itself."""
        builder = Builder(self.locked, self.cpu, self.cache.configured(wheel_caches=()))

        # A wheel under its usual key may have come from a shared cache, so these get keys of their own.
        def apart(jobs: Sequence[Compile]) -> tuple[Compile, ...]:
            return tuple(replace(job, facts={**job.facts, "purpose": Input("verify")}) for job in jobs)

        builder.plan = replace(
            self.plan, compiles=apart(self.plan.compiles), programs=apart(self.plan.programs)
        )
        return builder

    def fetch(self) -> None:
        """Downloads all that a build on this machine's CPU needs, so that it can then run offline."""
        cache, files = self.cache, self.plan.downloads()
        with cache.in_use():
            size = sum(file.size for file in files if not self.downloader.has(file))
            space.require_space([(cache.config.cache_dir, size)], cache.root)
            take_shared(self.plan.builds, cache, self._shared)
            self.downloader.fetch_all(files)
            parallel.each(self.downloader.source_archive, [job.source for job in self.plan.builds])

    def inputs(self) -> list[Path]:
        """The cache entries from which this image is built, for a hold. Some may not be there yet."""
        gits = [job.source.git for job in self.plan.builds if job.source.git]
        return [
            *(self.cache.path(kinds.BLOBS) / file.sha256 for file in self.plan.downloads()),
            *(self.cache.path(kinds.GIT) / git_key(git.commit, git.tag) for git in gits),
            *(self.cache.path(kinds.WHEELS) / job.key for job in self.plan.builds),
        ]

    def find(self, name: str) -> Compile:
        """The compile of the package or program that the user calls `name`."""
        jobs = {job.name: job for job in self.plan.builds}
        for spelling in (name, canonicalize_name(name), PROGRAM_PREFIX + name.lower()):
            if spelling in jobs:
                return jobs[spelling]
        names = [known.removeprefix(PROGRAM_PREFIX) for known in jobs]
        raise InputError(
            f"This stack compiles no '{name}'.{did_you_mean(name, names)}",
            remedy=f"It compiles {', '.join(names)}." if names else "It has only prebuilt packages.",
        )

    def pending(self) -> list[Compile]:
        """The wheels and programs that the cache lacks. Each comes after those that it needs."""
        return [job for job in self.plan.builds if not is_cached(job, self.cache)]

    def compile(self, jobs: Sequence[Compile]) -> dict[str, Path]:
        """The result of each job and of those that it needs, by name."""
        if not jobs:
            return {}
        require_linux("Compiling")
        with self.cache.in_use(), self.cache.scratch("slots") as slots:
            self._require_sandbox(jobs)
            memory = max((job.job["memory_per_job"] for job in self.pending()), default=1)
            compiler = Compiler(self.downloader, self.tools, memory, slots)
            names = [job.name for job in jobs]
            results = obtain_wheels(self.plan.builds, compiler, self.cache, self._shared, names)
        self.compiled.update(results.compiled)
        return results.paths

    def wheels(self, only: Collection[str] | None = None) -> dict[str, Path]:
        """The compiled wheel of each Python source, or of those named, for use outside an image."""
        names = [it.name for it in self.lock.sources_for(self.cpu) if only is None or it.name in only]
        if not names:
            return {}
        with self.cache.in_use():
            wheels = self.compile([self.find(name) for name in names])
            for part in self.plan.image:
                if part.name in names and not part.package:
                    tree = self.tools.trees.get(replace(part, bytecode=False), wheels[part.name])
                    require_working_wheel(
                        part.name, Unpacked(self.plan.info, tree.root), self.lock, self.cache
                    )
        return wheels

    def trimmed_files(self) -> dict[str, list[Change]]:
        """What `trim-gpu-code` changes in each package. It unpacks the wheels, and compiles nothing."""
        if not self.lock.stack.trim_gpu_code:
            return {}
        require_linux("Finding what `trim-gpu-code` changes")
        require_known_packages(self.lock)
        parts = [part for part in self.plan.image if gpus_to_keep(self.lock, part)]
        with self.cache.in_use():
            return trim(self.lock, parts, self.tools.trees.get_all(parts, {}), self.cache).changes

    def _assemble(self, outputs: Mapping[Format, Path], compression: Compression = DEFAULT) -> Assembled:
        require_linux("Building")
        if recalled := self._recalled(outputs, compression):
            return recalled
        require_known_packages(self.lock)
        self._require_sandbox(self.plan.builds)
        self._require_space(outputs, set(self.plan.image).union(*(job.root.parts for job in self.pending())))
        results: dict[str, Path] = {}

        def compile_sources() -> None:
            results.update(self.compile(self.plan.builds))

        def unpack_and_compress() -> None:
            downloaded = [part for part in self.plan.image if part.package]
            trees = self.tools.trees.get_all(downloaded, {}, summary=True)
            trees = trim(self.lock, downloaded, trees, self.cache).trees
            unfinished = {part.layer for part in self.plan.image if not part.package}
            for kind in outputs:
                prepare(trees, kind, self.cache, unfinished, compression)

        parallel.each(lambda work: work(), (compile_sources, unpack_and_compress), 2)
        with progress.step("Assembling") as step:
            trees = self.tools.trees.get_all(self.plan.image, results)
            check_additions(self.plan.root, trees)
            trees, changes = trim(self.lock, self.plan.image, trees, self.cache)
            if self.lock.stack.trim_gpu_code:
                log.info("Trimmed the GPU code of %d libraries", sum(map(len, changes.values())))
                trees.append(report_tree(changes, self.cache))
            trees.append(
                finished_tree(
                    trees,
                    self.plan.root.finish,
                    self.cache,
                    lambda root: self.tools.write_loader_cache(root, self.cpu),
                )
            )
            step.summary = "Assembled the root file system"
        remember(self._key, trees, results, self.cache)
        return Assembled(self.plan.info, tuple(trees))

    @functools.cached_property
    def _key(self) -> str:
        return image_key(self.plan, self.locked.foreign)

    def _recalled(self, outputs: Mapping[Format, Path], compression: Compression) -> Assembled | None:
        """The image as it was last assembled, if this node has its trees or needs none."""
        if not (recalled := recall(self._key, self.cache)):
            return None
        image, cache = Assembled(self.plan.info, recalled.trees), self.cache
        only_packs = bool(outputs) and is_audited(image.trees, cache)
        only_packs &= all(needs_no_trees(image, kind, at, cache, compression) for kind, at in outputs.items())
        if not (all(cache.touch(tree.folder) for tree in image.trees) or only_packs):
            return None
        self._require_space({kind: path for kind, path in outputs.items() if not path.exists()}, ())
        if cache.config.wheel_caches:
            for wheel in recalled.wheels.values():
                share_wheel(wheel, self._shared)
        return image

    def _require_sandbox(self, jobs: Sequence[Compile]) -> None:
        """Fails before the downloads if something must be compiled and no sandbox starts on this host."""

        def must_compile() -> bool:
            return not all(is_cached(job, self.cache) for job in jobs)

        if self._sandbox_works or self.cache.read_only or not must_compile():
            return
        try:
            select_runner(self.cache)
            self._sandbox_works = True
        except BuildError:
            take_shared(jobs, self.cache, self._shared)
            if must_compile():
                raise

    def _require_space(self, outputs: Mapping[Format, Path], to_unpack: Collection[Part]) -> None:
        root, image = self.cache.config.cache_dir, set(self.plan.image)
        tmp = root if self.cache.tmp.is_relative_to(root) else self.cache.tmp
        needs: list[space.Need] = []
        for part in to_unpack:
            if part.package and not self.tools.trees.has(part):
                needs.append((tmp, part.package.size * space.UNPACKED, space.FILES_UNPACKED))
                if not self.downloader.has(part.package):
                    packs = len(outputs) if part in image else 0
                    size = part.package.size * (1 + space.PACKED * packs)
                    needs.append((root, size, 1 + space.FILES_PACKED * packs))
        size = sum(part.package.size for part in image if part.package) * space.PACKED
        # A layout's blobs are hard links to the cache, where they can be.
        copied = (at for kind, at in outputs.items() if kind != "oci" or not space.same_disk(at, root))
        space.require_space([*needs, *((at.parent, size) for at in copied)], root, tmp)


def repairing(attempt: Callable[[], T]) -> T:
    """A damaged tree shows only when it is read. It then leaves the cache, for the next attempt to make."""
    for _ in range(_MOST_REPAIRS):
        try:
            return attempt()
        except BuildError as error:
            if error.cause != "damaged-cache":
                raise
            log.warning("%s", error.message)
    return attempt()
