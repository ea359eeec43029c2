"""Built images as folders in the cache."""

from pathlib import Path

from envkit.formats import oci_layers
from envkit.formats.image_files import image_kind, read_image_info, squashfs_start
from envkit.formats.oci_layout import Layout
from envkit.formats.squashfs.read import reading
from envkit.model.image_info import Unpacked
from envkit.store import kinds, stamps
from envkit.store.cache import Cache
from envkit.store.whole_folders import whole_folder
from envkit.support import progress
from envkit.support.streams import counted


def _unpack_layout(layout: Layout, platform: str | None, into: Path) -> None:
    blobs = layout.manifest(layout.image(platform)).layers
    with progress.step(f"Unpacking {layout.path.name}", sum(blob.size for blob in blobs)) as step:
        oci_layers.apply_layers((counted(layout.chunks(blob), step) for blob in blobs), into, layout.path)
        step.summary = f"Unpacked {layout.path.name}"


def _unpack_file(path: Path, into: Path) -> None:
    with reading(path, squashfs_start(path)) as image:
        image.unpack(into)


def unpack_image(path: Path, into: Path, platform: str | None = None) -> None:
    if image_kind(path.absolute()) == "oci":
        _unpack_layout(Layout(path), platform, into)
    else:
        _unpack_file(path, into)


def unpack_built(path: Path, cache: Cache, platform: str | None = None) -> Unpacked:
    """An OCI layout, SIF or squashfs is unpacked into the cache, once. A folder is used where it lies."""
    kind = image_kind(path.absolute())
    if kind == "folder":
        return Unpacked(read_image_info(path, platform), path.resolve())
    if kind == "oci":
        layout = Layout(path)
        key = layout.image(platform).digest.removeprefix("sha256:")
        # Another engine's layout may hold image.json at the end of a huge layer, so it is read there once.
        if not (cache.path(kinds.UNPACKED) / key).exists():
            read_image_info(path, platform)
        root = whole_folder(cache, kinds.UNPACKED, key, lambda into: _unpack_layout(layout, platform, into))
        return Unpacked(read_image_info(root, platform), root)
    # Read first, so that a foreign image is refused before gigabytes are hashed and unpacked.
    info = read_image_info(path, platform)
    key = stamps.file_digest(path, cache).removeprefix("sha256:")
    return Unpacked(info, whole_folder(cache, kinds.UNPACKED, key, lambda into: _unpack_file(path, into)))
