"""How a task starts its command, and what it does before and after."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from .context import Running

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
    return running.run(running.command)


def one_rank_a_gpu(running: Running) -> int:
    env, tasks = running.env, running.task["tasks_per_node"]
    env |= {"WORLD_SIZE": str(len(running.nodes) * tasks), "LOCAL_WORLD_SIZE": str(tasks)}
    env |= {"RANK": str(running.rank), "LOCAL_RANK": str(running.local_rank)}
    return running.run(running.command)


def mpi(running: Running) -> int:
    running.env = _MPI_DEFAULTS | running.env
    return one_rank_a_gpu(running)


LAUNCHERS: dict[str, Callable[[Running], int]] = {"node": one_task_a_node, "gpu": one_rank_a_gpu, "mpi": mpi}
"""By the names in `cluster.hooks.LAUNCHERS`. Each runs the command, and returns its exit status."""

AROUND: list[Callable[[Running], AbstractContextManager[object]]] = []
"""Entered in this order before the launcher, and left after it."""
