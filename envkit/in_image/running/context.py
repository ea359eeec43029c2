"""What a script tells its container, and what a task's steps share."""

import atexit
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from .network import NetworkPlan


class Start(TypedDict):
    """The content of task.json for any container that a script starts."""

    image_id: str
    image_env: dict[str, str]
    env: dict[str, str]
    """The user's and the site's."""
    passed: list[str]
    """The variables that `--env NAME` takes from the host."""


class Task(Start):
    """The content of task.json in a job."""

    scheduler: str
    start_in: str
    """Empty for the folder in which the container starts."""
    launcher: str
    rank_per_gpu: bool
    tasks_per_node: int
    gpus_per_node: int | None
    reverse_gpus: bool
    has_mpi: bool
    network: NetworkPlan
    settings: dict[str, Any]
    """From the hooks in `cluster.hooks`."""


@dataclass
class Running:
    """One task of a job. The steps before the command may change `env` and `command`."""

    task: Task
    command: list[str]
    env: dict[str, str]
    rank: int
    local_rank: int
    node_rank: int
    nodes: list[str]
    shared: Path | None
    """A private folder that all nodes see, and that is removed after the job."""
    ended: bool = False
    """Whether the scheduler has sent SIGTERM."""
    status: int | None = None
    """The command's, once it has ended."""
    when_starting: list[Callable[[], object]] = field(default_factory=list)
    """Called just before the command starts, when `env` is final."""
    when_ended: list[Callable[[], object]] = field(default_factory=list)
    """Called at SIGTERM."""
    passes_on: bool = False
    """Whether a signal may reach this process alone, and so must be sent to the command."""
    _process: "subprocess.Popen[bytes] | None" = None

    def run(self, command: Sequence[str]) -> int:
        """Returns the exit status, as a shell gives it."""
        for call in self.when_starting:
            call()
        try:
            # Inherited descriptors stay open: srun passes its PMI socket as one.
            self._process = subprocess.Popen(command, env=self.env, close_fds=False)
        except OSError as error:
            return cannot_start(command[0], error)
        status = self._process.wait()
        return 128 - status if status < 0 else status

    def outlast_signals(self) -> None:
        """The scheduler signals every process of a task, and the runtime repeats the signal to this one.

        So nothing is passed on from here, and the command gets each signal once.
        """

        def note(number: int, _frame: object) -> None:
            if self.passes_on and self._process:
                self._process.send_signal(number)
            if number == signal.SIGTERM and not self.ended:
                self.ended = True
                for call in self.when_ended:
                    call()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, note)
                # As Python ends it drops its handlers, and a late repeat would then replace the exit status.
                atexit.register(signal.signal, number, signal.SIG_IGN)


def cannot_start(program: str, error: OSError) -> int:
    """Says why, and returns the status that a shell would."""
    print(f"envkit: {program}: {error.strerror}", file=sys.stderr)
    return 127 if isinstance(error, FileNotFoundError) else 126
