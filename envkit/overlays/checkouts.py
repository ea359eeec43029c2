"""Which source of a lock an `--editable` folder holds, and whether its compiled code has changed."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit.model.lock import Source
from envkit.model.stack import local_path
from envkit.overlays.build_inputs import build_inputs
from envkit.support.errors import InputError
from envkit.support.files import read_toml
from envkit.support.project_files import CODE, project_files

_REWRITTEN_IN_ARCHIVES = {"PKG-INFO", "setup.cfg"}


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
    return next(filter(None, map(by_name.get, names_of(checkout))), None)


def names_of(checkout: Path) -> list[str]:
    """The packages that it may be a copy of, the likeliest first."""
    packages = sorted([*checkout.glob("*/__init__.py"), *checkout.glob("src/*/__init__.py")])
    names = [_project_name(checkout), checkout.name, *(path.parent.name for path in packages)]
    return [canonicalize_name(name) for name in names]


def _project_name(checkout: Path) -> str:
    with contextlib.suppress(InputError, KeyError, TypeError):
        return str(read_toml(checkout / "pyproject.toml")["project"]["name"])
    return ""


def compile_inputs(folder: Path) -> dict[str, str]:
    return build_inputs(folder, project_files(folder))


def has_code(inputs: Mapping[str, str]) -> bool:
    return any(map(CODE.fullmatch, inputs))


def changed_files(locked: Mapping[str, str], now: Mapping[str, str], *, same_folder: bool) -> list[str]:
    """A clone and an archive of one version hold other files, so only those that both have count."""
    paths = {*locked, *now} if same_folder else (locked.keys() & now.keys()) - _REWRITTEN_IN_ARCHIVES
    return sorted(path for path in paths if locked.get(path) != now.get(path))
