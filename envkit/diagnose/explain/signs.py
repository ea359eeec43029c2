"""How causes look in logs: the data in `data/signs/`, whose `contexts.toml` describes the notation."""

import functools
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from envkit.diagnose.causes import catalogue
from envkit.diagnose.explain.text import Block, blur, squeeze
from envkit.model.base import Model
from envkit.support import shipped

GAP = b".{0,240}?"

Span = tuple[int, int]


class Sign(Model):
    match: tuple[str, ...]
    causes: dict[str, int]
    given: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    secondary: bool = False
    general: bool = False


class Signs(Model):
    harmless: tuple[str, ...]
    terms: dict[str, str]
    contexts: dict[str, tuple[str, ...]]
    sign: tuple[Sign, ...]


@functools.cache
def signs() -> Signs:
    files = [tomllib.loads(path.read_text()) for path in sorted((shipped.DATA / "signs").glob("*.toml"))]
    merged = {key: value for file in files for key, value in file.items()}
    return Signs.model_validate(merged | {"sign": [sign for file in files for sign in file.get("sign", ())]})


@functools.cache
def all_signs() -> tuple[Sign, ...]:
    """Those of the data, and one for each cause that envkit's own job scripts may name."""
    own = (Sign(match=(f"envkit: error [{name}]",), causes={name: 100}) for name in catalogue())
    return (*signs().sign, *own)


@dataclass
class Phrase:
    source: bytes
    cues: list[bytes]
    """Its literal parts, blurred, longest first. A block that lacks one cannot match."""

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        return re.compile(self.source)

    def spans(self, block: Block) -> Iterator[Span]:
        if all(map(block.mentions, self.cues)):
            yield from (found.span() for found in self.pattern.finditer(block.squeezed))


def spans(phrases: Iterable[str], block: Block) -> Iterator[Span]:
    """Where in `block.squeezed` any of them stands."""
    return (span for text in phrases for span in phrase(text).spans(block))


@functools.cache
def phrase(text: str) -> Phrase:
    source, cues = b"", []
    for part in re.split(r"(`[^`]*`| \.\.\. )", text):
        if part == " ... ":
            source += GAP
        elif part.startswith("`"):
            expression = re.sub(r"<([A-Z_]+)>", lambda name: f"(?:{signs().terms[name[1]]})", part[1:-1])
            source += b"(?:%s)" % "".join(expression.split()).encode()
        elif literal := squeeze(part.encode()):
            source += re.escape(literal)
            cues.append(blur(literal))
    return Phrase(source, sorted(cues, key=len, reverse=True))
