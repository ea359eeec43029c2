"""Results go to standard output; progress and warnings to standard error. This needs no Typer."""

import contextlib
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator

from envkit.in_image.common.redaction import redact
from envkit.support import progress

_ERASE_LINE = "\r\x1b[K"


def emit(result: object) -> None:
    print(json.dumps(result, indent=2, default=str))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        start = _ERASE_LINE if sys.stderr.isatty() else ""
        sys.stderr.write(f"{start}{label}{redact(record.getMessage())}\n")


def _status() -> str:
    def describe(step: progress.Step) -> str:
        share = f" {step.done / step.total:.0%}" if step.total else ""
        return f"{step.title}{share} ({progress.duration(time.monotonic() - step.started)})"

    return redact(" | ".join(map(describe, list(progress.active))))


def _watch(finished: threading.Event) -> None:
    """A terminal gets one live line. A log gets a line a minute, so that a long compile shows life."""
    live, shown = sys.stderr.isatty(), ""
    while not finished.wait(0.2 if live else 60):
        status = _status()
        if live and (status or shown):
            sys.stderr.write(_ERASE_LINE + status[: (os.get_terminal_size(2).columns or 80) - 1])
            sys.stderr.flush()
        elif status:
            sys.stderr.write(status + "\n")
        shown = status
    if live and shown:
        sys.stderr.write(_ERASE_LINE)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    if sys.stderr is None:  # It was closed, with `2>&-`.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    logger, handler, finished = logging.getLogger("envkit"), _Lines(), threading.Event()
    logger.setLevel(logging.DEBUG if os.environ.get("ENVKIT_DEBUG") else logging.INFO)
    logger.addHandler(handler)
    watcher = threading.Thread(target=_watch, args=(finished,), daemon=True)
    # Under a low `ulimit -u`, the command runs with no progress line.
    with contextlib.suppress(RuntimeError):
        watcher.start()
    try:
        yield
    finally:
        finished.set()
        if watcher.is_alive():
            watcher.join()
        logger.removeHandler(handler)
