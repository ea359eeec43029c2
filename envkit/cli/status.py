"""The lines on standard error that say what is running."""

import sys
import threading
import time

from envkit.cli import style
from envkit.in_image.common.redaction import redact
from envkit.support import progress
from envkit.support.files import human_size

_ERASE_BELOW = "\x1b[J"
_MOST_STEPS = 6
_YOUNGEST = 0.3
"""In seconds. A step that ends sooner would only flicker."""


def figures(step: progress.Step, seconds: float) -> str:
    elapsed = progress.duration(seconds)
    if step.unit == "bytes":
        total = f" of {human_size(step.total)}" if step.total else ""
        return f"{human_size(step.done)}{total}, {human_size(step.done / seconds)}/s"
    if not step.total:
        return elapsed
    if step.unit:
        return f"{step.done:.0f} of {step.total:.0f} {step.unit}, {elapsed}"
    return f"{step.done / step.total:.0%}, {elapsed}"


def _lines(width: int) -> list[str]:
    """None is longer than `width`, since a line that wraps could not be erased."""
    now, lines = time.monotonic(), []
    steps = [step for step in list(progress.active) if now - step.started > _YOUNGEST]
    for step in steps[:_MOST_STEPS]:
        title, tail = redact(step.title), f" ({figures(step, now - step.started)})"
        room = max(width - len(tail), 3)
        lines.append(((title if len(title) <= room else f"{title[: room - 3]}...") + tail)[:width])
        log = f"  log: {step.log}" if step.log else ""
        lines += [log[start : start + width] for start in range(0, len(log), width)]
    if hidden := steps[_MOST_STEPS:]:
        lines.append(f"and {len(hidden)} more")
    return lines


class Status:
    """On a terminal the cursor rests at the top of the lines, so erasing them takes no other output along."""

    def __init__(self) -> None:
        self._lock, self._is_shown = threading.RLock(), False

    def show(self) -> None:
        width = style.columns(sys.stderr)
        with self._lock:
            lines = _lines(max(width - 1, 1) if width else sys.maxsize)
            if lines and width:
                text = style.paint("\n".join(lines), "cyan", sys.stderr)
                self._write(f"{text}\n\x1b[{len(lines)}A")
                self._is_shown = True
            else:
                self._write("".join(f"{line}\n" for line in lines))

    def print(self, text: str) -> None:
        self._write(f"{text}\n")

    def erase(self) -> None:
        self._write("")

    def erase_if_idle(self) -> None:
        if not progress.active:
            self.erase()

    def _write(self, text: str) -> None:
        with self._lock:
            if text := (_ERASE_BELOW if self._is_shown else "") + text:
                self._is_shown = False
                sys.stderr.write(text)
                sys.stderr.flush()
