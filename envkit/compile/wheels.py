"""Compiled wheels in the cache: found by their inputs, and compiled at most once."""

import contextlib
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envkit import parallel
from envkit.cache import Cache
from envkit.compile.sandboxed import Compiler
from envkit.errors import InputError
from envkit.files import sha256_file
from envkit.inside.resources import usable_cores
from envkit.plan import Compile
from envkit.share.wheel_stores import Record
from envkit.share.wheels import SharedWheels

log = logging.getLogger(__name__)

RECORD = "record.json"
"""The `Record` beside the wheel."""


@dataclass
class Wheels:
    paths: dict[str, Path] = field(default_factory=dict)
    compiled: list[str] = field(default_factory=list)
    cached: list[str] = field(default_factory=list)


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
    return (cache.root / "wheels" / job.key).exists()


def describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changes = []
    for name in {**new, **old}:
        if old.get(name) != new.get(name):
            before, after = (inputs.get(name, "none").partition(" ")[0] for inputs in (old, new))
            label = name.removesuffix(" (wheel)")
            changes.append(f"{label} changed" if before == after else f"{label} {before} → {after}")
    return changes


def _reason(job: Compile, cache: Cache) -> str:
    """How the nearest cached wheel of this package differs."""
    differences = []
    for record in map(_record_in, cache.folder("wheels").glob("[0-9a-f]*")):
        if record and (record.name, record.inputs.get("CPU")) == (job.name, job.facts["CPU"]):
            differences.append(describe_changes(record.inputs, job.inputs()))
    nearest = min(differences, key=len, default=[])
    return ", ".join(nearest[:3]) + (f" and {len(nearest) - 3} more" if len(nearest) > 3 else "")


def obtain_wheels(
    jobs: Sequence[Compile],
    compiler: Compiler,
    cache: Cache,
    only: Collection[str] = (),
    shared: SharedWheels | None = None,
) -> Wheels:
    """Independent sources are built side by side; the compiler's slots bound the work that runs at once."""
    wheels, by_name, team = Wheels(), {job.name: job for job in jobs}, shared or SharedWheels(cache)

    def compile_into(job: Compile, staged: Path) -> Record:
        needed = {name: obtain(by_name[name]) for name in job.source.needs}
        if reason := _reason(job, cache):
            log.info("Recompiling %s: %s", job.name, reason)
        else:
            log.info("Compiling %s %s", job.name, job.source.version)
        wheel = compiler.build(job, needed, staged)
        wheels.compiled.append(job.name)
        return Record(name=job.name, file=wheel.name, sha256=sha256_file(wheel), inputs=job.inputs())

    def obtain(job: Compile) -> Path:
        wheels.paths[job.name] = wheel = _entry(
            job, cache, lambda staged: team.take(job.name, job.key, staged) or compile_into(job, staged)
        )
        share_wheel(wheel, team)
        return wheel

    parallel.each(obtain, [job for job in jobs if not only or job.name in only], max(2, usable_cores()))
    wheels.compiled.sort()
    wheels.cached = sorted(wheels.paths.keys() - wheels.compiled)
    return wheels


def _entry(job: Compile, cache: Cache, fill: Callable[[Path], Record]) -> Path:
    def make(staged: Path) -> None:
        staged.mkdir()
        record = fill(staged)
        (staged / RECORD).write_text(record.encode())

    return next(cache.entry("wheels", job.key, make, lambda folder: bool(wheel_in(folder))).glob("*.whl"))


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
            _entry(job, cache, fill)

    parallel.each(take, [job for job in jobs if cache.config.wheel_caches and not is_cached(job, cache)])
