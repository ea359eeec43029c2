"""Running work side by side, within what this machine and its cgroup allow."""

import collections
import contextvars
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from envkit.in_image.common import resources
from envkit.support import process

T = TypeVar("T")
R = TypeVar("R")

GRACE_SECONDS = 5
"""How long Ctrl-C waits for threads to tidy up. One that waits for a silent server cannot be woken."""


def usable_cores() -> int:
    """Also on systems that have no CPU affinity and no cgroups."""
    return resources.usable_cores() if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_out_of_threads(problem: BaseException) -> bool:
    """Whether Python or a Rust library met the limit on processes and threads."""
    return bool(re.search(r"can't start new thread|spawn.*thread|ThreadPoolBuildError", str(problem)))


def require_threads(count: int) -> None:
    """Raises as Python does if that many threads cannot run at once. Some libraries would hang instead."""
    release, started = threading.Event(), []
    try:
        for _ in range(count):
            thread = threading.Thread(target=release.wait, daemon=True)
            thread.start()
            started.append(thread)
    finally:
        release.set()
        for thread in started:
            thread.join()


def each(work: Callable[[T], R], items: Iterable[T], workers: int = 0) -> list[R]:
    """Results in the order of `items`. The first failure stops the other work, and is then raised."""
    waiting = collections.deque(enumerate(items))
    results: dict[int, R] = {}
    failures: list[BaseException] = []
    ends: list[threading.Event] = []

    def drain(end: threading.Event) -> None:
        try:
            while not process.stopping.is_set():
                try:
                    number, item = waiting.popleft()
                except IndexError:
                    return
                results[number] = work(item)
            raise KeyboardInterrupt
        except BaseException as failure:
            failures.append(failure)
            scope.stop()
        finally:
            end.set()

    with process.scope() as scope:
        try:
            for _ in range(min(workers or usable_cores(), len(waiting))):
                end = threading.Event()
                worker = threading.Thread(
                    target=contextvars.copy_context().run, args=(drain, end), daemon=True
                )
                try:
                    worker.start()
                except RuntimeError:
                    # The limit on threads is reached, so this thread joins in the work.
                    drain(end)
                    break
                ends.append(end)
            for end in ends:
                end.wait()
        except BaseException:
            scope.stop()
            deadline = time.monotonic() + GRACE_SECONDS
            for end in ends:
                end.wait(max(0, deadline - time.monotonic()))
            raise
    if failures:
        raise failures[0]
    return [results[number] for number in range(len(results))]
