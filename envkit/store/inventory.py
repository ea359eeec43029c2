"""What the cache holds, how large it is, and when each entry was last used."""

import collections
import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from envkit.store import holds, in_use, kinds, places
from envkit.store.cache import LOCKS, SCRATCH, Cache
from envkit.store.kinds import Kind, Place
from envkit.support.files import CLAIM, PARTIAL, unless_gone

_NOT_ENTRIES = (LOCKS, holds.FOLDER, in_use.FOLDER, places.TAG, places.DEFAULT_TMP)


@dataclass(frozen=True)
class Item:
    kind: Kind
    path: Path
    in_cache: bool
    """False in a `tmp-dir` outside the cache."""
    used: float
    modified: int
    own: tuple[int, int]
    """The bytes on disk, and the number, of the files that have no other name."""
    linked: dict[int, int]
    """The bytes of each file that has hard links, by its inode."""


@dataclass(frozen=True)
class Usage:
    kind: str
    entries: int
    size: int
    files: int
    """As a quota counts them: files, folders and links."""
    group: str
    in_cache: bool
    """False in a `tmp-dir` outside the cache."""


@contextlib.contextmanager
def unnoticed(path: Path) -> Iterator[os.stat_result]:
    """Reading an entry would move its access time, and so count as a use."""
    before = path.lstat()
    try:
        yield before
    finally:
        with contextlib.suppress(OSError):
            after = path.lstat()
            if after.st_atime_ns != before.st_atime_ns and after.st_mtime_ns == before.st_mtime_ns:
                os.utime(path, ns=(before.st_atime_ns, after.st_mtime_ns), follow_symlinks=False)


def children(folder: Path) -> list[Path]:
    with unless_gone():
        return [] if folder.is_symlink() else sorted(folder.iterdir())
    return []


def tops(cache: Cache) -> list[tuple[Path, Place]]:
    folders = places.tmp_folders(cache.root, cache.config.tmp_dir)
    return [(cache.root, Place.CACHE), *((folder, Place.TMP) for folder in folders)]


def entries(cache: Cache) -> Iterator[tuple[Kind, Path]]:
    """What is in the making, was when a run died, or only an older envkit uses, is of `kinds.LEFTOVERS`."""
    for top, place in tops(cache):
        known = {kind.folder: kind for kind in kinds.ALL if kind.place is place}
        for folder in children(top):
            if folder.name == SCRATCH:
                yield from ((kinds.LEFTOVERS, path) for path in children(folder))
            elif (kind := known.get(folder.name)) and not kind.one_entry:
                for path in children(folder):
                    yield kinds.LEFTOVERS if path.name.endswith((PARTIAL, CLAIM)) else kind, path
            elif folder.name not in _NOT_ENTRIES:
                yield kind or kinds.LEFTOVERS, folder


def _statuses(path: Path, device: int) -> Iterator[os.stat_result]:
    """An image that is mounted under `path` is not counted."""
    with contextlib.suppress(OSError), os.scandir(path) as found:
        for child in found:
            with contextlib.suppress(OSError):
                status = child.stat(follow_symlinks=False)
                if not stat.S_ISDIR(status.st_mode):
                    yield status
                elif status.st_dev == device:
                    yield status
                    yield from _statuses(Path(child.path), device)


def _measure(kind: Kind, path: Path, in_cache: bool) -> Item:
    size, files, linked = 0, 0, {}
    with unnoticed(path) as top:
        used = max(top.st_atime, top.st_mtime)
        for status in (top, *(_statuses(path, top.st_dev) if stat.S_ISDIR(top.st_mode) else ())):
            is_file = stat.S_ISREG(status.st_mode)
            if is_file and status.st_nlink > 1:
                linked[status.st_ino] = status.st_blocks * 512
            else:
                size, files = size + status.st_blocks * 512, files + 1
            if is_file and kind.written_in_place:
                used = max(used, status.st_atime, status.st_mtime)
    return Item(kind, path, in_cache, used, top.st_mtime_ns, (size, files), linked)


def survey(cache: Cache) -> list[Item]:
    """Builds may run meanwhile, so entries may come and go."""
    items = []
    for kind, path in entries(cache):
        with unless_gone():
            items.append(_measure(kind, path, path.is_relative_to(cache.root)))
    return items


def usage(items: Iterable[Item]) -> list[Usage]:
    """Largest first. A file with several names counts once, under the kind that made it."""
    totals = collections.defaultdict[tuple[Kind, bool], tuple[int, int, int]](lambda: (0, 0, 0))
    seen: set[tuple[bool, int]] = set()
    for item in sorted(items, key=lambda item: item.kind in (kinds.ROOTS, kinds.IMAGES, kinds.LEFTOVERS)):
        new = [size for inode, size in item.linked.items() if (item.in_cache, inode) not in seen]
        seen.update((item.in_cache, inode) for inode in item.linked)
        count, size, files = totals[item.kind, item.in_cache]
        totals[item.kind, item.in_cache] = (
            count + 1,
            size + item.own[0] + sum(new),
            files + item.own[1] + len(new),
        )
    rows = (Usage(kind.folder, *total, kind.group.value, inside) for (kind, inside), total in totals.items())
    return sorted(rows, key=lambda row: -row.size)
