"""Which source of a lock an `--editable` folder holds, and whether its compiled code has changed."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit.model.lock import Source
from envkit.model.stack import local_path
from envkit.support.errors import InputError
from envkit.support.files import read_toml, sha256_file
from envkit.support.source_folders import source_files

_CODE = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inl|inc|ipp|tpp|pyx|pxd|pxi|ptx|S)")
_BUILD_FILES = re.compile(
    r"setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|Makefile|meson\.build|.*\.(cmake|in|jinja2?|j2)"
)


def is_locked_folder(source: Source, checkout: Path, lock_path: Path) -> bool:
    archive = source.archive
    return bool(
        archive and archive.origin == "local" and local_path(archive.path, lock_path).resolve() == checkout
    )


def source_in(checkout: Path, sources: Iterable[Source], lock_path: Path) -> Source | None:
    """The `path` source at that folder, or else a source that the folder is a copy of, going by its name."""
    by_name = {source.name: source for source in sources}
    for source in by_name.values():
        if is_locked_folder(source, checkout, lock_path):
            return source
    packages = sorted([*checkout.glob("*/__init__.py"), *checkout.glob("src/*/__init__.py")])
    names = [_project_name(checkout), checkout.name, *(path.parent.name for path in packages)]
    return next(filter(None, (by_name.get(canonicalize_name(name)) for name in names)), None)


def _project_name(checkout: Path) -> str:
    with contextlib.suppress(InputError, KeyError, TypeError):
        return str(read_toml(checkout / "pyproject.toml")["project"]["name"])
    return ""


def compile_inputs(folder: Path) -> dict[str, str]:
    """The sha256 of each C, C++ or CUDA file and of each build file, by its path in the folder."""
    return {
        str(path.relative_to(folder)): sha256_file(path)
        for path in source_files(folder)
        if (_CODE.fullmatch(path.name) or _BUILD_FILES.fullmatch(path.name)) and path.is_file()
    }


def has_code(inputs: Mapping[str, str]) -> bool:
    return any(map(_CODE.fullmatch, inputs))


def changed_files(locked: Mapping[str, str], now: Mapping[str, str], *, same_folder: bool) -> list[str]:
    """A clone and an archive of one version hold other files, so only the code that both have counts."""
    paths = {*locked, *now} if same_folder else filter(_CODE.fullmatch, locked.keys() & now.keys())
    return sorted(path for path in paths if locked.get(path) != now.get(path))
