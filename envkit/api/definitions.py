"""Writing definitions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envkit.importers import init as importing
from envkit.importers.notes import Note
from envkit.importers.schema import definition_schema, recipe_schema
from envkit.model.config import load_config
from envkit.support.errors import InputError
from envkit.support.files import StrPath
from envkit.upkeep.adopt import adopt, project_to_adopt


def init(
    path: StrPath | None = None,
    origin: StrPath | None = None,
    *,
    python: str | None = None,
    cuda: str | None = None,
    platforms: Sequence[str] = (),
    gpus: Sequence[str] = (),
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    all_extras: bool = False,
    with_project: bool = False,
    target: str = "",
    build_args: Mapping[str, str] | None = None,
    context: StrPath | None = None,
    force: bool = False,
) -> importing.Initialised:
    """Writes a definition at `path`, from the project in `origin` if one is given.

    Without `origin`, a `path` that is a project, or none at all, adds `[tool.envkit]` to the pyproject.toml.
    """
    destination, source = (None if given is None else Path(given) for given in (path, origin))
    if pyproject := project_to_adopt(destination, source):
        if target or build_args or context:
            raise InputError("--target, --build-arg and --context go with --from.")
        done = adopt(
            pyproject,
            python=python,
            cuda=cuda,
            platforms=platforms,
            gpus=gpus,
            extras=extras,
            groups=groups,
            all_extras=all_extras,
        )
        notes = tuple(Note("changed", pyproject.name, text) for text in done.notes)
        return importing.Initialised(done.path, done.definition, notes)
    assert destination
    return importing.init(
        destination,
        source,
        load_config(),
        python=python,
        cuda=cuda,
        platforms=platforms,
        gpus=gpus,
        extras=extras,
        groups=groups,
        all_extras=all_extras,
        with_project=with_project,
        target=target,
        build_args=build_args,
        context=None if context is None else Path(context),
        force=force,
    )


def schema(*, recipe: bool = False) -> dict[str, Any]:
    """The JSON Schema of definitions, or of recipes."""
    return recipe_schema() if recipe else definition_schema()
