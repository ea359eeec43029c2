"""What `envkit push` sends: a stack's or a path's images, each as a manifest and its blobs."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from envkit.formats import sif
from envkit.formats.convert import sif_from_layers, sif_from_squashfs
from envkit.formats.image_files import image_kind, read_image_info
from envkit.formats.oci_layout import Layout
from envkit.model import manifests
from envkit.model.manifests import Descriptor, ImageConfig, Manifest, cpu_of, describe, verified
from envkit.model.platforms import Cpu, parse_cpu
from envkit.share import sif_parts
from envkit.store import stamps
from envkit.store.cache import Cache
from envkit.support.errors import InputError
from envkit.support.streams import file_chunks

PushFormat = Literal["oci", "sif"]


@dataclass(frozen=True)
class Outgoing:
    cpu: Cpu
    format: PushFormat
    path: Path
    """What the user can find it by: the image itself, or what it was made from."""
    media_type: str
    manifest: bytes
    blobs: list[tuple[Descriptor, Callable[[], Iterable[bytes]]]]
    file: Path | None = None
    """The layout or SIF that is sent, which may be a temporary one."""

    @property
    def descriptor(self) -> Descriptor:
        return describe(self.media_type, self.manifest, platform=manifests.platform_of(self.cpu))


def _oci(layout: Layout, image: Descriptor, cpu: Cpu, origin: Path) -> Outgoing:
    manifest = layout.manifest(image)
    blobs = [(blob, functools.partial(layout.chunks, blob)) for blob in (manifest.config, *manifest.layers)]
    return Outgoing(cpu, "oci", origin, image.media_type, layout.read(image), list(blobs), layout.path)


def _sif(path: Path, digest: str, origin: Path) -> Outgoing:
    if (cpu := sif.root_partition(path).cpu) is None:
        raise InputError(f"{path} is a SIF for neither x86_64 nor aarch64.")
    # The title is fixed, so that a renamed file keeps its digest in the registry.
    title = {manifests.TITLE: "image.sif"}
    layer = Descriptor(
        media_type=manifests.SIF_LAYER, digest=digest, size=path.stat().st_size, annotations=title
    )
    settings = sif_parts.config_of(path, manifests.platform_of(cpu))
    config = describe(manifests.SIF_CONFIG, settings)

    def chunks() -> Iterable[bytes]:
        changed = InputError(
            f"{path} has changed since it was written.", remedy="Remove it and build it again."
        )
        return verified(file_chunks(path), layer, lambda: changed)

    manifest = Manifest(config=config, layers=(layer,)).encode()
    blobs = [(config, lambda: [settings]), (layer, chunks)]
    return Outgoing(cpu, "sif", origin, manifests.MANIFEST, manifest, list(blobs), path)


def _from_layout(
    layout: Layout, format: PushFormat, platform: str | None, scratch: Path
) -> Iterable[Outgoing]:
    images = [] if platform else layout.images()
    for image in images or [layout.image(platform)]:
        cpu = cpu_of(image)
        assert cpu, "a layout lists only images for a known CPU"
        if format == "oci":
            yield _oci(layout, image, cpu, layout.path)
        else:
            manifest = layout.manifest(image)
            config = ImageConfig.parse(layout.read(manifest.config), layout.path)
            digest = sif_from_layers(
                map(layout.chunks, manifest.layers), config, cpu, scratch / cpu, layout.path
            )
            yield _sif(scratch / cpu, digest, layout.path)


def from_file(
    path: Path, format: PushFormat | None, platform: str | None, cache: Cache, scratch: Path
) -> Iterable[Outgoing]:
    """One for each CPU. Converting waits until the result is read, and writes into `scratch`."""
    kind = image_kind(path)
    if kind == "oci":
        return _from_layout(Layout(path), format or "oci", platform, scratch)
    if kind == "folder" or format == "oci":
        raise InputError(
            f"{path} is not an OCI layout, so it cannot be pushed as an OCI image.",
            remedy="Push the stack, an OCI layout, or a SIF with --format sif.",
        )
    if kind == "squashfs":
        digest = sif_from_squashfs(path, read_image_info(path, platform), scratch / "image.sif")
        return [_sif(scratch / "image.sif", digest, path)]
    found = _sif(path, stamps.file_digest(path, cache), path)
    if platform and parse_cpu(platform) != found.cpu:
        raise InputError(f"{path} is an image for {found.cpu}.", remedy="Leave out --platform.")
    return [found]
