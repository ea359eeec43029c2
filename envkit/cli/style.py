"""How text looks on a terminal. A pipe or a file gets the same words, with no colour and no wrapping."""

from __future__ import annotations

import os
import sys

# `envkit --help` imports this file, and `typing` and `re` would double its time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal, TextIO

    Style = Literal["bold", "dim", "red", "green", "yellow", "cyan"]

_CODES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33", "cyan": "36"}
_SEVERITIES: dict[str, Style] = {"error": "red", "warning": "yellow"}


def columns(stream: TextIO | None = None) -> int:
    """The width of the terminal, or 0 if `stream` is not one. The default is standard output."""
    stream = stream or sys.stdout
    if not (stream and stream.isatty()) or os.environ.get("TERM") == "dumb":
        return 0
    return os.get_terminal_size(stream.fileno()).columns or 80


def paint(text: str, style: Style, stream: TextIO | None = None) -> str:
    is_plain = os.environ.get("NO_COLOR") or not columns(stream)
    return text if is_plain else f"\x1b[{_CODES[style]}m{text}\x1b[0m"


def wrap(text: str, width: int, first: str = "", rest: str = "") -> str:
    """Breaks lines between words, but never inside backticks, so that a command can be copied."""
    import re
    import textwrap

    joined = re.sub(r"`[^`\n]*`", lambda found: found[0].replace(" ", "\0"), text)
    wrapper = textwrap.TextWrapper(width, first, rest, break_long_words=False, break_on_hyphens=False)
    return (wrapper.fill(joined) or first.rstrip()).replace("\0", " ")


def labelled(label: str, style: Style, text: str, stream: TextIO | None = None) -> str:
    first, newline, rest = f"{label}: {text}".partition("\n")
    if width := columns(stream):
        indent = " " * (len(label) - len(label.lstrip()))
        # As the first line's indent, the label keeps the first word beside it, however long that is.
        first = wrap(first.removeprefix(f"{label}: "), width, f"{label}: ", indent + "  ")
    return first.replace(label, paint(label, style, stream), 1) + newline + fitted(rest, stream)


def fitted(text: str, stream: TextIO | None = None) -> str:
    """Indented lines are quoted from a log or a file, and stay as they are."""
    width = columns(stream)
    return "\n".join(wrap(it, width) if width and not it.startswith(" ") else it for it in text.split("\n"))


def problem(severity: str, cause: str, message: str, remedy: str = "", stream: TextIO | None = None) -> str:
    """The one form of every error, warning and finding."""
    label = f"{severity} [{cause}]" if cause else severity
    text = labelled(label, _SEVERITIES.get(severity, "bold"), message, stream)
    return f"{text}\n{labelled('  hint', 'cyan', remedy, stream)}" if remedy else text
