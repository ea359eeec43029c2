"""A project's content: its source files, without the output that runs leave beside them."""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from envkit.support import process
from envkit.support.source_folders import archive_folder, source_files
from envkit.support.wording import some

log = logging.getLogger(__name__)

CODE = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inl|inc|ipp|tpp|pyx|pxd|pxi|ptx|S|rs|f90)")
BUILD_FILES = re.compile(
    r"setup\.(py|cfg)|pyproject\.toml|(hatch_|pdm_)?build\.py|CMakeLists\.txt|Makefile|meson\.build"
    r"|Cargo\.toml|.*\.(cmake|in|jinja2?|j2)"
)
_ALWAYS_PART = re.compile(rf"{CODE.pattern}|{BUILD_FILES.pattern}|.*\.pyi?|(LICEN[CS]E|COPYING|NOTICE).*")
_BUILD_SCRIPTS = ("setup.py", "build.py", "hatch_build.py", "pdm_build.py", "CMakeLists.txt", "meson.build")
_COMPILES = re.compile(
    r"ext.modules|scikit.build|meson|maturin|cmake|cython|mypyc|backend-path|script *=", re.I
)


def can_compile(folder: Path) -> bool:
    """A project with no build script only copies files, whatever C or CUDA code lies in it."""
    text = (folder / "pyproject.toml").read_text(errors="replace")
    return bool(_COMPILES.search(text)) or any((folder / name).exists() for name in _BUILD_SCRIPTS)


def _git(folder: Path, *words: str) -> str:
    """Empty where there is no git, no repository or no commit."""
    if not shutil.which("git"):
        return ""
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
    done = process.capture(command, cwd=folder, env=env)
    return "" if done.returncode else done.stdout


def _untracked(folder: Path, *options: str) -> list[str]:
    return _git(folder, "ls-files", "-z", "--others", "--exclude-standard", *options).split("\0")[:-1]


def _output(folder: Path) -> list[str]:
    """The names at the top that git does not track, that hold no code, and that no build file mentions."""
    names = [name.rstrip("/") for name in _untracked(folder, "--directory", "--no-empty-directory")]
    if not (names := [name for name in names if "/" not in name and name != "."]):
        return []
    scripts = (path for path in folder.iterdir() if BUILD_FILES.fullmatch(path.name) and path.is_file())
    text = "\n".join(path.read_text(errors="replace") for path in scripts)

    def is_part(name: str) -> bool:
        inside = (file for _, _, files in os.walk(folder / name) for file in files)
        is_named = re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text)
        return bool(is_named or _ALWAYS_PART.fullmatch(name) or any(map(_ALWAYS_PART.fullmatch, inside)))

    return [name for name in names if not is_part(name)]


def project_files(folder: Path) -> Iterator[Path]:
    return source_files(folder, skip=_output(folder))


def archive_project(folder: Path, out: IO[bytes]) -> None:
    skipped = _output(folder)
    if named := [name for name in skipped if not name.startswith(".") and not name.endswith(".lock")]:
        log.info("Not part of the project, since git does not track it: %s", some(named))
    archive_folder(folder, out, skip=skipped)


def commit_of(folder: Path) -> str:
    """It ends in `-dirty` if the project's files differ from that commit. Empty outside a repository."""
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD").strip()):
        return ""
    changed = _git(folder, "diff", "-z", "--name-only", "--relative", "HEAD").split("\0")[:-1]
    taken = set(project_files(folder))
    # A changed path that is no file was deleted, or is a submodule.
    is_dirty = any(folder / name in taken or not (folder / name).is_file() for name in changed)
    return f"{commit}-dirty" if is_dirty or any(folder / it in taken for it in _untracked(folder)) else commit
