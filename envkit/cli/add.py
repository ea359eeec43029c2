"""envkit add"""

from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.diff import show
from envkit.cli.terminal import EnvironmentOption, JsonFlag, StackArgument

GroupOption = Annotated[str | None, typer.Option("--group", metavar="NAME", help="A project's group.")]
DevFlag = Annotated[bool, typer.Option("--dev", help="Short for --group dev.")]
ExtraOption = Annotated[str | None, typer.Option("--optional", metavar="NAME", help="A project's extra.")]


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
) -> None:
    """Add Python packages to a definition, lock it again, and show what changed."""
    stack = Stack.open(reference, environment=environment)
    show(stack.add(requirements, group="dev" if dev else group, extra=extra), as_json)
