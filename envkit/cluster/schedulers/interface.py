"""What envkit asks of a scheduler, and how it calls the scheduler's programs."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envkit.model.config import Site
from envkit.support import process
from envkit.support.errors import EnvkitError, InputError

REFUSED = "Check the account, queue, time and GPUs in the options and in the site profile of envkit's config."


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


def hand_over(script: str, argv: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Gives a script to the program that submits it. That prints the job's id, unless it refuses."""
    done = process.capture([require(argv[0]), *argv[1:]], stdin=script)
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
    logs: tuple[Path, ...]
    """Where the job's errors and output went."""
    cause: str = ""
    """If the scheduler itself ended the job: why."""


class Scheduler(Protocol):
    """A module with these names. Its job template is `templates/jobs/NAME.sh.j2`."""

    PROGRAM: str
    """The one that submits jobs."""

    def job_directives(self, site: Site, name: str, nodes: int, cpus: int | None, tasks: int) -> list[str]:
        """`cpus` and `tasks` are for each node. With no `cpus`, it asks for those that go with the GPUs."""

    def submit(self, script: str, options: Sequence[str] = ()) -> str:
        """Returns the job's id."""

    def submit_and_wait(self, script: str) -> tuple[str, int]:
        """The job's id and exit status."""

    def outcome(self, job: str, name: str, site: Site) -> JobOutcome:
        """Of a job that has just ended, and was submitted from the working folder."""
