"""The command line of an installer. An option that nothing has asked about is named as lost."""

import itertools
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from packaging.utils import canonicalize_name

from envkit.importers.draft import Draft
from envkit.importers.known import known

_PREFIXES = ("sudo", "env", "time", "exec", "-E", "-H")


class Arguments:
    def __init__(self, tool: str, given: Sequence[str]) -> None:
        """`tool` has an entry under [options] in `known.toml`."""
        table = known().options[tool]
        with_value = {word[:-1] for word in f"{table.harmless} {table.others}".split() if word.endswith("=")}
        self.tool, self.asked = tool, {word.removesuffix("=") for word in table.harmless.split()}
        self.options: list[tuple[str, str]] = []
        self.words: list[str] = []
        rest = iter(given)
        for word in rest:
            if word.startswith("--"):
                name, has_value, value = word.partition("=")
                self.options.append((name, next(rest, "") if name in with_value and not has_value else value))
            elif word.startswith("-"):
                self.options += _short_options(word, with_value, rest)
            else:
                self.words.append(word)

    def values(self, *names: str) -> list[str]:
        self.asked.update(names)
        return [value for name, value in self.options if name in names]

    def last(self, *names: str) -> str:
        return "".join(self.values(*names)[-1:])

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))

    def names(self, *options: str) -> tuple[str, ...]:
        """Those of extras or groups."""
        return tuple(map(canonicalize_name, re.findall(r"[\w.-]+", " ".join(self.values(*options)))))

    def note_unread(self, draft: Draft) -> None:
        for name in {name for name, _ in self.options} - self.asked:
            draft.left_out(f"{self.tool}'s {name}", "the command is read as if it did not have that option.")


def _short_options(word: str, with_value: Collection[str], rest: Iterator[str]) -> Iterator[tuple[str, str]]:
    """`-Ur FILE` and `-rFILE`."""
    for position, letter in enumerate(word[1:], 2):
        if f"-{letter}" in with_value:
            yield f"-{letter}", word[position:] or next(rest, "")
            return
        yield f"-{letter}", ""


def without_prefixes(given: list[str]) -> tuple[list[str], list[str]]:
    """The assignments before a command, and the command."""
    prefixes = [*itertools.takewhile(lambda word: word in _PREFIXES or re.match(r"\w+=", word), given)]
    return [word for word in prefixes if "=" in word], given[len(prefixes) :]


def plain(command: list[str]) -> list[str]:
    """One spelling of each installer: `/opt/venv/bin/python3.12 -m pip` becomes `pip`."""
    program, *rest = without_wrapper(command)
    if not program.endswith(".sh"):
        program = re.sub(r"^(python|pip)[\d.]*$", r"\1", posixpath.basename(program) or program)
    if program == "python" and rest[:1] == ["-m"] and rest[1:2] in (["pip"], ["uv"], ["poetry"], ["build"]):
        return rest[1:]
    return [program, *rest]


def without_wrapper(command: list[str]) -> list[str]:
    """`conda run -n NAME python a.py` or `uv run a.py` becomes `python a.py`."""
    tool = posixpath.basename(command[0])
    if command[1:2] != ["run"] or tool not in ("conda", "mamba", "micromamba", "uv", "poetry"):
        return command
    inner, harmless = command[2:], known().options["run"].harmless.split()
    while inner and (inner[0] in harmless or f"{inner[0]}=" in harmless):
        inner = inner[1:] if inner[0] in harmless else inner[2:]
    if not inner or inner[0].startswith("-"):
        return command
    return ["python", *inner] if inner[0].endswith(".py") else inner
