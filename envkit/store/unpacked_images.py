"""Built images as folders on this node."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from envkit.formats import oci_layers
from envkit.formats.image_files import image_kind, read_image_info, squashfs_start
from envkit.formats.oci_layout import Layout
from envkit.formats.squashfs.read import reading
from envkit.store import kinds, stamps
from envkit.store.cache import Cache
from envkit.store.in_use import in_use_since
from envkit.store.mounted_images import mounted
from envkit.store.roots import find_root, root_entry
from envkit.support import progress
from envkit.support.files import DAY, sha256_json
from envkit.support.streams import counted

_IDLE = 7 * DAY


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


@contextlib.contextmanager
def opened_image(
    path: Path, cache: Cache, platform: str | None = None, *, mount: bool = False
) -> Iterator[Path]:
    """The root of an OCI layout, a SIF or a squashfs: mounted if it may and can be, else unpacked once."""
    kind = image_kind(path.absolute())
    if kind == "folder":
        yield path.resolve()
        return
    if kind == "oci":
        key = Layout(path).image(platform).digest.removeprefix("sha256:")
    else:
        key = sha256_json([read_image_info(path, platform).id, stamps.identity(path)])
    if mount and kind != "oci" and not find_root(key, cache):
        with mounted(path, cache) as root:
            if root:
                yield root
                return

    def unpack(root: Path) -> None:
        read_image_info(path, platform)  # Refuses what envkit did not build, before gigabytes are unpacked.
        _remove_idle_roots(cache)
        unpack_image(path, root, platform)

    yield root_entry(key, unpack, cache)


def _remove_idle_roots(cache: Cache) -> None:
    """Nobody runs `prune` on a compute node."""
    before = min(time.time() - _IDLE, in_use_since(cache.root))
    for entry in cache.path(kinds.ROOTS).glob("[0-9a-f]*"):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime < before:
                cache.discard(entry)
