"""envkit diff"""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from envkit.api.stack import Stack
from envkit.cli.table import print_table
from envkit.cli.terminal import EnvironmentOption, JsonFlag, emit
from envkit.plan.diff import Difference
from envkit.support.errors import InputError
from envkit.support.files import human_size

_MOST_LISTED = 20
_TITLES = {
    "python": "Python packages",
    "debian": "Debian packages",
    "conda": "conda packages",
    "toolchain": "Toolchain and build requirements",
}


class _Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def command(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A stack, a lock or a built image.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Another.")],
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Say how two stacks, locks or images differ, what will recompile and why, and what will download."""
    if markdown and as_json:
        raise InputError("--markdown and --json exclude each other.", remedy="Choose one.")
    show(_open(old, environment).diff(_open(new, environment)), as_json, markdown)


def _open(reference: str, environment: str | None) -> Stack:
    """A lock from `git show` may be a pipe, or a file of any name."""
    path = Path(reference)
    if path.exists() and not path.is_dir() and path.suffix.lower() != ".toml":
        return Stack.from_lock(path, environment=environment)
    return Stack.open(reference, environment=environment)


def show(difference: Difference, as_json: bool, markdown: bool = False) -> None:
    if as_json:
        names = sorted({step.name for step in difference.recompiles})
        emit({**dataclasses.asdict(difference), "recompile": names})
        return
    tables = [table for table in _tables(difference) if table.rows]
    for table in tables:
        if markdown:
            rows = (table.header, None, *table.rows)
            lines = (" | ".join(map(_escaped, row) if row else ["---"] * len(table.header)) for row in rows)
            print(f"### {table.title}\n", *(f"| {line} |" for line in lines), sep="\n")
        else:
            print(table.title)
            print_table(table.header, ([_one_line(cell) for cell in row] for row in table.rows))
        print()
    for line in _summary(difference) if tables else ["No changes."]:
        print(f"- {_escaped(line)}" if markdown else line)


def _tables(difference: Difference) -> Iterator[_Table]:
    for section, title in _TITLES.items():
        rows: list[tuple[str, ...]] = []
        for change in (change for change in difference.changes if change.section == section):
            is_one_of_two = len(change.platforms) == 1 and len(difference.downloads) > 1
            note = "; ".join(filter(None, [change.platforms[0] if is_one_of_two else "", change.detail]))
            rows.append((change.name, change.old or "-", change.new or "-", note))
        yield _Table(title, ("Name", "Old", "New", "Note"), _folded(rows) if section == "toolchain" else rows)
    shown = (
        (s.name, *("-" if value is None else value for value in (s.old, s.new))) for s in difference.settings
    )
    yield _Table("Settings, recipes and checks", ("Name", "Old", "New"), list(shown))
    platforms: dict[tuple[str, str], list[str]] = {}
    for step in difference.recompiles:
        platforms.setdefault((step.name, "; ".join(step.reasons)), []).append(step.platform)
    compiled = [(name, ", ".join(cpus), why) for (name, why), cpus in platforms.items()]
    yield _Table("Will recompile", ("Name", "For", "Why"), sorted(compiled))


def _folded(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """A stack's first source brings a whole compiler, whose 80 packages would bury the other changes."""
    groups: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
    for row in rows:
        name, old, new, note = row
        groups.setdefault(("added" if old == "-" else "removed" if new == "-" else name, note), []).append(
            row
        )
    folded: list[tuple[str, ...]] = []
    for (change, note), group in groups.items():
        folded += [(f"{len(group)} packages {change}", "", "", note)] if len(group) > _MOST_LISTED else group
    return folded


def _summary(difference: Difference) -> Iterator[str]:
    if not difference.recompiles:
        yield "Nothing will recompile."
    for download in difference.downloads:
        files = f"{download.files} file{'s' * (download.files != 1)} ({human_size(download.size)})"
        clones = f", and the repositories of {', '.join(download.repositories)}" * bool(download.repositories)
        yield f"To download for {download.platform}: {files}{clones}."


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escaped(text: str) -> str:
    """A lock's text must not become markup, a link or a new cell."""
    return re.sub(r"[\\`*~|<>\[\]&@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))
