"""Long steps report here. The library only logs; the command line may also watch `active`."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

log = logging.getLogger("envkit")

Unit = Literal["", "bytes", "files"]
"""What a step counts. With no unit, it is shown as a percentage."""


@dataclass(eq=False)
class Step:
    title: str
    total: float = 0
    unit: Unit = ""
    done: float = 0
    log: Path | None = None
    summary: str = ""
    """Logged with the elapsed time when the step ends well. Left empty, nothing is logged."""
    started: float = field(default_factory=time.monotonic)


active: list[Step] = []
on_end: list[Callable[[], None]] = []
"""Called as a step ends, before anything else can print."""


@contextlib.contextmanager
def step(title: str, total: float = 0, unit: Unit = "") -> Iterator[Step]:
    current = Step(title, total, unit)
    active.append(current)
    try:
        yield current
    finally:
        active.remove(current)
        for call in on_end:
            call()
    if current.summary:
        log.info("%s in %s", current.summary, duration(time.monotonic() - current.started))


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"
