"""Writing definitions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envkit.importers import init as importing
from envkit.importers.schema import definition_schema, recipe_schema
from envkit.model.config import load_config
from envkit.support.files import StrPath


def init(
    path: StrPath,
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
    """Writes a definition at `path`, from the project in `origin` if one is given."""
    return importing.init(
        Path(path),
        None if origin is None else Path(origin),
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
