"""From whatever a user calls an image to a folder on the host."""

import json
import os
from pathlib import Path
from typing import Literal

from envkit import progress
from envkit.cache import Cache
from envkit.errors import InputError
from envkit.files import MIB
from envkit.image import layers, sif, stamps
from envkit.image.info import FORMAT, ImageInfo, Unpacked
from envkit.image.layout import Layout, is_layout
from envkit.image.squashfs.format import MAGIC
from envkit.image.squashfs.read import reading
from envkit.image.streams import counted
from envkit.inside.layout import IMAGE_INFO
from envkit.model import require_format
from envkit.platforms import parse_cpu

Kind = Literal["oci", "sif", "squashfs", "folder"]

KIND = "unpacked"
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


def _start(path: Path) -> int:
    return sif.root_partition(path).start if sif.is_sif(path) else 0


def _find(path: Path, inside: str, platform: str | None) -> bytes | None:
    kind = image_kind(path.absolute())
    too_large = InputError(f"{inside} in {path} is larger than the limit of {MAX_FILE // MIB} MiB.")
    if kind is None:
        raise InputError(f"{path} is not an image.", remedy=_WHAT_OPENS)
    if kind == "oci":
        layout = Layout(path)
        blobs = layout.manifest(layout.image(platform)).layers
        return layers.find_file([layout.chunks(blob) for blob in blobs], inside, MAX_FILE, path)
    if kind == "folder":
        found = Path(os.path.realpath(path / inside.lstrip("/")))
        if not (found.is_relative_to(path.resolve()) and found.is_file()):
            return None
        if found.stat().st_size > MAX_FILE:
            raise too_large
        return found.read_bytes()
    with reading(path, _start(path)) as image:
        file = image.find(inside)
        if file and file.size > MAX_FILE:
            raise too_large
        return b"".join(image.chunks(file)) if file else None


def read_image_file(path: Path, inside: str, platform: str | None = None) -> bytes:
    """One of envkit's own files from a built image, without unpacking the rest."""
    if (data := _find(path, inside, platform)) is None:
        raise InputError(f"{path} is not an image that envkit built: it has no {inside}.", remedy=_WHAT_OPENS)
    return data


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


def _unpack_layout(layout: Layout, platform: str | None, into: Path) -> None:
    blobs = layout.manifest(layout.image(platform)).layers
    with progress.step(f"Unpacking {layout.path.name}", sum(blob.size for blob in blobs)) as step:
        layers.apply_layers((counted(layout.chunks(blob), step) for blob in blobs), into, layout.path)
        step.summary = f"Unpacked {layout.path.name}"


def _unpack_file(path: Path, into: Path) -> None:
    with reading(path, _start(path)) as image:
        image.unpack(into)


def _open_stack(reference: str, cache: Cache, platform: str | None) -> Unpacked:
    from envkit.build import assemble
    from envkit.image.root import link_root
    from envkit.project import choose_platform, open_locked

    locked = open_locked(reference, cache)
    image = assemble(locked, choose_platform(locked.lock, platform), cache).assembled
    return Unpacked(image.info, link_root(image.trees, cache))


def open_image(reference: str, cache: Cache, platform: str | None = None) -> Unpacked:
    """A stack is built if need be. An OCI layout, SIF or squashfs is unpacked into the cache, once."""
    path, kind = Path(reference), image_kind(reference)
    if kind is None:
        return _open_stack(reference, cache, platform)
    if kind == "folder":
        return Unpacked(read_image_info(path, platform), path.resolve())
    if kind == "oci":
        layout = Layout(path)
        key = layout.image(platform).digest.removeprefix("sha256:")
        # Another engine's layout may hold this file at the end of one huge layer, so the unpacked copy wins.
        known = cache.root / KIND / key
        info = read_image_info(known if known.exists() else path, platform)
        return Unpacked(info, cache.entry(KIND, key, lambda into: _unpack_layout(layout, platform, into)))
    # Read first, so that a foreign image is refused before gigabytes are hashed and unpacked.
    info = read_image_info(path, platform)
    key = stamps.file_digest(path, cache).removeprefix("sha256:")
    return Unpacked(info, cache.entry(KIND, key, lambda into: _unpack_file(path, into)))
