"""envkit add"""

from pathlib import Path
from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.diff import show
from envkit.cli.terminal import EnvironmentOption, JsonFlag, StackArgument
from envkit.model.pyproject import PYPROJECT, ProjectFile, find_project

GroupOption = Annotated[str | None, typer.Option("--group", metavar="NAME", help="A project's group.")]
DevFlag = Annotated[bool, typer.Option("--dev", help="Short for --group dev.")]
ExtraOption = Annotated[str | None, typer.Option("--optional", metavar="NAME", help="A project's extra.")]
PackageOption = Annotated[
    str | None,
    typer.Option("--package", metavar="NAME", help="A workspace member. Default: the one that you are in."),
]


def member_here(reference: str, environment: str | None) -> str | None:
    """The project that the working folder is in, if that lies inside the one that was opened."""
    if environment or Path(reference) != find_project():
        return None
    nearest = next(it for it in (Path.cwd(), *Path.cwd().parents) if (it / PYPROJECT).is_file())
    return None if nearest == Path(reference).parent else ProjectFile.read(nearest).name


def command(
    reference: StackArgument,
    requirements: Annotated[
        list[str], typer.Argument(metavar="REQ...", help="Such as einops, or 'transformers>=4.57'.")
    ],
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
    group: GroupOption = None,
    dev: DevFlag = False,
    extra: ExtraOption = None,
    package: PackageOption = None,
) -> None:
    """Add Python packages to a definition, lock it again, and show what changed."""
    stack = Stack.open(reference, environment=environment)
    package = package or member_here(reference, environment)
    show(stack.add(requirements, group="dev" if dev else group, extra=extra, package=package), as_json)
