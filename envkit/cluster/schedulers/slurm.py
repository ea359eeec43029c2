"""Slurm, through its own commands."""

import contextlib
import logging
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envkit.cluster.schedulers.interface import (
    PATIENCE,
    REFUSED,
    JobError,
    JobOutcome,
    Share,
    ask,
    first_nodes,
    hand_over,
    require,
    require_word,
)
from envkit.cluster.schedulers.slurm_cpus import gpus_in, names_cpus, share_of_cpus
from envkit.in_image.common.slurm import SIZES_TASKS, of_this_job
from envkit.model.config import Site
from envkit.support import process, progress
from envkit.support.errors import InputError
from envkit.support.wording import some

log = logging.getLogger(__name__)

_ENDED = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
_SILENT_POLLS = 30
_CAUSES = {"TIMEOUT": "job-time-limit", "OUT_OF_MEMORY": "host-memory-killed-by-scheduler"}

PROGRAM = "sbatch"
JOB_VARIABLE = "SLURM_JOB_ID"


@dataclass(frozen=True)
class JobState:
    """Of a job, or of one task of an array."""

    state: str
    reason: str
    status: int
    """As a shell gives it, and never 0 unless the job completed."""
    logs: tuple[Path, ...]
    index: int

    @property
    def has_ended(self) -> bool:
        return bool(_ENDED.fullmatch(self.state))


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
    """Left to itself, Slurm gives each task one CPU, and even a whole node only the default memory."""
    if cpus or names_cpus(site) or (cpus := share_of_cpus(site, nodes, tasks)):
        lines = directives(site, name, nodes, cpus, tasks)
    else:
        lines = [*directives(site, name, nodes, None, tasks), "--exclusive"]
    words = " ".join(lines).split()
    names_memory = any(re.match(r"--mem(=|$|-per-)", word) for word in words)
    return (
        [*lines, "--mem=0"] if "--exclusive" in words and not (names_memory or site.default_memory) else lines
    )


def submit(script: str, options: Sequence[str] = ()) -> str:
    done = hand_over(script, [PROGRAM, "--parsable", *options], _without_this_job())
    return done.stdout.split()[-1].partition(";")[0]


def _without_this_job() -> dict[str, str]:
    dropped = of_this_job(os.environ) if JOB_VARIABLE in os.environ else []
    return {name: value for name, value in os.environ.items() if name not in dropped}


def submit_and_wait(script: str, name: str, site: Site) -> JobOutcome:
    job = submit(script)
    log.info("Submitted job %s.", job)
    with cancelled_on_error([job]):
        states = wait([job])[job]
    failed = [state for state in states if state.status]
    if len(states) > 1 and (indexes := some([str(state.index) for state in failed if state.index >= 0])):
        log.warning("%d of the array's %d tasks failed: %s.", len(failed), len(states), indexes)
    first = (failed or states)[0]
    return JobOutcome(job, first.status, first.logs, _CAUSES.get(first.state, ""))


def wait(jobs: Sequence[str]) -> dict[str, list[JobState]]:
    """How each job ended, or each task of an array. It asks less and less often, to spare the controller."""
    # Slurm forgets an array's tasks some minutes after each has ended.
    seen: dict[str, dict[str, JobState]] = {job: {} for job in jobs}
    said: dict[str, str] = {}
    pending, pause = list(jobs), 0.3
    with progress.step(f"Waiting for job {', '.join(jobs)}"):
        while pending:
            time.sleep(pause)
            for job in list(pending):
                # A job that is requeued may look ended for a moment, so it must do so twice.
                if _all_ended(states := _states(job)):
                    time.sleep(0.5)
                    seen[job] |= states
                    states = _states(job, may_be_gone=True)
                seen[job] |= states
                if _all_ended(states):
                    pending.remove(job)
                elif (text := _describe(states)) not in ("", said.get(job)):
                    log.info("Job %s is %s", job, text)
                    said[job] = text
            pause = min(pause * 1.1, 15)
    return {job: sorted(states.values(), key=lambda it: it.index) for job, states in seen.items()}


