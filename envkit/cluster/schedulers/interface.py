"""What envkit asks of a scheduler, and how it calls the scheduler's programs."""

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envkit.model.config import Site
from envkit.support import process
from envkit.support.errors import EnvkitError, InputError

PATIENCE = 20
"""Seconds to wait for an answer that envkit can do without."""
REFUSED = (
    "Check the account, queue, time and GPUs in the options, and in the site's table of envkit's config."
)


class JobError(EnvkitError):
    """The scheduler is absent or refused a job, or the job failed."""

    default_cause = "job-failed"


def require(program: str) -> str:
    if not shutil.which(program):
        raise JobError(f"{program} is not on PATH.", remedy="Run this on a login node of the cluster.")
    return program


def ask(program: str, *words: str) -> str:
    done = process.capture([require(program), *words])
    if done.returncode:
        raise JobError(f"{program} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def hand_over(
    script: str, argv: Sequence[str], env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Gives a script to the program that submits it. That prints the job's id, unless it refuses."""
    done = process.capture([require(argv[0]), *argv[1:]], stdin=script, env=env)
    if not done.stdout.strip():
        raise JobError(
            f"{argv[0]} refused the job: {done.stderr.strip()}", remedy=REFUSED, cause="job-refused"
        )
    return done


def require_word(text: str, what: str) -> str:
    """Directives have no quoting that both schedulers share."""
    if not re.fullmatch(r"\w[\w.,:@+/-]*", text):
        raise InputError(f"The {what} {text!r} may hold only letters, digits and . , : @ + / _ -")
    return text


@dataclass(frozen=True)
class JobOutcome:
    job: str
    status: int
    logs: tuple[Path, ...]
    """Where the job's errors and output went."""
    cause: str = ""
    """If the scheduler itself ended the job: why."""


@dataclass(frozen=True)
class Share:
    """The nodes of an allocation that a step may use."""

    nodes: tuple[str, ...]
    variables: Mapping[str, str]
    """The environment from which to start it."""
    gpus: tuple[int, ...] = ()
    """On each node. Empty if the scheduler counts none."""
    gpus_by_step: bool = False
    """Whether a step must say how many it wants, as after `--gpus` or `--gpus-per-task`."""
    options: tuple[str, ...] = ()

    def gpus_of(self, nodes: Sequence[str]) -> int:
        """The count that a step on those nodes must state, or 0."""
        return sum(self.gpus[self.nodes.index(node)] for node in nodes) if self.gpus_by_step else 0


def first_nodes(nodes: Sequence[str], count: int | None) -> tuple[str, ...]:
    if count and count > len(nodes):
        raise InputError(f"--nodes is {count}, and this allocation has {len(nodes)}.", remedy="Leave it out.")
    return tuple(nodes[:count])


class Scheduler(Protocol):
    """A module with these names. Its job template is `templates/jobs/NAME.sh.j2`."""

    PROGRAM: str
    """The one that submits jobs."""
    JOB_VARIABLE: str
    """Holds the job's id, inside an allocation."""

    def job_directives(self, site: Site, name: str, nodes: int, cpus: int | None, tasks: int) -> list[str]:
        """`cpus` and `tasks` are for each node. With no `cpus`, it asks for those that go with the GPUs."""

    def submit(self, script: str, options: Sequence[str] = ()) -> str:
        """Returns the job's id."""

    def submit_and_wait(self, script: str, name: str, site: Site) -> JobOutcome: ...

    def own_share(self, nodes: int | None) -> Share:
        """The first `nodes` nodes, or all, of the allocation that this process is in."""

    def is_active(self, job: str) -> bool | None:
        """Whether it is queued or running. None if the scheduler does not say."""
