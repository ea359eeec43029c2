"""What jobs, saved scripts, modules and notebook kernels need, so that `prune` spares it."""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from envkit.store.cache import Cache
from envkit.store.places import make_cache
from envkit.support.files import DAY, write_text

FOLDER = "holds"
UNKNOWN_USE = 30 * DAY
"""Seconds for which a hold lasts when nothing shows whether it is still needed."""

JobIsActive = Callable[[str, str], bool | None]
"""Given a scheduler's name and a job's id, says if that is queued or running. None if it cannot be asked."""


@dataclass(frozen=True)
class Hold:
    record: Path
    """A script may `touch -c` this file when it starts, which renews the hold."""
    paths: tuple[str, ...]
    script: str = ""
    scheduler: str = ""
    job: str = ""

    def submitted(self, scheduler: str, job: str) -> None:
        """From now on it lasts while that job is queued or running, or while its script exists."""
        _save(Hold(self.record, self.paths, self.script, scheduler, job))

    def is_needed(self, job_is_active: JobIsActive) -> bool:
        if self.script and Path(self.script).exists():
            return True
        if self.job and (active := job_is_active(self.scheduler, self.job)) is not None:
            return active
        # A script that was printed, moved or deleted may still be in a queue.
        return time.time() - self.record.stat().st_mtime < UNKNOWN_USE


def hold(cache: Cache, paths: Iterable[Path], script: Path | None = None) -> Hold:
    """Keeps the cache entries that those paths are in, or will be. Other paths are passed over.

    `script` is the saved file that needs them. Call this before submitting, and `submitted` after.
    """
    inside = sorted({str(it.relative_to(cache.root)) for it in paths if it.is_relative_to(cache.root)})
    record = cache.root / FOLDER / uuid.uuid4().hex
    made = Hold(record, tuple(inside), str(script.absolute()) if script else "")
    if inside and not cache.read_only:
        make_cache(cache.root)
        _save(made)
    return made


def _save(made: Hold) -> None:
    if made.paths:
        with contextlib.suppress(PermissionError):
            write_text(made.record, json.dumps([made.paths, made.script, made.scheduler, made.job]))


def all_holds(cache: Cache) -> Iterator[Hold]:
    for record in (cache.root / FOLDER).glob("[0-9a-f]*"):
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            paths, *owner = json.loads(record.read_bytes())
            yield Hold(record, tuple(paths), *owner)
