"""Compiled wheels and programs in the cache, each found by the inputs of its compile."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from envkit.plan import Compile
from envkit.plan.compiles import describe_changes
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.shared_wheels import SharedWheels
from envkit.store.wheel_stores import Record
from envkit.support import parallel
from envkit.support.errors import InputError
from envkit.support.files import sha256_file

RECORD = "record.json"
"""The `Record` beside the wheel."""


def _record_in(folder: Path) -> Record | None:
    try:
        return Record.decode((folder / RECORD).read_bytes(), folder)
    except (OSError, InputError):
        return None


def wheel_in(folder: Path) -> Path | None:
    """The wheel of a cache entry, if it is the one that was recorded."""
    record = _record_in(folder)
    with contextlib.suppress(OSError):
        if record and record.key == folder.name and sha256_file(folder / record.file) == record.sha256:
            return folder / record.file
    return None


def is_cached(job: Compile, cache: Cache) -> bool:
    return cache.touch(cache.path(kinds.WHEELS) / job.key)


def recompile_reason(job: Compile, cache: Cache) -> str:
    """How the nearest cached wheel of this package differs. Those of `verify` are compared apart."""
    differences = []
    wanted = (job.name, job.cpu, job.inputs().get("purpose"))
    for record in map(_record_in, cache.folder(kinds.WHEELS).glob("[0-9a-f]*")):
        if record and (record.name, record.inputs.get("CPU"), record.inputs.get("purpose")) == wanted:
            differences.append(describe_changes(record.inputs, job.inputs()))
    nearest = min(differences, key=len, default=[])
    return ", ".join(nearest[:3]) + (f" and {len(nearest) - 3} more" if len(nearest) > 3 else "")


def wheel_entry(job: Compile, cache: Cache, fill: Callable[[Path], Record]) -> Path:
    def make(staged: Path) -> None:
        staged.mkdir()
        record = fill(staged)
        (staged / RECORD).write_text(record.encode())

    return next(
        cache.entry(kinds.WHEELS, job.key, make, lambda folder: bool(wheel_in(folder))).glob(job.output)
    )


def share_wheel(wheel: Path, shared: SharedWheels) -> None:
    """`wheel` is in this user's cache."""
    if record := _record_in(wheel.parent):
        shared.give(record, wheel)


class _NotShared(Exception):
    pass


def take_shared(jobs: Sequence[Compile], cache: Cache, shared: SharedWheels) -> None:
    """Brings the missing wheels that a shared cache has into this one, and compiles nothing."""

    def take(job: Compile) -> None:
        def fill(staged: Path) -> Record:
            if record := shared.take(job.name, job.key, staged):
                return record
            raise _NotShared

        with contextlib.suppress(_NotShared):
            wheel_entry(job, cache, fill)

    parallel.each(take, [job for job in jobs if cache.config.wheel_caches and not is_cached(job, cache)])
