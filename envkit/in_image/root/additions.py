"""Checks the user's own files and programs against the rest of an image, before the root is finished."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from .finish import Finish, written_paths

ADDED = ("program", "file", "executable", "folder")
"""The placements of the user's own parts."""


class Listing(NamedTuple):
    name: str
    how: str
    entries: Iterable[tuple[str, str]]
    """Each path, without its first slash, and whether it is a `dir`, a `file` or a `link`."""


class Clash(Exception):
    """An addition would break the image, or would itself be lost."""


_NOUNS = {"dir": "folder", "file": "file", "link": "link"}


def _envkits_own(finish: Finish) -> Iterator[tuple[str, str]]:
    for path, kind in written_paths(finish).items():
        yield path[1:], kind
        yield from ((str(parent), "dir") for parent in PurePosixPath(path[1:]).parents[:-1])


def review_additions(listings: Iterable[Listing], finish: Finish) -> list[str]:
    """`listings` are in the image's order. Returns a warning for each owner of files that are replaced."""
    own = dict(_envkits_own(finish))
    present: dict[str, tuple[str, str]] = {}
    replaced: dict[tuple[str, str], list[str]] = {}
    for name, how, entries in listings:
        for path, kind in entries:
            if how in ADDED:
                owner, was = ("envkit", own[path]) if path in own else present.get(path, ("", ""))
                if was and (was == "dir") != (kind == "dir"):
                    advice = " Use the path that the link leads to." if was == "link" else ""
                    problem = f"{name} makes /{path} a {_NOUNS[kind]}, but it is a {_NOUNS[was]} of {owner}."
                    raise Clash(problem + advice)
                if path in own and kind != "dir":
                    raise Clash(f"{name} cannot replace /{path}, which envkit writes itself.")
                if was and kind != "dir" and not path.endswith(".pyc"):
                    replaced.setdefault((name, owner), []).append(f"/{path}")
            present[path] = (name, kind)
    return [f"{name} replaces {_some(paths)} of {owner}." for (name, owner), paths in replaced.items()]


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
