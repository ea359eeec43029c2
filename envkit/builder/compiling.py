"""Gets each wheel or program from the cache, a shared cache or the compiler, and compiles it at most once."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envkit.builder.compiler import Compiler
from envkit.plan import Compile
from envkit.store.cache import Cache
from envkit.store.compiled_wheels import recompile_reason, share_wheel, wheel_entry
from envkit.store.shared_wheels import SharedWheels
from envkit.store.wheel_stores import Record
from envkit.support import parallel
from envkit.support.files import sha256_file

log = logging.getLogger(__name__)


@dataclass
class Wheels:
    paths: dict[str, Path] = field(default_factory=dict)
    compiled: list[str] = field(default_factory=list)


def obtain_wheels(
    jobs: Sequence[Compile],
    compiler: Compiler,
    cache: Cache,
    shared: SharedWheels,
    only: Collection[str] = (),
) -> Wheels:
    """Independent sources are built side by side; the compiler's slots bound the work that runs at once."""
    wheels, by_name = Wheels(), {job.name: job for job in jobs}

    def compile_into(job: Compile, staged: Path) -> Record:
        needed = {name: obtain(by_name[name]) for name in job.source.needs}
        if reason := recompile_reason(job, cache):
            log.info("Recompiling %s: %s", job.name, reason)
        else:
            log.info("Compiling %s %s", job.name, job.source.version)
        wheel = compiler.build(job, needed, staged)
        wheels.compiled.append(job.name)
        return Record(name=job.name, file=wheel.name, sha256=sha256_file(wheel), inputs=job.inputs())

    def obtain(job: Compile) -> Path:
        wheels.paths[job.name] = wheel = wheel_entry(
            job, cache, lambda staged: shared.take(job.name, job.key, staged) or compile_into(job, staged)
        )
        share_wheel(wheel, shared)
        return wheel

    parallel.each(
        obtain, [job for job in jobs if not only or job.name in only], max(2, parallel.usable_cores())
    )
    return wheels
