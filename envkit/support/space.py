"""Whether the disks can hold a build, asked before its long steps. The figures are estimates."""

import collections
import os
from collections.abc import Iterable
from pathlib import Path

from envkit.support.errors import BuildError
from envkit.support.files import human_size
from envkit.support.mounts import nearest_existing

UNPACKED, PACKED = 2.5, 1.0
"""Disk for each byte that is downloaded: as a tree, and compressed again for one format."""
FILES_UNPACKED, FILES_PACKED = 50, 3
"""Files for each package. The first is a low guess, so that no build is refused that would fit."""

Need = tuple[Path, float] | tuple[Path, float, int]
"""A folder, the bytes that it will take, and perhaps the number of files."""


def _disk(path: Path) -> int:
    return nearest_existing(path).stat().st_dev


def same_disk(one: Path, other: Path) -> bool:
    return _disk(one) == _disk(other)


def free_files(path: Path) -> int | None:
    """None where the file system sets no limit, or does not tell it."""
    disk = os.statvfs(nearest_existing(path))
    return disk.f_favail if disk.f_files else None


def _shortage(folder: Path, size: float, files: int) -> str:
    disk = os.statvfs(nearest_existing(folder))
    # Some network file systems report no size at all.
    if disk.f_blocks and size > (free := disk.f_bavail * disk.f_frsize):
        return f"This needs about {human_size(size)} in {folder}, which has {human_size(free)} free."
    if (room := free_files(folder)) is not None and files > room:
        return f"This makes at least {files} files in {folder}, which has room for {room} more."
    return ""


def require_space(needs: Iterable[Need], *own_folders: Path) -> None:
    """Needs on one disk add up. `own_folders` are the cache and its folder for unpacked files."""
    disks = collections.defaultdict[int, list[Need]](list)
    for need in needs:
        disks[_disk(need[0])].append(need)
    for on_disk in disks.values():
        folder, size = on_disk[0][0], sum(need[1] for need in on_disk)
        if shortage := _shortage(folder, size, sum(need[2] for need in on_disk if len(need) == 3)):
            is_own = any(same_disk(folder, own) for own in own_folders)
            raise BuildError(
                shortage,
                remedy="Run `envkit cache prune`, or move ENVKIT_CACHE_DIR or ENVKIT_TMP_DIR."
                if is_own
                else "Free some space, or choose another --out.",
                cause="cache-out-of-space" if is_own else "out-of-space",
            )
