"""Tells `prune`, on whichever node it runs, that a command is using the cache.

Each command leaves a marker whose name says when it began, and dates every entry that it uses. So what is in
use is what was used since the oldest marker. That needs no lock across nodes.
"""

import contextlib
import math
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from envkit.support.files import CLAIM, abandoned, claim, writer_id

FOLDER = "in-use"
_RENEWAL = 600
_MARGIN = 60
"""Seconds. Another node, whose clock is behind, may date an entry after this one has."""


class Usage:
    """One marker for all the blocks and threads that share a `Cache`."""

    def __init__(self) -> None:
        self._began = int(time.time())
        self._blocks, self._lock, self._marker = 0, threading.Lock(), contextlib.ExitStack()

    @contextlib.contextmanager
    def marked(self, root: Path) -> Iterator[None]:
        with self._lock:
            if not self._blocks:
                # A read-only or full cache takes no marker, and must still serve what it has.
                with contextlib.suppress(OSError):
                    self._marker.enter_context(_marker(root / FOLDER, self._began))
            self._blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                if not self._blocks:
                    self._marker.close()


@contextlib.contextmanager
def _marker(folder: Path, began: int) -> Iterator[None]:
    def renew() -> None:
        while not ended.wait(_RENEWAL):
            with contextlib.suppress(OSError):
                os.utime(marker)

    folder.mkdir(exist_ok=True)
    while True:
        marker, ended = folder / f"{began}-{uuid.uuid4().hex[:8]}.{writer_id()}{CLAIM}", threading.Event()
        with claim(marker) as mine:
            if mine:
                # Under a low `ulimit -u`, the marker is not renewed.
                with contextlib.suppress(RuntimeError):
                    threading.Thread(target=renew, daemon=True).start()
                try:
                    yield
                finally:
                    ended.set()
                return


def in_use_since(root: Path) -> float:
    """An entry that was used after this time may still be in use. Infinity if no command is running."""
    since = math.inf
    for marker in (root / FOLDER).glob(f"[0-9]*-*{CLAIM}"):
        with abandoned(marker) as gone, contextlib.suppress(OSError):
            if gone:
                marker.unlink()
            elif marker.exists():
                since = min(since, int(marker.name.partition("-")[0]) - _MARGIN)
    return since
