"""The importers, and the choice of one for a file or a folder."""

from collections.abc import Iterator
from pathlib import Path

from envkit.importers import (
    conda,
    conda_list,
    pixi,
    poetry_lock,
    pylock,
    pyproject,
    requirements,
    setup_py,
    uvlock,
)
from envkit.importers.containers import apptainer, dockerfile, script
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known, matches
from envkit.support.errors import InputError

# The first that recognises a file reads it. In a folder, the first whose file is there is taken.
IMPORTERS = (
    uvlock.IMPORTER,
    pylock.IMPORTER,
    poetry_lock.IMPORTER,
    pixi.IMPORTER,
    pyproject.IMPORTER,
    script.IMPORTER,
    conda.IMPORTER,
    conda_list.IMPORTER,
    requirements.IMPORTER,
    setup_py.IMPORTER,
    dockerfile.IMPORTER,
    apptainer.IMPORTER,
)
_KINDS = ", ".join(importer.kind for importer in IMPORTERS)
WHAT_IS_READ = f"Give --from {_KINDS}, or the folder of an installed environment."


def importer_for(given: Given) -> Importer:
    for pattern, remedy in known().unread.items():
        if matches(given.name, [pattern]):
            raise InputError(f"envkit does not read {given.path.name}.", remedy=remedy)
    for importer in IMPORTERS:
        if importer.recognises(given):
            return importer
    raise InputError(f"{given.path} is no project or lock that envkit reads.", remedy=WHAT_IS_READ)


def project_files(folder: Path) -> Iterator[Path]:
    """The files of a project's folder that an importer may read, the most exact kind first."""
    try:
        files = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    for name in (name for importer in IMPORTERS for name in importer.usual_names):
        yield from (path for path in files if matches(path.name.lower(), [name]))
