"""A lock's image, which is built in the cache when it is first needed."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.images.file import FileImage
from envkit.images.interface import AnyImage, Sendable
from envkit.model.image_info import ImageInfo
from envkit.model.lock_file import write_lock
from envkit.model.locked import Locked, choose_platform
from envkit.model.platforms import CPUS, host_cpu
from envkit.plan import make_plan
from envkit.plan.image import image_info
from envkit.store import kinds, stamps
from envkit.store.assembled import Assembled, image_key, is_audited, keep_trees, recall
from envkit.store.cache import Cache
from envkit.store.roots import find_root, root_key
from envkit.support.errors import InputError
from envkit.support.linux import require_linux

if TYPE_CHECKING:
    from envkit.builder.builder import Builder
    from envkit.builder.reproduce import Verdict
    from envkit.diagnose.doctor.needs import Needs
    from envkit.diagnose.sizes import PackageSize
    from envkit.store.packing import Format


@dataclass(frozen=True)
class StackImage(AnyImage):
    source: Locked
    cache: Cache
    platform: str | None = None

    @property
    def reference(self) -> Path:
        return self.source.path

    @property
    def path(self) -> None:
        return None

    @functools.cached_property
    def info(self) -> ImageInfo:
        return image_info(self.source.lock, choose_platform(self.source.lock, self.platform))

    @property
    def locked(self) -> Locked:
        return self.source

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def checkouts(self) -> tuple[Path, ...]:
        return self.source.checkouts

    def needs(self) -> "Needs":
        from envkit.diagnose.doctor.subject import lock_needs

        return lock_needs(self.source.lock, self.info.platform)

    @functools.cached_property
    def _key(self) -> str:
        return image_key(make_plan(self.source.lock, self.info.platform, host_cpu()), self.source.foreign)

    def _root_on_this_node(self) -> Path | None:
        """The root that was linked here when the image was assembled and passed its audit."""
        recalled = recall(self._key, self.cache)
        if recalled and is_audited(recalled.trees, self.cache):
            keep_trees(recalled.trees, self.cache)
            return find_root(root_key(recalled.trees), self.cache)
        return None

    def start_file(self) -> Path | None:
        require_linux("Building")
        if not self.cache.outlives_tmp or self._root_on_this_node():
            return None
        for format in ("sif", "squashfs"):
            if self._is_written(path := self.place([format])):
                return path
        if self.cache.read_only:
            return None
        # Written for the next node. This one may have come by a root in making it.
        path = self.file(["sif"])
        return None if self._root_on_this_node() else path

    @contextlib.contextmanager
    def opened(self, *, audit: bool = True, mount: bool = False) -> Iterator[Path]:
        with self.cache.in_use():
            if audit and (path := self.start_file()):
                with FileImage(path, self.cache).opened(mount=mount) as root:
                    yield root
            else:
                yield self._root_on_this_node() or self.builder().root(audit=audit)

    def place(self, formats: "Sequence[Format]") -> Path:
        """The folder is named by the image's content, so that no later build replaces the file."""
        name = f"{self.source.name}-{self.info.platform}.{formats[0]}"
        return self.cache.path(kinds.IMAGES) / self._key[:16] / name

    def _is_written(self, path: Path) -> bool:
        return self.cache.touch(path.parent) and bool(stamps.recall(path, self.cache))

    def file(self, formats: "Sequence[Format]") -> Path:
        with self.cache.in_use():
            if not self._is_written(path := self.place(formats)):
                self.builder().build(formats[:1], path.parent)
        return path

    def frozen(self) -> AnyImage:
        return self

    def _lock_copy(self, formats: "Sequence[Format]") -> Path:
        return self.place(formats).with_name(f"{self.name}.lock")

    def build_words(self, formats: "Sequence[Format]") -> tuple[str, ...]:
        lock = self._lock_copy(formats)
        options = {"platform": self.info.platform, "format": formats[0], "out": lock.parent}
        return ("build", str(lock), *(f"--{name}={value}" for name, value in options.items()))

    def keep_inputs(self, formats: "Sequence[Format]") -> list[Path]:
        if self.cache.read_only:
            return []
        write_lock(self.source.lock, self._lock_copy(formats))
        if self.place(formats).exists():
            return []
        builder = self.builder()
        builder.downloader.fetch_all(file for file in builder.plan.downloads() if file.origin == "local")
        return builder.inputs()

    def write_sif(self, folder: Path) -> Path:
        return self.builder().build(["sif"], folder)[0].path

    def sendable(self, format: "Format", scratch: Path) -> Iterator[Sendable]:
        from envkit.store.packing import pack, packed_at, was_packed

        def packed(image: Assembled) -> Sendable:
            existing = packed_at(image, format, self.cache)
            pack(image, format, path := existing or scratch / image.info.platform, self.cache)
            return Sendable(path, existing or self.reference)

        built = [cpu for cpu in CPUS if was_packed(self.source.lock.digest, cpu, self.cache)]
        for cpu in built if built and not self.platform else [self.info.platform]:
            yield self.preferring(cpu).builder().use_image(packed, packs={format: scratch / cpu})

    def sizes(self) -> "list[PackageSize]":
        from envkit.diagnose.sizes import sizes_in_trees

        return self.builder().use_image(lambda image: sizes_in_trees(image.trees), audit=False)

    def verify(self, sources: Path) -> "Verdict":
        raise InputError(
            f"{self.source.name} is a stack, and only a built image can be verified.",
            remedy="Give the path of a SIF, a squashfs or an OCI layout.",
        )

    def preferring(self, platform: str | None) -> AnyImage:
        return replace(self, platform=platform or self.platform)

    def built_from(self, change: "Callable[[Builder], Locked]") -> AnyImage:
        return replace(self, source=change(self.builder()))
