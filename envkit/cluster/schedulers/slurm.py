"""Slurm, through its own commands."""

import contextlib
import logging
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envkit.cluster.schedulers.interface import (
    REFUSED,
    JobError,
    JobOutcome,
    hand_over,
    require,
    require_word,
)
from envkit.cluster.schedulers.slurm_cpus import names_cpus, share_of_cpus
from envkit.model.config import Site
from envkit.support import process, progress

log = logging.getLogger(__name__)

_ENDED = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
_SILENT_POLLS = 30
_CAUSES = {"TIMEOUT": "job-time-limit", "OUT_OF_MEMORY": "host-memory-killed-by-scheduler"}


@dataclass(frozen=True)
class Ending:
    state: str
    status: int
    """As a shell gives it, and never 0 unless the job completed."""


PROGRAM = "sbatch"


def directives(site: Site, name: str, nodes: int, cpus: int | None = None, tasks: int = 1) -> list[str]:
    values = {
        "job-name": require_word(name, "job name"),
        "nodes": nodes,
        "ntasks-per-node": tasks,
        "cpus-per-task": cpus and max(cpus // tasks, 1),
        "gres": site.gpus_per_node and f"gpu:{site.gpus_per_node}",
        "account": site.account,
        "qos" if site.queue_is_qos else "partition": site.queue,
        "time": site.time,
    }
    return [*(f"--{option}={value}" for option, value in values.items() if value), *site.directives]


def job_directives(site: Site, name: str, nodes: int, cpus: int | None, tasks: int) -> list[str]:
    """Left to itself, Slurm gives each task one CPU."""
    if cpus or names_cpus(site) or (cpus := share_of_cpus(site, nodes, tasks)):
        return directives(site, name, nodes, cpus, tasks)
    return [*directives(site, name, nodes, None, tasks), "--exclusive"]


def outcome(job: str, name: str, site: Site) -> JobOutcome:
    shown = process.capture(["scontrol", "show", "job", job]).stdout
    logs = dict.fromkeys(re.findall(r"^ *Std(?:Err|Out)=(.+)", shown, re.MULTILINE))
    state = re.search(r"JobState=(\w+)", shown)
    return JobOutcome(tuple(map(Path, logs)), _CAUSES.get(state[1], "") if state else "")


def submit(script: str, options: Sequence[str] = ()) -> str:
    return hand_over(script, [PROGRAM, "--parsable", *options]).stdout.split()[-1].partition(";")[0]


def submit_and_wait(script: str) -> tuple[str, int]:
    job = submit(script)
    log.info("Submitted job %s.", job)
    with cancelled_on_error([job]):
        return job, wait([job])[job].status


def wait(jobs: Sequence[str]) -> dict[str, Ending]:
    """Asks less and less often, to spare the controller, and rides out its restart."""
    endings: dict[str, Ending] = {}
    pause, unanswered = 0.3, 0
    with progress.step(f"Waiting for job {', '.join(jobs)}", len(jobs)) as step:
        while pending := [job for job in jobs if job not in endings]:
            time.sleep(pause)
            for job in pending:
                done = process.capture(["scontrol", "--oneliner", "show", "job", job])
                if found := re.search(r" JobState=(\w+) .* ExitCode=(\d+):(\d+)", done.stdout):
                    state, status, signal, unanswered = found[1], int(found[2]), int(found[3]), 0
                    if _ENDED.fullmatch(state):
                        status = status or (128 + signal if signal else int(state != "COMPLETED"))
                        endings[job] = Ending(state, status)
                elif "Invalid job id" in done.stderr or (unanswered := unanswered + 1) > _SILENT_POLLS:
                    message = f"Lost sight of job {job}: {done.stderr.strip()}"
                    raise JobError(message, remedy=f"See `sacct -j {job}`.")
            pause, step.done = min(pause * 1.1, 15), len(endings)
    return endings


@contextlib.contextmanager
def cancelled_on_error(jobs: list[str]) -> Iterator[None]:
    """`jobs` may grow meanwhile."""
    try:
        yield
    except BaseException:
        if jobs:
            process.capture(["scancel", "--quiet", *jobs])
        raise


@contextlib.contextmanager
def allocation(directives: Sequence[str]) -> Iterator[dict[str, str]]:
    """Slurm's variables for the allocation that this process is in, or else for a new one."""
    if os.environ.get("SLURM_JOB_ID"):
        yield {name: value for name, value in os.environ.items() if name.startswith("SLURM_")}
        return
    # The nodes are held for as long as `cat` has its input, so they are released however envkit ends.
    hold = ["sh", "-c", "env | grep ^SLURM_; echo granted; exec cat"]
    argv = [require("salloc"), *(word for directive in directives for word in shlex.split(directive)), *hold]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with process.started(argv, text=True, start_new_session=True, **pipes) as holder:
        assert holder.stdout and holder.stderr
        try:
            variables = {}
            with progress.step("Waiting for nodes"):
                while (line := holder.stdout.readline()) not in ("", "granted\n"):
                    name, _, variables[name] = line.rstrip("\n").partition("=")
            if not line:
                said = holder.stderr.read().strip()
                raise JobError(f"salloc refused the job: {said}", remedy=REFUSED, cause="job-refused")
            yield variables
        finally:
            # Killed outright, salloc would leave its request in the queue.
            if not variables:
                holder.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                holder.communicate(timeout=30)
