"""A lock's image, which is built in the cache when it is first needed."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.images.interface import AnyImage, Sendable
from envkit.model.image_info import ImageInfo
from envkit.model.locked import Locked, choose_platform
from envkit.model.platforms import CPUS
from envkit.plan.image import image_info
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.errors import InputError

if TYPE_CHECKING:
    from envkit.builder.builder import Builder
    from envkit.builder.reproduce import Verdict
    from envkit.diagnose.doctor.needs import Needs
    from envkit.diagnose.sizes import PackageSize
    from envkit.store.assembled import Assembled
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

    def needs(self) -> "Needs":
        from envkit.diagnose.doctor.subject import lock_needs

        return lock_needs(self.source.lock, self.info.platform)

    @contextlib.contextmanager
    def opened(self, *, audit: bool = True) -> Iterator[Path]:
        with self.cache.in_use():
            yield self.builder().root(audit=audit)

    def place(self, formats: "Sequence[Format]") -> Path:
        """The folder is named by the image's content, so that no later build replaces the file."""
        return (
            self.cache.folder(kinds.IMAGES)
            / self.info.id
            / f"{self.source.name}-{self.info.platform}.{formats[0]}"
        )

    def file(self, formats: "Sequence[Format]") -> Path:
        path = self.place(formats)
        self.builder().build(formats[:1], path.parent)
        self.cache.touch(path.parent)
        return path

    def frozen(self) -> AnyImage:
        return self

    def write_sif(self, folder: Path) -> Path:
        return self.builder().build(["sif"], folder)[0].path

    def sendable(self, format: "Format", scratch: Path) -> Iterator[Sendable]:
        from envkit.store.packing import pack, packed_at, was_packed

        def packed(image: "Assembled") -> Sendable:
            existing = packed_at(image, format, self.cache)
            pack(image, format, path := existing or scratch / image.info.platform, self.cache)
            return Sendable(path, existing or self.reference)

        built = [cpu for cpu in CPUS if was_packed(self.source.lock.digest, cpu, self.cache)]
        for cpu in built if built and not self.platform else [self.info.platform]:
            yield self.preferring(cpu).builder().use_image(packed)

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
