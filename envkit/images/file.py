"""An image that is already built: an OCI layout, a SIF, a squashfs or a root folder."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.formats.image_files import image_kind, read_image_file, read_image_info
from envkit.images.interface import AnyImage, Sendable
from envkit.in_image.common.layout import IMAGE_LOCK
from envkit.model.image_info import ImageInfo
from envkit.model.lock_file import parse_lock
from envkit.model.locked import Locked
from envkit.store.cache import Cache
from envkit.support.errors import InputError
from envkit.support.files import link_or_copy, replacing

if TYPE_CHECKING:
    from envkit.builder.builder import Builder
    from envkit.builder.reproduce import Verdict
    from envkit.diagnose.doctor.needs import Needs
    from envkit.diagnose.sizes import PackageSize
    from envkit.store.packing import Format


@dataclass(frozen=True)
class FileImage(AnyImage):
    location: Path
    cache: Cache
    platform: str | None = None

    @property
    def reference(self) -> Path:
        return self.location

    @property
    def path(self) -> Path:
        return self.location

    @functools.cached_property
    def info(self) -> ImageInfo:
        return read_image_info(self.path, self.platform)

    @functools.cached_property
    def locked(self) -> Locked:
        """The lock inside it. Its local sources are looked for beside the file."""
        path = self.path
        text = read_image_file(path, IMAGE_LOCK, self.platform).decode(errors="replace")
        lock = parse_lock(text, f"{path}: {IMAGE_LOCK}")
        return Locked(path.stem, lock, path.with_suffix(".lock"), foreign=True)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def checkouts(self) -> tuple[Path, ...]:
        return ()

    def needs(self) -> "Needs":
        from envkit.diagnose.doctor.subject import image_needs

        return image_needs(self.path, self.platform)

    def start_file(self) -> Path | None:
        return self.place(["sif", "squashfs"])

    @contextlib.contextmanager
    def opened(self, *, audit: bool = True, mount: bool = False) -> Iterator[Path]:
        from envkit.store.unpacked_images import opened_image

        with self.cache.in_use(), opened_image(self.path, self.cache, self.platform, mount=mount) as root:
            yield root

    def place(self, formats: "Sequence[Format]") -> Path | None:
        # A frozen image may be a link out of the cache, and a hold goes by its name inside.
        path = self.path if self.path.is_relative_to(self.cache.root) else self.path.resolve()
        return path if image_kind(self.path) in formats else None

    def file(self, formats: "Sequence[Format]") -> Path | None:
        return self.place(formats)

    def frozen(self) -> AnyImage:
        from envkit.store.frozen_images import frozen_image

        if image_kind(self.path) == "folder" or self.cache.read_only:
            return self
        return replace(self, location=frozen_image(self.path, self.cache))

    def build_words(self, formats: "Sequence[Format]") -> tuple[str, ...]:
        return ()

    def keep_inputs(self, formats: "Sequence[Format]") -> list[Path]:
        return []

    def write_sif(self, folder: Path) -> Path:
        from envkit.formats.convert import sif_from_layout, sif_from_squashfs
        from envkit.formats.oci_layout import Layout

        kind, target = image_kind(self.path), folder / f"{self.path.stem}.sif"
        if kind == "folder":
            raise InputError(f"{self.path} is a folder.", remedy="Give a stack or an image file.")
        with replacing(target) as staged:
            if kind == "oci":
                sif_from_layout(Layout(self.path), self.info.platform, staged, "gzip")
            elif kind == "squashfs":
                sif_from_squashfs(self.path, self.info, staged)
            else:
                link_or_copy(self.path.resolve(), staged)
        return target

    def sendable(self, format: "Format", scratch: Path) -> Iterator[Sendable]:
        yield Sendable(self.path, self.path)

    def sizes(self) -> "list[PackageSize]":
        from envkit.diagnose.sizes import sizes_in_file, sizes_in_folder

        if self.path.is_file():
            read_image_info(self.path, self.platform)  # Refuses what envkit did not build.
            return sizes_in_file(self.path)
        with self.opened() as root:
            return sizes_in_folder(root)

    def verify(self, sources: Path) -> "Verdict":
        from envkit.builder.reproduce import verify_image

        return verify_image(self.path, self.cache, platform=self.platform, sources=sources)

    def preferring(self, platform: str | None) -> AnyImage:
        return self

    def built_from(self, change: "Callable[[Builder], Locked]") -> AnyImage:
        return self
