"""The table of schedulers. A new one is a module that fits `Scheduler`, a job template and a line here."""

import contextlib
import subprocess

from envkit.cluster.schedulers import pbs, slurm
from envkit.cluster.schedulers.interface import Scheduler
from envkit.support.errors import EnvkitError

SCHEDULERS: dict[str, Scheduler] = {"slurm": slurm, "pbs": pbs}


def job_is_active(scheduler: str, job: str) -> bool | None:
    """Whether it is queued or running. None if the scheduler cannot be asked."""
    with contextlib.suppress(KeyError, OSError, EnvkitError, subprocess.TimeoutExpired):
        return SCHEDULERS[scheduler].is_active(job)
    return None
