"""What a line of a parallel job says, and whose line it is. The patterns are in `data/ranks.toml`."""

import functools
import re
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

from envkit.diagnose.explain.text import Block
from envkit.support import shipped

MAX_LINE = 2000
"""Only this much of a line is searched."""
_ZEROS = str.maketrans("123456789", "0" * 9)


class Speaker(NamedTuple):
    rank: int | None = None
    task: int | None = None
    node: str | None = None
    local: int | None = None

    def with_groups(self, found: re.Match[str]) -> "Speaker":
        """Adds what is not known yet."""
        told = found.groupdict()

        def number(known: int | None, key: str) -> int | None:
            return int(told[key][:9]) if known is None and told.get(key) else known

        node = self.node or told.get("node")
        return Speaker(
            number(self.rank, "rank"), number(self.task, "task"), node, number(self.local, "local")
        )

    @property
    def identity(self) -> tuple[object, ...]:
        return (self.rank,) if self.rank is not None else (self.task, self.node, self.local)


@functools.cache
def _table() -> dict[str, list[str]]:
    return tomllib.loads((shipped.DATA / "ranks.toml").read_text(encoding="utf-8"))


@functools.cache
def _patterns(key: str) -> list[re.Pattern[str]]:
    return [re.compile(text, re.IGNORECASE) for text in _table()[key]]


@functools.lru_cache(maxsize=1 << 13)
def _fitting(key: str, shape: str) -> list[re.Pattern[str]]:
    return [pattern for pattern in _patterns(key) if pattern.search(shape)]


class Line:
    """Thousands of ranks repeat a line with other numbers, so the patterns try each shape only once."""

    def __init__(self, number: int, data: bytes) -> None:
        self.number, self.text = number, data[:MAX_LINE].decode(errors="replace").rstrip()
        numbers_count = _patterns("numbers-count")[0].search(self.text)
        self._shape = self.text if numbers_count else self.text.translate(_ZEROS)

    def find(self, key: str) -> re.Match[str] | None:
        for pattern in _fitting(key, self._shape):
            if found := pattern.search(self.text):
                return found
        return None

    @property
    def speaker(self) -> Speaker:
        speaker = Speaker()
        for pattern in _fitting("speakers", self._shape):
            speaker = speaker.with_groups(found) if (found := pattern.search(self.text)) else speaker
        return speaker


def lines_with(cues: str, block: Block, after: int) -> Iterator[Line]:
    """The lines past that number which hold one of the words in the list `cues`."""
    numbered = block.lines_with(cue.encode() for cue in _table()[cues])
    return (Line(number, data) for number, data in numbered if number > after)