def _all_ended(states: dict[str, JobState]) -> bool:
    return all(state.has_ended for state in states.values())


def _describe(states: dict[str, JobState]) -> str:
    if running := [state for state in states.values() if state.state == "RUNNING"]:
        logs = sorted({str(path) for state in running for path in state.logs})
        return (
            f"running. Its log is {logs[0]}" if len(states) == 1 else f"running. Its logs are like {logs[0]}"
        )
    waiting = next((state for state in states.values() if state.state == "PENDING"), None)
    return f"pending: {waiting.reason}" if waiting and waiting.reason != "None" else ""


def _states(job: str, may_be_gone: bool = False) -> dict[str, JobState]:
    """By the id of each task. It rides out a restart of the controller."""
    for _ in range(_SILENT_POLLS):
        done = process.capture(["scontrol", "show", "job", job])
        if records := re.findall(r"^JobId=(\d+)(.*?)(?=^JobId=|\Z)", done.stdout, re.MULTILINE | re.DOTALL):
            return {number: _read_state(record) for number, record in records}
        if "Invalid job id" in done.stderr:
            if may_be_gone:
                return {}
            break
        time.sleep(10)
    raise JobError(f"Lost sight of job {job}: {done.stderr.strip()}", remedy=f"See `sacct -j {job}`.")


def _read_state(record: str) -> JobState:
    def field(name: str) -> str:
        found = re.search(rf"\s{name}=(\S*)", record)
        return found[1] if found else ""

    state, index = field("JobState"), field("ArrayTaskId")
    status, signal = map(int, (field("ExitCode") or "0:0").split(":"))
    logs = dict.fromkeys(re.findall(r"^ *Std(?:Err|Out)=(.+)", record, re.MULTILINE))
    return JobState(
        state,
        field("Reason"),
        status or (128 + signal if signal else int(state != "COMPLETED")),
        tuple(map(Path, logs)),
        int(index) if index.isdigit() else -1,
    )


def is_active(job: str) -> bool | None:
    done = process.capture(["squeue", "--noheader", "--format=%i", f"--jobs={job}"], timeout=PATIENCE)
    if done.returncode == 0:
        return bool(done.stdout.strip())
    return False if "Invalid job id" in done.stderr else None


def own_share(nodes: int | None) -> Share:
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        raise InputError(
            "`envkit launch` starts the tasks itself, and srun has started it several times.",
            remedy="Drop `srun` from the command.",
        )
    return share_of(os.environ, nodes)


def share_of(variables: Mapping[str, str], count: int | None = None) -> Share:
    """`variables` are those of a process in the allocation."""

    def names(nodes: str) -> list[str]:
        return ask("scontrol", "show", "hostnames", nodes).split()

    nodes = first_nodes(names(variables["SLURM_JOB_NODELIST"]), count)
    shown = ask("scontrol", "--details", "show", "job", variables[JOB_VARIABLE])
    # An array's own id also shows all its tasks.
    own = re.search(rf"^JobId={variables[JOB_VARIABLE]} .*?(?=^JobId=|\Z)", shown, re.MULTILINE | re.DOTALL)
    shown = own[0] if own else ""
    gpus = {
        node: gpus_in(resources)
        for group, resources in re.findall(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(.*)", shown, re.MULTILINE)
        for node in names(group)
    }
    counts = tuple(gpus.get(node, 0) for node in nodes)
    return Share(
        nodes,
        {name: value for name, value in variables.items() if not SIZES_TASKS.fullmatch(name)},
        counts if any(counts) else (),
        any(counts) and bool(re.search(r"TresPer(Job|Task)=\S*gpu", shown)),
        # The step of an interactive shell holds resources, and the new one would wait for them.
        ("--overlap",) if "SLURM_STEP_ID" in variables else (),
    )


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
