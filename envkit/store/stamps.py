"""Remembers which image lies at a path, so that gigabytes are not read just to learn that again."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support import progress
from envkit.support.files import replacing, sha256_file, sha256_json, write_text

FORMAT = 1


class Stamp(NamedTuple):
    digest: str
    inputs: str = ""
    """A hash of all that the image was packed from, if it was packed here."""


def _record(path: Path, cache: Cache) -> Path:
    return cache.path(kinds.STAMPS) / sha256_json([FORMAT, str(path.resolve())])


def identity(path: Path) -> str:
    """It changes when the image at `path` is replaced or edited."""
    files = sorted(it for it in path.rglob("*") if it.is_file()) if path.is_dir() else [path]
    statuses = ((str(file.relative_to(path)), file.stat()) for file in files)
    return sha256_json([(name, it.st_ino, it.st_size, it.st_mtime_ns) for name, it in statuses])


def recall(path: Path, cache: Cache) -> Stamp | None:
    """Nothing, if the path is unknown or what lies there has changed."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        state, digest, inputs = json.loads(_record(path, cache).read_bytes())
        if state == identity(path):
            return Stamp(digest, inputs)
    return None


def _remember(path: Path, stamp: Stamp, cache: Cache) -> None:
    if not cache.read_only:
        write_text(_record(path, cache), json.dumps([identity(path), *stamp]))


def produce(path: Path, inputs: str, write: Callable[[Path], str], cache: Cache) -> str:
    """The digest of the image at `path`. Unless it is there already, `write` makes it at the path given."""
    with cache.lock("output", _record(path, cache).name):
        if (stamp := recall(path, cache)) is None or stamp.inputs != inputs:
            with replacing(path) as staged:
                stamp = Stamp(write(staged), inputs)
            _remember(path, stamp, cache)
    return stamp.digest


def file_digest(path: Path, cache: Cache) -> str:
    if (stamp := recall(path, cache)) is None:
        with progress.step(f"Hashing {path.name}"):
            stamp = Stamp(f"sha256:{sha256_file(path)}")
        _remember(path, stamp, cache)
    return stamp.digest
