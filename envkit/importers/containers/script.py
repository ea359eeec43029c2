"""An install script. It is followed as a container's `%post` is, in the folder that it is started from."""

import re

from envkit.importers.containers.commands import follow
from envkit.importers.containers.copies import find_context
from envkit.importers.containers.finish import finish
from envkit.importers.containers.state import Container, Copy
from envkit.importers.draft import Draft
from envkit.importers.foreign import NothingToImport
from envkit.importers.importer import Given, Importer

_FOLDER = "/$PWD"
"""What notes call the folder in which the script starts."""


def _recognises(given: Given) -> bool:
    has_shebang = re.match(r"\s*#!.*\b(ba|z)?sh\b", given.text)
    return bool(has_shebang) or given.name.endswith((".sh", ".bash", ".sbatch", ".slurm"))


def _read(given: Given, draft: Draft) -> None:
    if not re.search(r"\b(install|sync|create)\b", given.text):
        raise NothingToImport(f"{given.path} installs nothing.", remedy="Give --from the script that does.")
    named = set(re.findall(r"[\w./-]+\.(?:txt|ya?ml|toml)\b", given.text))
    if re.search(r"uv sync|poetry install|pip.* ['\"]?\.(\[|\s|$)", given.text):
        named |= {"pyproject.toml", "setup.py"}
    context = find_context(given.path, named, draft)
    container = Container(draft, given.path, not draft.target.python, folder=_FOLDER)
    container.variables |= dict(draft.build.arguments)
    container.copies.append(Copy(context, _FOLDER, 0))
    follow([(number, f"{line}\n") for number, line in enumerate(given.text.split("\n"), 1)], container)
    container.copies.clear()
    finish(container, context)


IMPORTER = Importer("an install script", (), _recognises, _read, has_optional_parts=True, is_built=True)
