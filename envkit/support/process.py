"""The one place that starts processes, always from argument lists."""

import contextlib
import contextvars
import errno
import logging
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from envkit.in_image.common.redaction import redact
from envkit.support.errors import BuildError

log = logging.getLogger(__name__)

Argv = Sequence[str | Path]

PROCESS_LIMIT_REMEDY = (
    "This user has too many processes. End some, or raise the limit that `ulimit -u` shows."
)

_WATCHDOG = ("/bin/sh", "-c", 'read line; "$@"', "watchdog")
"""Its input closes when envkit dies, however that happens. It then runs its arguments."""


class Scope:
    """Work that is given up together, with the processes and scopes that it has started."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._actions: list[Callable[[], object]] = []

    def stop(self) -> None:
        self.stopped.set()
        for action in list(self._actions):
            action()

    @contextlib.contextmanager
    def on_stop(self, action: Callable[[], object]) -> Iterator[None]:
        self._actions.append(action)
        try:
            if self.stopped.is_set():
                action()
            yield
        finally:
            self._actions.remove(action)


_everything = Scope()
_current = contextvars.ContextVar("scope", default=_everything)


class _Stopping:
    def is_set(self) -> bool:
        return _current.get().stopped.is_set()

    def wait(self, seconds: float) -> bool:
        return _current.get().stopped.wait(seconds)


stopping = _Stopping()
"""Set once the user interrupts, or work beside this thread's fails. Give up by raising KeyboardInterrupt."""


@contextlib.contextmanager
def scope() -> Iterator[Scope]:
    """A scope inside the present one. Threads join it by running in a copy of this context."""
    inner = Scope()
    with _current.get().on_stop(inner.stop):
        token = _current.set(inner)
        try:
            yield inner
        finally:
            _current.reset(token)


def start(argv: Argv, **options: Any) -> subprocess.Popen[Any]:
    """A process that the caller must end. `options` are those of `subprocess.Popen`."""
    try:
        return subprocess.Popen([str(word) for word in argv], **options)
    except OSError as error:
        message = f"Cannot start {argv[0]}: {error.strerror}."
        if error.errno == errno.EAGAIN:
            raise BuildError(message, remedy=PROCESS_LIMIT_REMEDY, cause="system-error") from None
        raise BuildError(message) from None


@contextlib.contextmanager
def on_death(argv: Argv) -> Iterator[int]:
    """Runs `argv` if envkit is killed during the block. Yields the new process group that waits for that."""
    quiet = subprocess.DEVNULL
    with start(
        [*_WATCHDOG, *argv], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    ) as watchdog:
        try:
            yield watchdog.pid
        finally:
            watchdog.kill()


def _kill_group(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


@contextlib.contextmanager
def started(argv: Argv, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """A running process, which does not outlive the block. `options` are those of `subprocess.Popen`.

    One that is given a `stdin` has no use for the terminal. It gets a process group of its own, so that it
    and all that it starts can be killed together.
    """
    words = [str(word) for word in argv]
    if stopping.is_set():
        raise KeyboardInterrupt
    log.debug("$ %s", redact(shlex.join(words)))
    grouped = options.get("stdin") is not None and not options.get("start_new_session")
    with on_death(["kill", "-s", "KILL", "0"]) if grouped else contextlib.nullcontext() as group:
        child = start(words, process_group=group, **options)

        def kill() -> None:
            if group:
                _kill_group(group)
            child.kill()

        with child, _current.get().on_stop(kill):
            try:
                yield child
            except BaseException:
                kill()
                raise


def capture(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs to the end and returns the status and both outputs. A failure is the caller's to judge."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with started(argv, env=env, cwd=cwd, encoding="utf-8", errors="replace", **pipes) as child:
        out, err = child.communicate(stdin, timeout)
    return subprocess.CompletedProcess(child.args, child.returncode, out, err)


def capture_detached(argv: Argv, cwd: Path, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    """For a program that might prompt. In `capture` it would wait unseen; with no terminal it fails."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(argv, env=env, cwd=cwd, errors="replace", start_new_session=True, **streams) as child:
        kill = ["kill", "-s", "KILL", "--", f"-{child.pid}"]
        with on_death(kill), _current.get().on_stop(lambda: _kill_group(child.pid)):
            try:
                out, err = child.communicate()
            except BaseException:
                _kill_group(child.pid)
                raise
    if stopping.is_set():
        raise KeyboardInterrupt
    return subprocess.CompletedProcess(child.args, child.returncode, out, err)


def call(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    output: IO[bytes] | None = None,
) -> int:
    """Runs on the user's terminal, or with all output going to `output`. Returns a shell's exit status."""
    stdin = subprocess.DEVNULL if output else None
    with started(argv, env=env, cwd=cwd, stdin=stdin, stdout=output, stderr=output) as child:
        status = child.wait()
    return 128 - status if status < 0 else status


def clean_up(argv: Argv) -> None:
    """Runs a command quietly, even once `stopping` is set. A failure is ignored."""
    with contextlib.suppress(OSError):
        subprocess.run([str(word) for word in argv], stdin=subprocess.DEVNULL, capture_output=True)


def stop_all() -> None:
    _everything.stop()
