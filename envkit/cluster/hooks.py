"""The ways to launch, and what else a job's script does on the hosts.

What a task does inside its container is in `in_image.running.launchers`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.version import Version

from envkit.cluster.image import JobImage
from envkit.cluster.job import Job
from envkit.cluster.kernels import job_kernels
from envkit.cluster.snapshot import return_outputs
from envkit.container.scripts import quote
from envkit.container.slurm_relay import RELAY
from envkit.in_image.running.kernels import NODE_FOLDER
from envkit.model.config import Site
from envkit.overlays.laying import CHOSEN
from envkit.sandbox.runner import Bind
from envkit.store.cache import Cache
from envkit.store.job_files import keep_private
from envkit.support.errors import InputError

_RAY_WITH_TOKENS = (2, 54)
"""2.52 has them too, but each node's agent takes jobs without one."""


class Launcher(NamedTuple):
    rank_per_gpu: bool = False
    """Otherwise each node has one task."""
    starts_mpi: bool = False


LAUNCHERS = {
    "node": Launcher(),
    "gpu": Launcher(rank_per_gpu=True),
    "mpi": Launcher(rank_per_gpu=True, starts_mpi=True),
    "ray": Launcher(),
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
    on_first_node: str = ""
    """Bash that runs in its place under those plug-ins, and may add to every node's `mounts`."""
    binds: tuple[Bind, ...] = ()
    folders: tuple[str, ...] = ()
    """The container sees these where the host has them."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON, which the task finds in `running.task["settings"]`."""


def _snapshot(job: Job, _image: JobImage, _site: Site, _cache: Cache) -> Hook:
    return Hook(after="\n".join(return_outputs(*pair) for pair in job.snapshots))


def _kernels(job: Job, image: JobImage, _site: Site, cache: Cache) -> Hook:
    if job.checking:
        return Hook()  # A check must show that this node compiles.
    kernels = job_kernels(job, image.lock, image.info, cache)
    # Triton and ninja store absolute paths, and a site may give each job a folder of its own.
    folder = "${ENVKIT_JIT_DIR:-$SLURM_TMPDIR}"
    return Hook(
        on_node=f'if [[ -d {folder} && {folder} != *[,:]* ]]; then mounts+=("{folder}:{NODE_FOLDER}"); fi',
        folders=(kernels["store"],),
        settings={"kernels": kernels},
    )


def _slurm_commands(job: Job, _image: JobImage, site: Site, cache: Cache) -> Hook:
    if site.scheduler != "slurm" or job.checking:
        return Hook()
    relay = quote(keep_private(RELAY.read_text(), ".sh", cache))
    start = f"# shellcheck source=/dev/null\nsource {relay} && start_relay"
    return Hook(
        on_node=f'{start} "${{ENVKIT_JIT_DIR:-/tmp}}" $$ printf %s "$ENVKIT_ENTRY"',
        on_first_node=f'{start} "$ENVKIT_JOB_DIR" $$ true',
        settings={"hidden": job.container.hidden},
    )


def _ray(job: Job, image: JobImage, _site: Site, _cache: Cache) -> Hook:
    if job.launch != "ray":
        return Hook()
    added = dict(pin.split("==") for pin in job.container.env.get(CHOSEN, "").split())
    version = (image.lock.python_versions(image.info.platform) | added).get("ray")
    if not version or Version(version).release < _RAY_WITH_TOKENS:
        raise InputError(
            f"This image has Ray {version}, which takes work from anyone who can reach a node."
            if version
            else "--launch ray needs Ray, and this image has none.",
            remedy=f'Put "ray>={".".join(map(str, _RAY_WITH_TOKENS))}" in the stack\'s dependencies.',
        )
    return Hook(
        before="RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n') && export RAY_AUTH_TOKEN"
    )


HOOKS: list[Callable[[Job, JobImage, Site, Cache], Hook]] = [_snapshot, _kernels, _slurm_commands, _ray]
