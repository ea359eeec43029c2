"""Editing the `dependencies` list in the text of a definition, and no byte outside it.

Each way of appending has an exact inverse in `without`. A TOML library that keeps styles does not promise
that: it moves commas and spaces, and ends new lines with LF in a CRLF file.
"""

import re
import tomllib
from dataclasses import dataclass

from envkit.model.lock_file import toml_value

_KEY = re.compile(r"""(?im)^[ \t\ufeff]*(["']?)dependencies\1[ \t]*=[ \t]*\[""")
_TOKEN = re.compile(
    r'''#[^\r\n]*|"""(?:[^\\]|\\.)*?"{3,5}|"(?:[^"\\]|\\.)*"|'{3}.*?'{3,5}|'[^']*'|[,\]]''', re.DOTALL
)
_REST_OF_LINE = re.compile(r"[ \t]*(#[^\r\n]*)?(?=\r?\n)")
_INDENT = "    "


@dataclass
class _Item:
    start: int
    end: int
    comma: int | None = None

    @property
    def after(self) -> int:
        return self.end if self.comma is None else self.comma + 1


@dataclass(frozen=True)
class DependencyList:
    text: str
    """A valid definition, with its BOM and line ends as they were saved."""

    def requirements(self) -> list[str]:
        return [tomllib.loads(f"a = {self.text[item.start : item.end]}")["a"] for item in self._items()]

    def replacing(self, position: int, requirement: str) -> "DependencyList":
        item = self._items()[position]
        return self._spliced((item.start, item.end, _quoted(requirement)))

    def appending(self, requirement: str) -> "DependencyList":
        text, new = self.text, _quoted(requirement)
        newline = "\r\n" if "\r\n" in text else "\n"
        if (key := self._key()) is None:
            end = self._end_of_top_level()
            return self._spliced((end, end, newline.join(["", "dependencies = [", f"{_INDENT}{new},", "]"])))
        if not (items := self._items()):
            if rest := _REST_OF_LINE.match(text, key.end()):
                return self._spliced((rest.end(), rest.end(), f"{newline}{_INDENT}{new}"))
            return self._spliced((key.end(), key.end(), new))
        last = items[-1]
        if line := self._own_line(last):
            added = text[line[0] : last.start] + new
            if last.comma is None:
                return self._spliced((last.end, last.end, ","), (line[1], line[1], added))
            return self._spliced((line[1], line[1], f"{added},"))
        return self._spliced((last.after, last.after, f", {new}" if last.comma is None else f" {new},"))

    def without(self, position: int) -> "DependencyList":
        """A comment on the requirement's own line goes with it."""
        text, items, key = self.text, self._items(), self._key()
        item, comma_before = items[position], items[position - 1].comma if position else None
        if line := self._own_line(item):
            if item.comma is None and comma_before is not None:
                return self._spliced((comma_before, comma_before + 1, ""), (*line, ""))
            closing = re.compile(r"\r?\n\](?=\r?\n|\Z)").match(text, line[1])
            if key and key.start() and key.end() == line[0] and closing and item.comma is not None:
                # This is the form in which `appending` makes a list where there was none.
                return self._spliced(
                    (len(text[: key.start()].removesuffix("\n").removesuffix("\r")), closing.end(), "")
                )
            return self._spliced((*line, ""))
        if comma_before is not None and not text[comma_before + 1 : item.start].strip(" \t"):
            return self._spliced((comma_before if item.comma is None else comma_before + 1, item.after, ""))
        spaces = len(text[item.after :]) - len(text[item.after :].lstrip(" \t"))
        return self._spliced((item.start, item.after + (0 if item.comma is None else spaces), ""))

    def _spliced(self, *edits: tuple[int, int, str]) -> "DependencyList":
        text = self.text
        for start, end, new in reversed(edits):
            text = text[:start] + new + text[end:]
        return DependencyList(text)

    def _own_line(self, item: _Item) -> tuple[int, int] | None:
        """From the line end before the item to the one after it, if nothing else of the list is between."""
        before = self.text[: item.start].rstrip(" \t")
        rest = _REST_OF_LINE.match(self.text, item.after)
        if not before.endswith("\n") or not rest:
            return None
        return len(before.removesuffix("\n").removesuffix("\r")), rest.end()

    def _key(self) -> re.Match[str] | None:
        return next((found for found in _KEY.finditer(self.text) if self._is_top_level(found.start())), None)

    def _items(self) -> list[_Item]:
        items: list[_Item] = []
        key = self._key()
        for token in _TOKEN.finditer(self.text, key.end()) if key else ():
            if token[0] == "]":
                break
            if token[0] == ",":
                items[-1].comma = token.start()
            elif not token[0].startswith("#"):
                items.append(_Item(*token.span()))
        return items

    def _is_top_level(self, offset: int) -> bool:
        """Whether a key written there would belong to no table, and lie in no string or list."""
        try:
            return "envkit-probe" in tomllib.loads(self.text[:offset].lstrip("\ufeff") + "\nenvkit-probe = 1")
        except tomllib.TOMLDecodeError:
            return False

    def _end_of_top_level(self) -> int:
        """The end of the last line before the first table that is no comment and not blank."""
        headers = (found.start() for found in re.finditer(r"(?m)^[ \t]*\[", self.text))
        end = next((start for start in headers if self._is_top_level(start)), len(self.text))
        lines = re.finditer(r"(?m)^[ \t]*[^#\s][^\r\n]*", self.text[:end])
        return max((line.end() for line in lines), default=0)


def _quoted(requirement: str) -> str:
    return toml_value(requirement.replace('"', "'"))
