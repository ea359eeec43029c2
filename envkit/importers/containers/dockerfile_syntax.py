"""A Dockerfile as a list of instructions that know their lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from envkit.importers.containers.shell import Script
from envkit.support.errors import InputError

_KEYWORD = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL|STOPSIGNAL"
    "|USER|VOLUME|WORKDIR"
)
_HEREDOC = re.compile(r"""'[^']*'|"[^"]*"|\(\(.*?\)\)|(?<![^\s\d])<<-?\s*(["']?)([A-Za-z_][\w.-]*)\1""")
"""The first three forms are text in which `<<` starts none."""
_FLAG = re.compile(r"""\s*--([\w-]+)(?:=((?:"[^"]*"|\S)*))?(?=\s|$)""")


@dataclass
class Instruction:
    keyword: str
    line: int
    flags: list[tuple[str, str]]
    pieces: Script
    """What follows the keyword and the flags."""
    heredocs: list[Script] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.pieces).strip()

    def flag(self, name: str) -> list[str]:
        return [value for key, value in self.flags if key == name]

    def json_form(self) -> list[str] | None:
        """Docker takes anything that is not a JSON list of strings for shell text."""
        try:
            words = json.loads(self.text) if self.text.startswith("[") else None
        except (ValueError, RecursionError):
            return None
        return words if words is not None and all(isinstance(word, str) for word in words) else None


def instructions(text: str, path: Path) -> Iterator[Instruction]:
    directive = re.match(r"(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*`", text, re.IGNORECASE)
    escape = "`" if directive else "\\"
    lines = enumerate(text.split("\n"), 1)
    pieces: list[tuple[int, str]] = []
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        pieces.append((number, line.rstrip().removesuffix(escape)))
        if not line.rstrip().endswith(escape):
            yield _instruction(pieces, lines, path)
            pieces = []
    if pieces:
        yield _instruction(pieces, lines, path)


def _instruction(pieces: list[tuple[int, str]], lines: Iterator[tuple[int, str]], path: Path) -> Instruction:
    first, text = pieces[0][0], "".join(piece for _, piece in pieces)
    word = (text.split() or [""])[0]
    if not _KEYWORD.fullmatch(keyword := word.upper()):
        shown = word if re.fullmatch(r"[\w&|.-]{1,30}", word) else "that"
        raise InputError(
            f"{path}, line {first}: '{shown}' is no Dockerfile instruction.",
            remedy="If it continues the line before, end that line with a backslash.",
        )
    start, flags = text.index(word) + len(word), []
    while keyword in ("FROM", "RUN", "COPY", "ADD") and (flag := _FLAG.match(text, start)):
        flags.append((flag[1].lower(), (flag[2] or "").replace('"', "")))
        start = flag.end()
    rest = []
    for number, piece in pieces:
        rest.append((number, piece[start:]))
        start = max(0, start - len(piece))
    instruction = Instruction(keyword, first, flags, rest)
    if keyword in ("RUN", "COPY", "ADD"):
        instruction.heredocs = [
            _heredoc(found[2], lines, f"{path}, line {first}")
            for found in _HEREDOC.finditer(text)
            if found[2]
        ]
    return instruction


def _heredoc(end: str, lines: Iterator[tuple[int, str]], origin: str) -> Script:
    body: list[tuple[int, str]] = []
    for number, line in lines:
        if line.strip() == end:
            return body
        body.append((number, line + "\n"))
    raise InputError(f"{origin}: nothing ends the text that starts with <<{end}.")
