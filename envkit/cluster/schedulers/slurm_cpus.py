"""How many CPUs a Slurm job should ask for."""

import logging
import re
import shutil
import subprocess
from typing import NamedTuple

from envkit.cluster.schedulers.interface import PATIENCE
from envkit.model.config import Site
from envkit.support import process

log = logging.getLogger(__name__)

ASSUMED_CPUS_PER_GPU = 4
"""Where neither the site nor sinfo says. Hardly any GPU node has fewer."""


class NodeKind(NamedTuple):
    cpus: int
    mib: int
    gpus: int


def node_kinds(site: Site) -> list[NodeKind]:
    """Those of the job's partition. There are none where Slurm cannot be asked."""
    if not shutil.which("sinfo"):
        return []
    try:
        argv = ["sinfo", "--noheader", "--exact", "--format=%P %c %m %G"]
        listing = process.capture(argv, timeout=PATIENCE).stdout
    except subprocess.TimeoutExpired:
        return []
    named = _option(site, r"--partition[= ]|-p ?", r"\S+") or ("" if site.queue_is_qos else site.queue)
    return [
        NodeKind(int(cpus), int(mib), gpus_in(resources))
        for partition, cpus, mib, resources in re.findall(r"^(\S+) (\d+) (\d+) (.*)", listing, re.MULTILINE)
        if (partition.rstrip("*") in named.split(",") if named else partition.endswith("*"))
    ]


def names_cpus(site: Site) -> bool:
    """Whether the user's own directives settle it."""
    options = r"--(?:cpus-per-task|cpus-per-gpu|mincpus|exclusive|oversubscribe)|-c|-s\b"
    return any(re.search(rf"(?:^| )(?:{options})", line) for line in site.directives)


def share_of_cpus(site: Site, nodes: int, tasks: int) -> int | None:
    """The CPUs of a node that go with the job's GPUs. None means the whole node."""
    if not (gpus := _gpus_asked(site, nodes, tasks)):
        return None
    if site.cpus_per_gpu:
        return site.cpus_per_gpu * gpus
    if not (fitting := [kind for kind in node_kinds(site) if kind.gpus >= gpus]):
        log.info(
            "The nodes' size is unknown, so the job asks for %d CPUs a GPU. --cpus-per-node changes that.",
            ASSUMED_CPUS_PER_GPU,
        )
        return ASSUMED_CPUS_PER_GPU * gpus
    # sinfo also counts cores that are set aside for the system, so its total may be more than a job can get.
    if all(kind.gpus == gpus for kind in fitting):
        return None
    return max(min(kind.cpus * gpus // kind.gpus for kind in fitting), 1)


def _gpus_asked(site: Site, nodes: int, tasks: int) -> int:
    """On each node. A directive comes later in the script than `gpus-per-node`, and so wins."""

    def count(option: str) -> int:
        return int(_option(site, rf"(?:{option})(?:[\w.-]+:)?", r"\d+\b") or 0)

    return (
        gpus_in(_option(site, "--gres[= ]", r"\S+"))
        or count("--gpus-per-node[= ]")
        or count("--gpus-per-task[= ]") * tasks
        or -(-count("--gpus[= ]|-G ?") // nodes)
        or site.gpus_per_node
        or 0
    )


def gpus_in(resources: str) -> int:
    """Slurm writes `gpu`, `gpu:4` or `gpu:h100:4(S:0-1)`, with commas between resources."""
    entries = [entry.split(":") for entry in re.sub(r"\(.*?\)", "", resources).split(",")]
    return sum(int(entry[-1]) if entry[-1].isdigit() else 1 for entry in entries if entry[0] == "gpu")


def _option(site: Site, option: str, value: str) -> str:
    """The last value that the directives give an option. Both arguments are patterns."""
    found = re.findall(rf"(?:^| )(?:{option})({value})", " ".join(site.directives))
    return found[-1] if found else ""
