"""Telling the kinds of built image apart, and reading single files from them."""

import json
import os
from pathlib import Path
from typing import Literal

from envkit.formats import oci_layers, sif
from envkit.formats.oci_layout import Layout, is_layout
from envkit.formats.squashfs.format import COMPRESSION_NAMES, MAGIC, SUPERBLOCK, Superblock
from envkit.formats.squashfs.read import reading
from envkit.in_image.common.layout import IMAGE_INFO
from envkit.model.base import require_format
from envkit.model.image_info import FORMAT, ImageInfo
from envkit.model.platforms import parse_cpu
from envkit.support.errors import InputError
from envkit.support.files import MIB

Kind = Literal["oci", "sif", "squashfs", "folder"]
MAX_FILE = 64 * MIB
_IMAGE_SUFFIXES = (".sif", ".sqsh", ".sqfs", ".squashfs", ".oci", ".tar", ".img")
_WHAT_OPENS = "Give a stack, or an OCI layout, SIF or squashfs that `envkit build` or `envkit pull` wrote."


def image_kind(reference: str | Path) -> Kind | None:
    """What lies at that path. Nothing means that the reference can only be a stack."""
    path = Path(reference)
    if os.path.isdir(path):
        if is_layout(path):
            return "oci"
        # A checkout called `mamba` in the working directory must not hide the stack of that name.
        return "folder" if "/" in str(reference) or os.path.lexists(f"{path}{IMAGE_INFO}") else None
    if os.path.isfile(path):
        if sif.is_sif(path):
            return "sif"
        with path.open("rb") as stream:
            if stream.read(len(MAGIC)) == MAGIC:
                return "squashfs"
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        fault = "is not a SIF, a squashfs or an OCI layout folder" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}.", remedy=_WHAT_OPENS)
    return None


def squashfs_start(path: Path) -> int:
    return sif.root_partition(path).start if sif.is_sif(path) else 0


def image_compression(path: Path) -> str | None:
    """Such as `gzip` or `zstd`. For an OCI layout it is that of the layers. A folder has none."""
    kind = image_kind(path.absolute())
    if kind == "oci":
        layout = Layout(path)
        types = [layer.media_type for image in layout.images() for layer in layout.manifest(image).layers]
        return next((name for name in ("zstd", "gzip") if any(it.endswith(name) for it in types)), None)
    if kind not in ("sif", "squashfs"):
        return None
    with path.open("rb") as stream:
        stream.seek(squashfs_start(path))
        head = Superblock(*SUPERBLOCK.unpack(stream.read(SUPERBLOCK.size).ljust(SUPERBLOCK.size, b"\0")))
    if head.magic != MAGIC or head.compression not in COMPRESSION_NAMES:
        raise InputError(f"{path} is damaged: it is not squashfs 4.", remedy="Copy, pull or build it again.")
    return COMPRESSION_NAMES[head.compression]


def _find(path: Path, inside: str, platform: str | None) -> bytes | None:
    kind = image_kind(path.absolute())
    too_large = InputError(f"{inside} in {path} is larger than the limit of {MAX_FILE // MIB} MiB.")
    if kind is None:
        raise InputError(f"{path} is not an image.", remedy=_WHAT_OPENS)
    if kind == "oci":
        layout = Layout(path)
        blobs = layout.manifest(layout.image(platform)).layers
        return oci_layers.find_file([layout.chunks(blob) for blob in blobs], inside, MAX_FILE, path)
    if kind == "folder":
        found = Path(os.path.realpath(path / inside.lstrip("/")))
        if not (found.is_relative_to(path.resolve()) and found.is_file()):
            return None
        if found.stat().st_size > MAX_FILE:
            raise too_large
        return found.read_bytes()
    with reading(path, squashfs_start(path)) as image:
        file = image.find(inside)
        if file and file.size > MAX_FILE:
            raise too_large
        return b"".join(image.chunks(file)) if file else None


def read_image_file(path: Path, inside: str, platform: str | None = None) -> bytes:
    """One of envkit's own files from a built image, without unpacking the rest."""
    if (data := _find(path, inside, platform)) is None:
        raise InputError(f"{path} is not an image that envkit built: it has no {inside}.", remedy=_WHAT_OPENS)
    return data


def find_image_info(path: Path) -> ImageInfo | None:
    """None for an image that envkit did not build."""
    return read_image_info(path) if _find(path, IMAGE_INFO, None) else None


def read_image_info(path: Path, platform: str | None = None) -> ImageInfo:
    origin = f"{path}: {IMAGE_INFO}"
    try:
        data = json.loads(read_image_file(path, IMAGE_INFO, platform))
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise InputError(f"{origin} is not a JSON object.", remedy="Build the image again.")
    require_format(data, FORMAT, origin)
    info = ImageInfo.parse(data, origin)
    if platform and parse_cpu(platform) != info.platform:
        message = f"{path} is an image for {info.platform}, not {parse_cpu(platform)}."
        raise InputError(message, remedy="Leave out --platform.")
    return info
