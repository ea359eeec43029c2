"""Compiled wheels in the cache: found by their inputs, and compiled at most once."""

import contextlib
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envkit import parallel
from envkit.cache import Cache
from envkit.compile.sandboxed import Compiler
from envkit.files import sha256_file
from envkit.inside.resources import usable_cores
from envkit.plan import Compile

log = logging.getLogger(__name__)

FORMAT = 1
RECORD = "record.json"
"""Beside the wheel: `format`, `name`, `inputs`, and the wheel's `file` name and `sha256`."""


@dataclass
class Wheels:
    paths: dict[str, Path] = field(default_factory=dict)
    compiled: list[str] = field(default_factory=list)
    cached: list[str] = field(default_factory=list)


def wheel_in(folder: Path) -> Path | None:
    """The wheel of a cache entry, if it is the one that was recorded."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        wheel = folder / Path(record["file"]).name
        return wheel if sha256_file(wheel) == record["sha256"] else None
    except (OSError, ValueError, KeyError):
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
    for path in cache.folder("wheels").glob(f"[0-9a-f]*/{RECORD}"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            record = json.loads(path.read_bytes())
            if record["name"] == job.name and record["inputs"]["CPU"] == job.facts["CPU"]:
                differences.append(describe_changes(record["inputs"], job.inputs()))
    nearest = min(differences, key=len, default=[])
    return ", ".join(nearest[:3]) + (f" and {len(nearest) - 3} more" if len(nearest) > 3 else "")


def obtain_wheels(
    jobs: Sequence[Compile], compiler: Compiler, cache: Cache, only: Collection[str] = ()
) -> Wheels:
    """Independent sources are built side by side; the compiler's slots bound the work that runs at once."""
    wheels, by_name = Wheels(), {job.name: job for job in jobs}

    def obtain(job: Compile) -> Path:
        def make(staged: Path) -> None:
            needed = {name: obtain(by_name[name]) for name in job.source.needs}
            reason = _reason(job, cache)
            log.info(
                "%s",
                f"Recompiling {job.name}: {reason}"
                if reason
                else f"Compiling {job.name} {job.source.version}",
            )
            staged.mkdir()
            wheel = compiler.build(job, needed, staged)
            record = {"format": FORMAT, "name": job.name, "file": wheel.name, "sha256": sha256_file(wheel)}
            (staged / RECORD).write_text(json.dumps(record | {"inputs": job.inputs()}, indent=1))
            wheels.compiled.append(job.name)

        wheels.paths[job.name] = next(
            cache.entry("wheels", job.key, make, lambda f: bool(wheel_in(f))).glob("*.whl")
        )
        return wheels.paths[job.name]

    parallel.each(obtain, [job for job in jobs if not only or job.name in only], max(2, usable_cores()))
    wheels.compiled.sort()
    wheels.cached = sorted(wheels.paths.keys() - wheels.compiled)
    return wheels
