"""The ways to launch, and what else a job's script does on the hosts.

What a task does inside its container is in `in_image.running.launchers`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from envkit.cluster.image import JobImage
from envkit.cluster.job import Job
from envkit.cluster.snapshot import return_outputs
from envkit.model.config import Site
from envkit.sandbox.runner import Bind
from envkit.store.cache import Cache


class Launcher(NamedTuple):
    rank_per_gpu: bool = False
    """Otherwise each node has one task."""
    starts_mpi: bool = False


LAUNCHERS = {
    "node": Launcher(),
    "gpu": Launcher(rank_per_gpu=True),
    "mpi": Launcher(rank_per_gpu=True, starts_mpi=True),
}
"""The values of `--launch`."""


@dataclass(frozen=True)
class Hook:
    """Its bash sees `$image`, `${nodes[@]}` and `$ENVKIT_JOB_DIR`, a private folder that all nodes share."""

    before: str = ""
    """Bash for the first node, before the tasks. What it exports reaches them."""
    after: str = ""
    """Bash for the first node, as the script ends with `$status`."""
    on_node: str = ""
    """Bash for each task's host, which may add `SOURCE:TARGET[:ro]` to `mounts`. srun's plug-ins run none."""
    binds: tuple[Bind, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON, which the task finds in `running.task["settings"]`."""


def _snapshot(job: Job, _image: JobImage, _site: Site, _cache: Cache) -> Hook:
    return Hook(after="\n".join(return_outputs(*pair) for pair in job.snapshots))


HOOKS: list[Callable[[Job, JobImage, Site, Cache], Hook]] = [_snapshot]
