"""How a task starts its command, and what it does before and after."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from .context import Running
from .kernels import carried
from .node_options import node_options
from .ray_cluster import ray_cluster
from .slurm_client import RELAY, about_the_relay
from .slurm_commands import BATCH_SCRIPT
from .slurm_variables import record, take_carried

_RENDEZVOUS = ("NNODES", "NODE_RANK", "NPROC_PER_NODE", "MASTER_ADDR", "MASTER_PORT")
# Each rank has its own container, so it can read neither the launcher's memory nor its neighbours'.
_MPI_DEFAULTS = {
    "PMIX_MCA_gds": "hash",
    "PMIX_MCA_psec": "^munge",
    "OMPI_MCA_smsc": "^cma",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}


def one_task_a_node(running: Running) -> int:
    """torchrun takes its rendezvous from PET_*. Without torchrun, each node's process is one rank."""
    env = running.env
    env |= {f"PET_{name}": env[name] for name in _RENDEZVOUS}
    env |= {"WORLD_SIZE": env["NNODES"], "RANK": env["NODE_RANK"], "LOCAL_RANK": "0"}
    with node_options(env):
        return running.run(running.command)


def one_rank_a_gpu(running: Running) -> int:
    env, tasks = running.env, running.task["tasks_per_node"]
    env |= {"WORLD_SIZE": str(len(running.nodes) * tasks), "LOCAL_WORLD_SIZE": str(tasks)}
    env |= {"RANK": str(running.rank), "LOCAL_RANK": str(running.local_rank)}
    return running.run(running.command)


def mpi(running: Running) -> int:
    running.env = _MPI_DEFAULTS | running.env
    return one_rank_a_gpu(running)


def as_submitted(running: Running) -> int:
    """A batch script or an srun task that was submitted from inside. It gets no ranks from envkit."""
    if not (script := running.env.pop(BATCH_SCRIPT, "")):
        return running.run(running.command)
    # `--signal=B:` reaches only the first process of a batch job.
    running.passes_on = True
    try:
        return running.run(running.command)
    finally:
        Path(script).unlink(missing_ok=True)


@contextlib.contextmanager
def keep_kernels(running: Running) -> Iterator[None]:
    if "kernels" not in running.task["settings"]:
        yield
        return
    job = running.env.get("SLURM_ARRAY_JOB_ID") or running.env.get("SLURM_JOB_ID") or str(running.shared)
    with carried(running.task["settings"]["kernels"], running.env, job) as being_killed:
        running.when_ended.append(being_killed)
        yield


@contextlib.contextmanager
def slurm_commands(running: Running) -> Iterator[None]:
    callers = take_carried(running.env)
    if not RELAY.is_dir():
        yield
        return
    task, folder = running.task, Path(about_the_relay()[0])

    def note_variables() -> None:
        own = {name: value for name, value in running.env.items() if name not in callers}
        record(RELAY, own, task["settings"]["hidden"], [*task["env"], *task["passed"]])

    running.when_starting.append(note_variables)
    try:
        yield
    finally:
        # Slurm kills the relay as the task ends. One in the job's folder serves all tasks.
        if folder.parent != running.shared:
            shutil.rmtree(folder, ignore_errors=True)


LAUNCHERS: dict[str, Callable[[Running], int]] = {
    "node": one_task_a_node,
    "gpu": one_rank_a_gpu,
    "mpi": mpi,
    "ray": ray_cluster,
    "inside": as_submitted,
}
"""By the names in `cluster.hooks.LAUNCHERS`. Each runs the command, and returns its exit status."""

AROUND: list[Callable[[Running], contextlib.AbstractContextManager[object]]] = [slurm_commands, keep_kernels]
"""Entered in this order before the launcher, and left after it."""
