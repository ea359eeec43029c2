"""How many compilers this machine can run at once. A scheduler's cgroup limits count."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def _cgroup_files(controller: str, *names: str, top: Path = Path("/")) -> Iterator[list[str]]:
    """The texts of `names` in this process's cgroup and each one above it, for cgroups v1 and v2."""
    with contextlib.suppress(OSError):
        for line in (top / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            relative = Path(group.lstrip("/"))
            for level in (relative, *relative.parents):
                with contextlib.suppress(OSError):
                    folder = top / "sys/fs/cgroup" / controllers / level
                    yield [(folder / name).read_text().strip() for name in names]


def usable_cores(top: Path = Path("/")) -> int:
    quotas = [text.split() for (text,) in _cgroup_files("cpu", "cpu.max", top=top)]
    quotas += _cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", top=top)
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([len(os.sched_getaffinity(0)), *limits])


def _field(name: str, text: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


def free_memory(top: Path = Path("/")) -> int:
    """Bytes. Page cache counts as free, since the kernel gives it up."""
    free = [_field("MemAvailable", (top / "proc/meminfo").read_text()) * 1024]
    for limit_file, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
        for limit, stat in _cgroup_files("memory", limit_file, "memory.stat", top=top):
            if limit.isdigit():
                free.append(int(limit) - _field(used, stat))
    return max(0, min(free))


def jobs_for(gib_per_job: float, top: Path = Path("/")) -> int:
    return max(1, min(usable_cores(top), int(free_memory(top) / (gib_per_job * 2**30))))
