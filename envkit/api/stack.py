"""`envkit.Stack`."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from envkit.api.image import Image
from envkit.api.opening import cache_for
from envkit.images.file import FileImage
from envkit.images.interface import AnyImage
from envkit.images.origins import LockAlone, Origin, find_origin, lock_origin
from envkit.images.projects import with_content, with_projects
from envkit.model import requirement_chains
from envkit.model.lock import Kind, Lock
from envkit.model.locked import require_all_current
from envkit.model.platforms import Cpu, host_cpu, parse_cpu
from envkit.store.cache import Cache
from envkit.support.errors import InputError
from envkit.support.files import StrPath
from envkit.support.linux import require_linux

if TYPE_CHECKING:
    from envkit.cluster.settings import QueueSettings
    from envkit.export.venv import Environment
    from envkit.plan.diff import Difference
    from envkit.share.bundle_format import Manifest
    from envkit.upkeep.drift import Drift
    from envkit.upkeep.outdated import Outdated
    from envkit.upkeep.tree import Node
    from envkit.upkeep.updating import Update


class Build(list[Image]):
    """The images, one for each format, and the sources whose wheels were compiled or found in a cache."""

    compiled: list[str]
    cached: list[str]


class Chain(list[str]):
    """Names of packages, each of which requires the next."""

    kind: Kind
    requested: bool
    """Whether the definition names the first. If not, envkit or a recipe added it."""


class Stack:
    """A definition, a lock, or the lock in an image. Each method reads the definition again."""

    def __init__(self, origin: Origin, cache: Cache, platform: str | None = None) -> None:
        self._origin, self._platform = origin, platform
        self.name, self.cache, self.lock_path = origin.name, cache, origin.lock_path

    @classmethod
    def open(
        cls,
        reference: StrPath | None = None,
        *,
        environment: str | None = None,
        offline: bool = False,
        cache: Cache | None = None,
    ) -> Self:
        """`reference` is a shipped name, or the path of a definition, a project, a lock or an image.

        The default is the project that the working folder is in.
        """
        return cls(find_origin(reference, environment), cache_for(cache, offline))

    @classmethod
    def from_lock(cls, path: StrPath, *, environment: str | None = None, cache: Cache | None = None) -> Self:
        """For a lock whose name need not end in `.lock`, such as a pipe from `git show`."""
        return cls(lock_origin(Path(path), environment), cache_for(cache))

    @classmethod
    def from_bundle(cls, path: StrPath, *, platform: str | None = None, cache: Cache | None = None) -> Self:
        """Verifies the bundle, and copies its files into the cache. The stack then builds offline."""
        from envkit.share.bundle import bundle_platform, open_bundle

        cache, cpu = cache_for(cache, offline=True), bundle_platform(Path(path), platform)
        return cls(LockAlone(open_bundle(Path(path), cache)), cache, cpu)

    def __repr__(self) -> str:
        return f"Stack({str(self._origin.path)!r})"

    def _image(self, platform: str | None = None, editing: Iterable[Path] = ()) -> AnyImage:
        return self._origin.image(self.cache, platform or self._platform, editing)

    def _built(self, platform: str | None = None, editing: Iterable[Path] = ()) -> AnyImage:
        return with_projects(self._image(platform, editing))

    def lock(
        self, *, check: bool = False, upgrade: bool = False, upgrade_packages: Collection[str] = ()
    ) -> Lock:
        """Resolves the definition and writes its lock, keeping old pins. `check` only tests the lock."""
        if not check:
            return self.update(upgrade=upgrade, upgrade_packages=upgrade_packages).lock
        if upgrade or upgrade_packages:
            raise InputError(
                "--check changes nothing, so it cannot upgrade.", remedy="Drop one of the options."
            )
        return require_all_current(self._origin.definition())

    def update(
        self,
        *,
        upgrade: bool = False,
        upgrade_packages: Collection[str] = (),
        security: bool = False,
        dry_run: bool = False,
    ) -> "Update":
        """Like `lock`, and says what changed. `security` takes Debian's security updates."""
        from envkit.upkeep.updating import update

        return update(self._origin.definition(), self.cache, upgrade_packages, upgrade, security, dry_run)

    def drift(self, lock: Lock | None = None) -> "list[Drift]":
        """The pins of its lock, or of the one given, that differ from those of the stack that it extends."""
        from envkit.upkeep.drift import drift

        return drift(self._origin.definition(), lock or self._image().locked.lock)

    def tree(self, *, platform: str | None = None) -> "list[Node]":
        """The image's Python packages, each with those that it requires."""
        from envkit.upkeep.tree import tree

        image = self._image(platform)
        return tree(image.locked.lock, image.info.platform)

    def outdated(self, *, platform: str | None = None) -> "list[Outdated]":
        """The Python pins that have a newer release, and the Debian pins that have a security update."""
        from envkit.upkeep.outdated import outdated

        image = self._image(platform)
        return outdated(image.locked, image.info.platform, self.cache)

    def add(
        self,
        requirements: Iterable[str],
        *,
        group: str | None = None,
        extra: str | None = None,
        package: str | None = None,
    ) -> "Difference":
        """Adds to `dependencies`, a group or an extra, and locks. If that fails, no file changes."""
        from envkit.upkeep import dependencies

        return dependencies.add(
            self._origin.definition(), requirements, self.cache, dependencies.Place(group, extra, package)
        )

    def remove(
        self,
        names: Iterable[str],
        *,
        group: str | None = None,
        extra: str | None = None,
        package: str | None = None,
    ) -> "Difference":
        """Removes from the list that `add` would change, and locks. If that fails, no file changes."""
        from envkit.upkeep import dependencies

        return dependencies.remove(
            self._origin.definition(), names, self.cache, dependencies.Place(group, extra, package)
        )

    def why(self, name: str, *, platform: str | None = None) -> list[Chain]:
        """Who needs a Python, Debian or conda package: chains from a requirement down to it."""
        image, found = self._image(platform), []
        locked, cpu = image.locked, image.info.platform
        for kind, listed in requirement_chains.why(locked.lock, cpu, name).items():
            for chain in map(Chain, listed):
                chain.kind, chain.requested = kind, chain[0] in locked.lock.stack.requested.get(kind, ())
                found.append(chain)
        return found

    def diff(self, new: "Stack") -> "Difference":
        """What changes from this stack's lock to that of `new`, and what would recompile."""
        from envkit.plan.diff import diff_locks

        return diff_locks(self._image().locked.lock, new._image().locked.lock)

    def build(
        self,
        formats: Sequence[str] = ("oci",),
        out: StrPath | None = None,
        *,
        platform: str | None = None,
        engine: str | None = None,
        slurm: bool = False,
        compression: str | None = None,
        **queue: "Unpack[QueueSettings]",
    ) -> Build:
        """Writes `NAME-CPU.FORMAT` for each format, into `out` or else the cache."""
        from envkit.cluster.settings import require_queue_settings
        from envkit.store.packing import parse_compression, parse_formats

        require_linux("Building")
        kinds = parse_formats(formats)
        codec = parse_compression(compression, kinds)
        if engine and slurm:
            raise InputError("--slurm does not go with --engine.", remedy="Drop --engine.")
        require_queue_settings(queue, slurm)
        folder, builder = None if out is None else Path(out), self._built(platform).builder()
        with self.cache.in_use():
            if slurm:
                from envkit.cluster.build import compile_on_slurm

                compile_on_slurm(builder, queue)
            if engine:
                from envkit.render.engines import build_with_engine

                files = build_with_engine(engine.lower(), builder, kinds, folder, codec)
            else:
                files = builder.build(kinds, folder, codec)
        images = Build(Image(FileImage(it.path, self.cache, it.platform), it.digest) for it in files)
        images.compiled = sorted(builder.compiled)
        images.cached = sorted({job.name for job in builder.plan.builds} - builder.compiled)
        return images

    def fetch(self, *, platform: str | None = None) -> None:
        """Downloads all that a build needs, so that it can later run offline."""
        self._built(platform).builder().fetch()

    def compile(self, only: Collection[str] = (), *, platform: str | None = None) -> dict[str, Path]:
        """Each source's wheel, or the wheels and programs named, compiled if the cache lacks them."""
        builder = self._built(platform).builder()
        return builder.compile([builder.find(name) for name in only]) if only else builder.wheels()

    def build_shell(
        self,
        name: str,
        command: Sequence[str] = (),
        *,
        platform: str | None = None,
        runner: str | None = None,
        editable: Iterable[StrPath] = (),
    ) -> int:
        """Runs a command, or else bash, in the sandbox in which the source `name` is compiled."""
        from envkit.builder.debugging import debug_compile
        from envkit.container.options import parse_editable
        from envkit.overlays.editable import with_checkouts

        folders = [parse_editable(Path(folder)) for folder in editable]
        builder = with_checkouts(self._built(platform, folders).builder(), folders)
        return debug_compile(builder, name, command, runner)

    def image(self, *, platform: str | None = None, editable: Iterable[StrPath] = ()) -> Image:
        """The stack's image, to run, check or push with no image file."""
        folders = tuple(map(Path, editable))
        return Image(self._image(platform, folders), editable=folders)

    def render(self, out: StrPath, *, platform: str | None = None) -> list[str]:
        """Writes a Dockerfile, an Apptainer definition and a flake. Returns the files' paths under `out`."""
        from envkit.render.folder import render

        image = self._image(platform).built_from(with_content)
        return render(image.locked, Path(out), self.cache, [image.info.platform] if platform else None)

    def stale_renders(self, out: StrPath, *, platform: str | None = None) -> dict[str, str]:
        """The files under `out` that `render` would change, each `missing`, `changed` or `left over`."""
        from envkit.render.folder import stale_files

        # Opened offline, so that a missing lock is not made.
        image = self._origin.image(cache_for(self.cache, offline=True), platform or self._platform)
        return stale_files(
            image.built_from(with_content).locked,
            Path(out),
            self.cache,
            [image.info.platform] if platform else None,
        )

    def bundle(
        self,
        out: StrPath,
        *,
        platform: str | None = None,
        build_on: str | None = None,
        with_envkit: bool = True,
    ) -> "Manifest":
        """Packs all that a build needs into one file. `build_on` is the CPU of the machine that builds."""
        from envkit.share.bundle import write_bundle

        host, image = parse_cpu(build_on) if build_on else None, self._built(platform)
        return write_bundle(
            image.locked,
            image.info.platform,
            Path(out).resolve(),
            self.cache,
            host=host,
            with_envkit=with_envkit,
        )

    def export(
        self, format: str, out: StrPath, *, platform: str | None = None, variants: bool = False
    ) -> list[Path]:
        """Writes the stack in another tool's format. Returns the files written, the main one first."""
        from envkit.export.formats import export

        return export(self._built(platform), format, Path(out), variants=variants)

    def venv(self, folder: StrPath, *, force: bool = False) -> "Environment":
        """Makes an ordinary virtual environment, with the locked Python, wheels and compiled extensions."""
        from envkit.export.venv import require_possible, write_env
        from envkit.overlays.projects import editable_in_venv

        image, path = self._built(), Path(folder).resolve()
        require_possible(image.locked.lock, path, force)
        builder = image.preferring(host_cpu()).builder()
        with self.cache.in_use():
            made = write_env(builder.lock, path, builder.wheels(), builder.downloader)
            editable_in_venv(builder, path)
            return made

    def platform(self, requested: str | None = None) -> Cpu:
        """The CPU that a build is for: by default this machine's, or else the stack's only one."""
        return self._image(requested).info.platform
