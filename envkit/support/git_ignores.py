"""What git's ignore files say of a path. They are read here, since a compute node may have no git."""

import functools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from envkit.support import process


class Patterns(NamedTuple):
    folder: Path
    """Where the patterns start."""
    spec: GitIgnoreSpec


def read_patterns(file: Path, folder: Path) -> list[Patterns]:
    if not os.path.isfile(file):
        return []
    lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    return [Patterns(folder, GitIgnoreSpec.from_lines(lines))]


def verdict(rules: Iterable[Patterns], path: Path, is_folder: bool) -> bool | None:
    """Whether the last rule that matches ignores the path. None if no rule matches."""
    verdicts = (
        spec.check_file(f"{path.relative_to(folder)}{'/' * is_folder}").include
        for folder, spec in reversed(list(rules))
    )
    return next((found for found in verdicts if found is not None), None)


def repository_top(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)


class OuterIgnores:
    """The rules that reach a folder from outside: the user's, the repository's, and those of folders above.

    They spare what git tracks, so that every clone gives the same files whatever its user ignores.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rules: list[Patterns] = []
        if not (top := repository_top(folder)):
            return
        home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        users = self._git("config", "--path", "core.excludesFile").strip() or f"{home}/git/ignore"
        rules = [*read_patterns(top / users, top), *read_patterns(_data_folder(top) / "info/exclude", top)]
        for above in reversed(folder.relative_to(top).parents):
            rules += read_patterns(top / above / ".gitignore", top / above)
        # A folder that is itself ignored was named on purpose, and is no part of that repository.
        if folder == top or not verdict(rules, folder, is_folder=True):
            self._rules = rules

    def ignores(self, path: Path, is_folder: bool) -> bool:
        return bool(verdict(self._rules, path, is_folder)) and path not in self._tracked

    @functools.cached_property
    def _tracked(self) -> set[Path]:
        files = [Path(name) for name in self._git("ls-files", "-z").split("\0") if name]
        return {self._folder / path for file in files for path in (file, *file.parents)}

    def _git(self, *arguments: str) -> str:
        if not shutil.which("git"):
            return ""
        # The repository may be a colleague's. Its settings could start a monitor, or a fetch's ssh command.
        settings = ("-c", "safe.directory=*", "-c", "core.fsmonitor=")
        env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
        return process.capture(
            ["git", *settings, *arguments], env=env | {"GIT_ALLOW_PROTOCOL": ""}, cwd=self._folder
        ).stdout


def _data_folder(top: Path) -> Path:
    """In a submodule or a second worktree, `.git` is a file that names it."""
    folder = top / ".git"
    if folder.is_file():
        folder = top / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    if (folder / "commondir").is_file():
        folder /= os.fsdecode((folder / "commondir").read_bytes()).strip()
    return folder
