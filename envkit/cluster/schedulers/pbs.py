"""PBS, through its own commands."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from envkit.cluster.schedulers.interface import (
    PATIENCE,
    JobOutcome,
    Share,
    first_nodes,
    hand_over,
    require_word,
)
from envkit.model.config import Site
from envkit.support import process
from envkit.support.errors import InputError

PROGRAM = "qsub"
JOB_VARIABLE = "PBS_JOBID"


def directives(site: Site, name: str, nodes: int, cpus: int | None = None, tasks: int = 1) -> list[str]:
    counts = {"ncpus": cpus}
    if not site.select:
        counts |= {"ngpus": site.gpus_per_node, "mpiprocs": tasks if tasks > 1 else None}
    resources = [str(nodes), site.select, *(f"{key}={count}" for key, count in counts.items() if count)]
    values = {
        "-N ": require_word(name, "job name"),
        "-l select=": ":".join(filter(None, resources)),
        "-l place=": "scatter" if nodes > 1 else "",
        "-l walltime=": site.time,
        "-l filesystems=": site.filesystems,
        "-A ": "" if site.account_is_group else site.account,
        "-W group_list=": site.group or (site.account if site.account_is_group else ""),
        "-q ": site.queue,
        "-j ": "oe",
    }
    own = (option + value for option, value in values.items() if value)
    return [*own, "-V", *site.directives]


def job_directives(site: Site, name: str, nodes: int, cpus: int | None, tasks: int) -> list[str]:
    """With no count of CPUs, the site's own default for a node applies."""
    if not cpus and not site.select and site.cpus_per_gpu and site.gpus_per_node:
        cpus = site.cpus_per_gpu * site.gpus_per_node
    return directives(site, name, nodes, cpus, tasks)


def _logs(job: str, name: str, site: Site) -> tuple[Path, ...]:
    """PBS writes NAME.oNUMBER, unless `-o` names another file or folder."""
    given = dict(re.findall(r"(?:^| )-([No]) +(\S+)", " ".join(site.directives)))
    place = Path(given.get("o", ".").rpartition(":")[2])
    if not place.is_dir():
        return (place,)
    return place / f"{given.get('N', name)}.o{job.partition('.')[0]}", place / f"{job}.OU"


def submit(script: str, options: Sequence[str] = ()) -> str:
    return hand_over(script, [PROGRAM, *options]).stdout.split()[-1]


def submit_and_wait(script: str, name: str, site: Site) -> JobOutcome:
    done = hand_over(script, [PROGRAM, "-W", "block=true"])
    job = done.stdout.split()[0]
    return JobOutcome(job, done.returncode, _logs(job, name, site))


def own_share(nodes: int | None) -> Share:
    if not (listing := os.environ.get("PBS_NODEFILE")):
        raise InputError("PBS_NODEFILE is not set.", remedy="Run this from the job's own script or shell.")
    return Share(first_nodes(list(dict.fromkeys(Path(listing).read_text().split())), nodes), os.environ)


def is_active(job: str) -> bool | None:
    done = process.capture(["qstat", job], timeout=PATIENCE)
    if done.returncode == 0:
        return True
    return False if re.search("Unknown Job Id|Job has finished", done.stderr) else None
