"""Running work side by side, within what this machine and its cgroup allow."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from envkit import process
from envkit.inside.resources import usable_cores

T = TypeVar("T")
R = TypeVar("R")


def each(work: Callable[[T], R], items: Iterable[T], workers: int = 0) -> list[R]:
    """Results in the order of `items`. After a failure, work that has not begun is dropped."""
    with ThreadPoolExecutor(workers or usable_cores()) as pool:
        futures = [pool.submit(work, item) for item in items]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except KeyboardInterrupt:
            process.stop_all()
            raise
        finally:
            for future in futures:
                future.cancel()
    return [future.result() for future in futures]
