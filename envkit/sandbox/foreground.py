"""Standing between a user and a command: its streams, signals and exit status pass through."""

import collections
import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO

from envkit.support import process

PASSED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

# Asked for a signal's number, it says whether it got that signal. It waits a moment, because a scheduler
# that signals a job's processes one by one may reach envkit first.
_WITNESS = """
import _signal, posix
while asked := posix.read(0, 1):
    posix.write(1, b"y" if _signal.sigtimedwait([asked[0]], 0.1) else b"n")
"""


def passed_signals() -> list[signal.Signals]:
    """One that the caller ignores, as under nohup, stays ignored."""
    return [number for number in PASSED if signal.getsignal(number) != signal.SIG_IGN]


def interactive() -> bool:
    """Whether the streams are a terminal that this process has the use of."""
    with contextlib.suppress(OSError):
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    return False


@contextlib.contextmanager
def blocked(numbers: Iterable[int]) -> Iterator[None]:
    """A process that starts inside the block has these signals blocked too."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handle: Callable[[int], object]) -> Iterator[None]:
    """Calls `handle` for one signal at a time. Only the main thread can have handlers."""
    waiting: collections.deque[int] = collections.deque()

    def receive(number: int, _frame: object) -> None:
        waiting.append(number)
        if len(waiting) == 1:
            while waiting:
                with contextlib.suppress(ProcessLookupError):
                    handle(waiting[0])
                waiting.popleft()

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, receive) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def forwarding(send: Callable[[int], object]) -> Iterator[None]:
    """For a command in envkit's process group. It is sent only the signals that envkit alone got.

    Ctrl-C and schedulers signal the whole group, and a repeat would run a checkpoint handler twice.
    To tell the two apart, an idle witness waits in the same group with these signals blocked.
    """
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with blocked(PASSED):
        witness = process.start([sys.executable, "-S", "-c", _WITNESS], bufsize=0, **streams)

    def forward(number: int) -> None:
        assert witness.stdin and witness.stdout
        with contextlib.suppress(BrokenPipeError):
            witness.stdin.write(bytes([number]))
        if witness.stdout.read(1) != b"y":
            send(number)

    with witness, _handling(passed_signals(), forward):
        yield


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def wait_for(child: "subprocess.Popen[bytes]") -> int:
    """Returns its status. It wakes now and then, since Python runs handlers only while the main thread runs.

    A plain wait would sleep through a signal that came just before it, or that another thread took.
    """
    # Linux before 5.3 has no such descriptor, and gets the plain wait.
    with contextlib.suppress(OSError, AttributeError), open(os.pidfd_open(child.pid), "rb", 0) as ended:
        watch = select.poll()
        watch.register(ended, select.POLLIN)
        while not watch.poll(500):
            pass
    return shell_status(child.wait())


def run_client(
    argv: process.Argv,
    env: Mapping[str, str] | None,
    output: IO[bytes] | None,
    send: Callable[[int], object] | None = None,
) -> int:
    """Runs an engine's program in envkit's process group. Signals go to it, or to `send`."""
    if output:
        return process.call(argv, env=env, output=output)
    # Inherited descriptors stay open: srun passes its PMI socket as one.
    with process.started(argv, env=env, close_fds=False) as child, forwarding(send or child.send_signal):
        return wait_for(child)


def run_attached(
    argv: process.Argv,
    output: IO[bytes] | None,
    send: Callable[[int], object],
    env: Mapping[str, str] | None = None,
) -> int:
    """Runs the client of Podman or Docker, whose container is not in envkit's process group.

    The client would pass on some signals, and end on others. So it gets a session of its own, and `send`
    passes on all. Only a client that shares a terminal with the user's shell stays under its job control.
    """
    if output or (os.isatty(0) and not interactive()):
        return run_client(argv, env, output, send)
    with (
        process.started(argv, env=env, close_fds=False, start_new_session=True) as child,
        _handling(passed_signals(), send),
        _handling([signal.SIGWINCH], child.send_signal),
    ):
        return wait_for(child)
