"""A log as blocks of bounded size, each squeezed so that its layout no longer matters.

Squeezed text is lower-case ASCII with no white space, quotes, colours, frames or line prefixes.
A message thus reads the same however it was wrapped, even in the middle of a word.
"""

import bisect
import functools
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

from envkit.in_image.common.redaction import redact

BLOCK = 1 << 19
OVERLAP = 1 << 12
"""A block repeats this much of the one before, so that no message is cut in two."""
EXCERPT = 300

_DROPPED = bytes([*range(33), *b"\"'`|\\", *range(127, 256)])
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_HEX_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
# Colours whose escape byte was lost or spelled out, as in pasted and JSON logs.
_PASTED_COLOUR = re.compile(rb"\[(?:\d\d?(?:;\d{1,3})*m|[mK](?![a-z]))")
_PREFIX = re.compile(
    rb"""(?:[\s\x80-\xff|>]*(?:
        \#\d+(?=\s) | \d+\.\d+(?=\s)                                    # BuildKit
      | \[(?!errno)[^\]\n]{1,60}\](?:<std\w+>)?:?                       # ranks, times, log levels
      | \([\w .=,:-]{1,60}pid=[^)\n]{1,40}\)                            # Ray and vLLM workers
      | [\w.-]{0,40}\d:(?=\s)                                           # srun and pdsh labels
      | \d{4}-\d\d-\d\d[t\ ][\d:.,+-]+z? | \d\d-\d\d\ [\d:.]+ | \d\d:\d\d:[\d.,]+
      | (?:e|error|warning|info|debug|stderr\ f|stdout\ f)(?=\s)        # pytest and loggers
      | [\w.+-]{1,60}(?:>|\ +\|)(?=\s)                                  # Nix and Compose
    )){1,8}""",
    re.VERBOSE,
)


def squeeze(text: bytes) -> bytes:
    return text.lower().replace(b"\\n", b"").translate(None, _DROPPED)


def blur(text: bytes) -> bytes:
    """Makes all digits alike, since a block's outline keeps one of the lines that differ only in numbers."""
    return text.translate(_ZEROS)


def _squeezed_lines(lines: list[bytes]) -> Iterator[bytes]:
    continues_prefixed = False
    for line in lines:
        prefix = _PREFIX.match(line.lower())
        # After a line with no prefix, what looks like one is more likely the rest of a wrapped message.
        yield squeeze(line[prefix.end() :] if prefix and continues_prefixed else line)
        continues_prefixed = prefix is not None


def _uncoloured(data: bytes) -> bytes:
    for spelled in (b"\\u001b", b"\\x1b", b"^["):
        data = data.replace(spelled, b"\x1b")
    return _PASTED_COLOUR.sub(b"", _ESCAPE.sub(b"", data))


@functools.cache
def _samples_of(cue: bytes) -> list[int]:
    """Wherever the cue stands, one of these is among its block's samples. A short cue has none."""
    return [int.from_bytes(cue[start : start + 8], sys.byteorder) for start in range(4) if len(cue) >= 11]


@dataclass
class Block:
    data: bytes
    first_line: int
    _mentioned: dict[bytes, bool] = field(default_factory=dict)

    def mentions(self, cue: bytes) -> bool:
        if cue not in self._mentioned:
            samples = _samples_of(cue)
            possible = not samples or not self._samples.isdisjoint(samples)
            self._mentioned[cue] = possible and cue in self._outline
        return self._mentioned[cue]

    @functools.cached_property
    def _outline(self) -> bytes:
        """Blurred and squeezed, with each kind of line only once where that saves much."""
        kinds = dict(zip(self.data.translate(_HEX_ZEROS).split(b"\n"), self.data.split(b"\n"), strict=True))
        if len(self.data) < BLOCK or 4 * len(kinds) > self.data.count(b"\n"):
            return blur(self.squeezed)
        return blur(b"".join(_squeezed_lines(_uncoloured(b"\n".join(kinds.values())).split(b"\n"))))

    @functools.cached_property
    def _samples(self) -> set[int]:
        """The eight bytes at every fourth place. One look-up here spares a search of the whole outline."""
        parts = (memoryview(self._outline)[start:] for start in (0, 4))
        return set().union(*(part[: len(part) // 8 * 8].cast("Q") for part in parts))

    @functools.cached_property
    def _lines(self) -> list[bytes]:
        return _uncoloured(self.data).split(b"\n")

    @functools.cached_property
    def _pieces(self) -> list[bytes]:
        return list(_squeezed_lines(self._lines))

    @functools.cached_property
    def squeezed(self) -> bytes:
        return b"".join(self._pieces)

    def lines_with(self, words: Iterable[bytes]) -> list[tuple[int, bytes]]:
        """The lines that hold any of the words, with their numbers in the log."""
        present = [word for word in words if self.mentions(blur(squeeze(word))) and word in self.data]
        if not present:
            return []
        pattern = re.compile(b"|".join(map(re.escape, present)))
        return [
            (number, line) for number, line in enumerate(self._lines, self.first_line) if pattern.search(line)
        ]

    def quote(self, start: int, end: int) -> dict[int, str]:
        """The lines that a span of `squeezed` came from, by their number in the log."""
        ends = list(itertools.accumulate(map(len, self._pieces)))
        first, last = bisect.bisect_right(ends, start), bisect.bisect_left(ends, end)
        return {
            self.first_line + index: excerpt(self._lines[index], ends[index] - start)
            for index in range(first, last + 1)
            if self._pieces[index]
        }


def excerpt(line: bytes, from_end: int = sys.maxsize) -> str:
    """The part of a long line around the point that has `from_end` squeezed bytes after it."""
    text = redact(line.decode(errors="replace"))
    if len(text) > EXCERPT:
        point = bisect.bisect(range(len(text)), -from_end, key=lambda at: -len(squeeze(text[at:].encode())))
        start = max(0, min(point - EXCERPT // 3, len(text) - EXCERPT))
        before, after = "..." if start else "", "..." if start + EXCERPT < len(text) else ""
        text = before + text[start : start + EXCERPT] + after
    return "".join(letter if letter.isprintable() else " " for letter in text).strip()


def blocks(stream: IO[bytes]) -> Iterator[Block]:
    carried, line = b"", 1
    while fresh := stream.read(BLOCK):
        # Without its NUL bytes, UTF-16 reads like any other log.
        data = carried + (fresh + stream.readline(OVERLAP)).replace(b"\0", b"")
        yield Block(data, line)
        carried = data[-OVERLAP:]
        line += data.count(b"\n") - carried.count(b"\n")
