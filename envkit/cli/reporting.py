"""Results go to standard output; progress and warnings to standard error. This needs no Typer."""

import contextlib
import json
import logging
import os
import sys
import threading
from collections.abc import Iterator

from envkit.cli import style
from envkit.cli.status import Status
from envkit.in_image.common.redaction import redact
from envkit.support import progress


def emit(result: object) -> None:
    print(json.dumps(result, indent=2, default=str))


class _Lines(logging.Handler):
    def __init__(self, status: Status) -> None:
        super().__init__()
        self._status = status

    def emit(self, record: logging.LogRecord) -> None:
        text = redact(record.getMessage())
        if record.levelno >= logging.WARNING:
            text = style.problem("warning", "", text, stream=sys.stderr)
        else:
            text = style.paint(style.fitted(text, sys.stderr), "dim", sys.stderr)
        self._status.print(text)


def _watch(status: Status, finished: threading.Event) -> None:
    """A terminal gets live lines. A log gets them once a minute, so that a long compile shows life."""
    while not finished.wait(0.2 if style.columns(sys.stderr) else 60):
        if progress.log.isEnabledFor(logging.INFO):
            status.show()


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    if sys.stderr is None:  # It was closed, with `2>&-`.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    status, finished = Status(), threading.Event()
    handler = _Lines(status)
    progress.log.setLevel(logging.DEBUG if os.environ.get("ENVKIT_DEBUG") else logging.INFO)
    progress.log.addHandler(handler)
    progress.on_end.append(status.erase_if_idle)
    watcher = threading.Thread(target=_watch, args=(status, finished), daemon=True)
    # Under a low `ulimit -u`, the command runs with no live lines.
    with contextlib.suppress(RuntimeError):
        watcher.start()
    try:
        yield
    finally:
        finished.set()
        if watcher.is_alive():
            watcher.join()
        status.erase()
        progress.on_end.remove(status.erase_if_idle)
        progress.log.removeHandler(handler)
