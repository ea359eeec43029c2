"""Root folders in the cache that are checked at each use, and repaired.

Scratch file systems purge old files one by one, and users edit what they find. So a fingerprint of each
folder's names, sizes and times is kept from when it was made.
"""

import contextlib
import hashlib
import logging
import os
import stat
import uuid
from collections.abc import Callable
from pathlib import Path

from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.files import PARTIAL, remove, write_text

log = logging.getLogger(__name__)

_FOLDER = "folder"

Listing = dict[str, str]
"""Each path under a folder, and a text that any ordinary change to it alters."""


def _list_into(listing: Listing, descriptor: int, prefix: str) -> None:
    with os.scandir(descriptor) as children:
        for child in children:
            path = prefix + child.name
            if child.is_dir(follow_symlinks=False):
                listing[path] = _FOLDER
                # A folder that cannot be read counts as empty, and so as damaged.
                with contextlib.suppress(PermissionError, FileNotFoundError):
                    below = os.open(child.name, os.O_RDONLY, dir_fd=descriptor)
                    try:
                        _list_into(listing, below, f"{path}/")
                    finally:
                        os.close(below)
            elif child.is_symlink():
                listing[path] = f"link {os.readlink(child.name, dir_fd=descriptor)}"
            else:
                status = child.stat(follow_symlinks=False)
                # A cache may have been opened to a group since, so only the owner's run bit counts.
                listing[path] = f"{status.st_size} {status.st_mtime_ns} {status.st_mode & stat.S_IXUSR}"


def list_folder(folder: Path) -> Listing:
    listing: Listing = {}
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # A file may vanish meanwhile. The listing is then short, as that of a damaged folder is.
        with contextlib.suppress(FileNotFoundError):
            _list_into(listing, descriptor, "")
    finally:
        os.close(descriptor)
    return listing


def fingerprint(listing: Listing) -> str:
    lines = sorted(map("\0".join, listing.items()))
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()


def _mend(folder: Path, fresh: Path, wanted: Listing) -> int:
    """Returns how many paths were wrong. It works in place, since a job may be running from the folder."""
    found = list_folder(folder)
    wrong = sorted(path for path in found.keys() | wanted.keys() if found.get(path) != wanted.get(path))
    for path in wrong:
        if path in found and (path not in wanted or _FOLDER in (found[path], wanted[path])):
            with contextlib.suppress(NotADirectoryError):
                remove(folder / path)
    for path in (path for path in wrong if path in wanted):
        (folder / path).parent.chmod((fresh / path).parent.stat().st_mode)
        if wanted[path] == _FOLDER:
            (folder / path).mkdir(exist_ok=True)
            (folder / path).chmod((fresh / path).stat().st_mode)
        else:
            (fresh / path).replace(folder / path)
    return len(wrong)


def whole_folder(
    cache: Cache,
    kind: kinds.Kind,
    key: str,
    make: Callable[[Path], object],
    looks_whole: Callable[[Path], bool] = lambda _: True,
) -> Path:
    """Like `Cache.entry`. In a read-only cache, `looks_whole` judges a folder that has no fingerprint."""
    record, made = cache.path(kinds.FINGERPRINTS) / f"{kind.folder}-{key}", False

    def make_and_record(staged: Path) -> None:
        nonlocal made
        make(staged)
        write_text(record, fingerprint(list_folder(staged)))
        made = True

    def is_whole() -> bool:
        try:
            return record.read_bytes() == fingerprint(list_folder(folder)).encode()
        except FileNotFoundError:
            return cache.read_only and looks_whole(folder)

    folder = cache.entry(kind, key, make_and_record)
    if not made and not is_whole():
        cache.require_writable(f"{kind.folder}/{key[:12]} is damaged there")
        with cache.lock(kind.folder, key):
            if not is_whole():
                fresh = folder.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
                try:
                    make(fresh)
                    if count := _mend(folder, fresh, wanted := list_folder(fresh)):
                        log.warning("%s was damaged, and %d of its paths were repaired.", folder, count)
                    write_text(record, fingerprint(wanted))
                finally:
                    remove(fresh)
    cache.touch(record)
    return folder
