"""What is to run on a cluster's nodes."""

from dataclasses import dataclass
from pathlib import Path

from envkit.container.description import Container
from envkit.model.config import FastNetwork, Site


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    container: Container
    name: str = "envkit"
    nodes: int = 1
    cpus: int | None = None
    """On each node."""
    launch: str = "node"
    on_nodes: tuple[str, ...] = ()
    """In an allocation that exists already: the nodes to use, in its order."""
    gpus: int = 0
    """On `on_nodes` together, where Slurm cannot work that out for a step."""
    srun_options: tuple[str, ...] = ("--kill-on-bad-exit",)
    checking: bool = False
    """Whether it is a step of `envkit check`."""
    editable: tuple[Path, ...] = ()
    clean_kernels: bool = False
    start_in: str = ""
    """A folder of the image, for the image's own command."""
    commit: str = ""
    """Of the working folder, when the job was written."""
    snapshots: tuple[tuple[Path, Path], ...] = ()
    """Each is a folder, and the copy of it that the job sees in its place."""


def fast_network(job: Job, site: Site) -> FastNetwork:
    """A site's settings force NCCL onto the network, to which a job on one node may have no access."""
    return site.fast_network if job.nodes > 1 and site.network != "tcp" else FastNetwork()
