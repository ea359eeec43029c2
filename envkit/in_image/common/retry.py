"""When to ask a server again. Downloads, the registry client and rendered recipes all go by this."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES: tuple[float, ...] = (0.5, 1, 2, 4)
LONGEST_PAUSE = 120
BUSY = (408, 425, 429, 500, 502, 503, 504)
"""The statuses that another attempt may not meet."""


def pause_after(failures: int, retry_after: str = "") -> float | None:
    """Seconds to wait after that many failures in a row, or None to give up."""
    if failures > len(PAUSES):
        return None
    asked = min(int(retry_after[:9]), LONGEST_PAUSE) if retry_after.isdecimal() else 0
    return max(asked, PAUSES[failures - 1])


def retrying(
    attempt: Callable[[], T],
    errors: tuple[type[Exception], ...],
    back_off: Callable[[int, Exception], object],
    reached: Callable[[], int] = int,
) -> T:
    """Calls `attempt` until it succeeds. After each failure, `back_off` waits or raises.

    An attempt that takes `reached` further than it has been starts the count of failures again.
    """
    failures, furthest = 0, reached()
    while True:
        try:
            return attempt()
        except errors as problem:
            failures, furthest = (1, reached()) if reached() > furthest else (failures + 1, furthest)
            back_off(failures, problem)
