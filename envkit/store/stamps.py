"""Remembers which image lies at a path, so that gigabytes are not read just to learn that again."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.previous_images import replace_image
from envkit.support import progress
from envkit.support.errors import BuildError
from envkit.support.files import put_first, sha256_file, sha256_json, staging, write_text

FORMAT = 2


class Stamp(NamedTuple):
    digest: str
    inputs: str = ""
    """A hash of all that the image was packed from, if it was packed here."""


def _record(path: Path, state: str, cache: Cache) -> Path:
    return cache.path(kinds.STAMPS) / sha256_json([FORMAT, str(path.resolve()), state])


def identity(path: Path) -> str:
    """It changes when the image at `path` is replaced or edited."""
    files = sorted(it for it in path.rglob("*") if it.is_file()) if path.is_dir() else [path]
    statuses = ((str(file.relative_to(path)), file.stat()) for file in files)
    return sha256_json([(name, it.st_ino, it.st_size, it.st_mtime_ns) for name, it in statuses])


def recall(path: Path, cache: Cache) -> Stamp | None:
    """Nothing, if the path is unknown or what lies there has changed."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        cache.touch(record := _record(path, identity(path), cache))
        return Stamp(*json.loads(record.read_bytes()))
    return None


def _remember(path: Path, state: str, stamp: Stamp, cache: Cache) -> None:
    """A cache that is full or read-only only costs time."""
    with contextlib.suppress(OSError, BuildError):
        cache.folder(kinds.STAMPS)
        write_text(_record(path, state, cache), json.dumps(stamp))


def produce(path: Path, inputs: str, write: Callable[[Path], str], cache: Cache) -> str:
    """The digest of the image at `path`. Unless it is there already, `write` makes it at the path given."""

    def present() -> str | None:
        stamp = recall(path, cache)
        return stamp.digest if stamp and stamp.inputs == inputs else None

    if digest := present():
        return digest
    with cache.lock("output", sha256_json(str(path.resolve()))), staging(path) as staged:
        if digest := present():
            return digest
        stamp = Stamp(write(staged), inputs)
        # Remembered first, so that no other node finds the file without its stamp, and replaces it.
        _remember(path, identity(staged), stamp, cache)
        if not put_first(staged, path):
            if digest := present():
                return digest
            replace_image(staged, path)
    return stamp.digest


def file_digest(path: Path, cache: Cache) -> str:
    if (stamp := recall(path, cache)) is None:
        with progress.step(f"Hashing {path.name}"):
            stamp = Stamp(f"sha256:{sha256_file(path)}")
        _remember(path, identity(path), stamp, cache)
    return stamp.digest
