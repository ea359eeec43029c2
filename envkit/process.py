"""The one place that starts processes, always from argument lists."""

import contextlib
import logging
import re
import shlex
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from envkit.errors import BuildError

log = logging.getLogger(__name__)

Argv = Sequence[str | Path]

_running: set[subprocess.Popen[Any]] = set()
stopping = threading.Event()
"""Set once the user interrupts, so that worker threads give up too."""


def redact(text: str) -> str:
    """Removes the user and password from every URL in `text`."""
    return re.sub(r"(?<=://)[^/\s]+@", "", text)


@contextlib.contextmanager
def started(argv: Argv, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """A running process, which does not outlive the block. `options` are those of `subprocess.Popen`."""
    words = [str(word) for word in argv]
    if stopping.is_set():
        raise KeyboardInterrupt
    log.debug("$ %s", redact(shlex.join(words)))
    try:
        child = subprocess.Popen(words, **options)
    except OSError as error:
        raise BuildError(f"Cannot start {words[0]}: {error.strerror}.") from None
    _running.add(child)
    try:
        with child:
            try:
                yield child
            except BaseException:
                child.kill()
                raise
    finally:
        _running.discard(child)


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


def stop_all() -> None:
    stopping.set()
    for child in list(_running):
        child.kill()
