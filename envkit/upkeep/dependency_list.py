"""Editing one list of requirements in the text of a TOML file, and no byte outside it.

Each way of appending has an exact inverse in `without`. A TOML library that keeps styles does not promise
that: it moves commas and spaces, and ends new lines with LF in a CRLF file.
"""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from packaging.utils import canonicalize_name

from envkit.model.lock_file import toml_key, toml_value
from envkit.support.errors import InputError

_KEY = re.compile(r"""(?m)(?:^[ \t\ufeff]*)?(["']?)(?<![\w-])[\w-]+\1[ \t]*=[ \t]*\[""")
_PROBE = "envkit-probe"
_TOKEN = re.compile(
    r'''#[^\r\n]*|"""(?:[^\\]|\\.)*?"{3,5}|"(?:[^"\\]|\\.)*"|'{3}.*?'{3,5}|'[^']*'|[,\]{}]''', re.DOTALL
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
    keys: tuple[str, ...] = ("dependencies",)
    """The tables that lead to the list, and its own key."""

    def requirements(self) -> list[str]:
        return [tomllib.loads(f"a = {self.text[item.start : item.end]}")["a"] for item in self._items()]

    def replacing(self, position: int, requirement: str) -> "DependencyList":
        item = self._items()[position]
        return self._spliced((item.start, item.end, _quoted(requirement)))

    def appending(self, requirement: str) -> "DependencyList":
        text, new = self.text, _quoted(requirement)
        newline = "\r\n" if "\r\n" in text else "\n"
        if (key := self._key) is None:
            return self._with_list(new, newline)
        if not (items := self._items()):
            if self._parsed():
                return self._spliced((key.end(), key.end(), f"{new}, "))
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
        text, items, key = self.text, self._items(), self._key
        item, comma_before = items[position], items[position - 1].comma if position else None
        if line := self._own_line(item):
            if item.comma is None and comma_before is not None:
                return self._spliced((comma_before, comma_before + 1, ""), (*line, ""))
            closing = re.compile(r"\r?\n\](?=\r?\n|\Z)").match(text, line[1])
            is_alone = key and key.start() and key.end() == line[0] and closing and item.comma is not None
            if key and closing and is_alone and self.keys[-1] == "dependencies":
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
        return replace(self, text=text)

    def _own_line(self, item: _Item) -> tuple[int, int] | None:
        """From the line end before the item to the one after it, if nothing else of the list is between."""
        before = self.text[: item.start].rstrip(" \t")
        rest = _REST_OF_LINE.match(self.text, item.after)
        if not before.endswith("\n") or not rest:
            return None
        return len(before.removesuffix("\n").removesuffix("\r")), rest.end()

    @cached_property
    def _key(self) -> re.Match[str] | None:
        """Found by writing into each list in turn, so that the parser says which one it is."""
        for found in _KEY.finditer(self.text):
            probed = self._spliced((found.end(), found.end(), f'"{_PROBE}",'))
            if _PROBE in probed._parsed():
                return found
        return None

    def _parsed(self) -> list[Any]:
        """Empty if the text lacks the list, or is no TOML."""
        try:
            value: Any = tomllib.loads(self.text.lstrip("\ufeff"))
        except tomllib.TOMLDecodeError:
            return []
        for key in map(canonicalize_name, self.keys):
            entries = value.items() if isinstance(value, dict) else ()
            value = next((it for name, it in entries if canonicalize_name(name) == key), None)
        return value if isinstance(value, list) else []

    def _items(self) -> list[_Item]:
        """Without the inline tables, with which a group includes another."""
        items: list[_Item] = []
        is_in_table = follows_item = False
        for token in _TOKEN.finditer(self.text, self._key.end()) if self._key else ():
            if token[0] == "]":
                break
            if token[0] in "{}":
                is_in_table, follows_item = token[0] == "{", False
            elif token[0] == "," and follows_item:
                items[-1].comma = token.start()
            elif token[0] != "," and not token[0].startswith("#") and not is_in_table:
                items.append(_Item(*token.span()))
                follows_item = True
        return items

    def _with_list(self, new: str, newline: str) -> "DependencyList":
        for place, addition in self._new_lists(new, newline):
            if (made := self._spliced((place, place, addition)))._parsed():
                return made
        raise InputError(
            f"envkit cannot add {'.'.join(self.keys)} to this file.", remedy="Add the list by hand."
        )

    def _new_lists(self, new: str, newline: str) -> Iterator[tuple[int, str]]:
        """Where the list might go, best first: at the end of a table, in a new table, or in an inline one."""
        text, keys = self.text, list(map(toml_key, self.keys))
        lines = newline.join(["", f"{keys[-1]} = [", f"{_INDENT}{new},", "]"])
        for end in (*(found.start() for found in re.finditer(r"(?m)^[ \t]*\[", text)), len(text)):
            filled = re.finditer(r"(?m)^[ \t]*[^#\s][^\r\n]*", text[:end])
            yield max((line.end() for line in filled), default=0), lines
        yield len(text), f"{newline}[{'.'.join(keys[:-1])}]{lines}{newline}"
        for brace in re.finditer(r"\{", text):
            for start in range(len(keys)):
                for comma in ("", ","):
                    yield brace.end(), f" {'.'.join(keys[start:])} = [{new}]{comma}"


def _quoted(requirement: str) -> str:
    return toml_value(requirement.replace('"', "'"))
