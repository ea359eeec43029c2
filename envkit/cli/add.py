"""envkit add"""

from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.diff import show
from envkit.cli.terminal import EnvironmentOption, JsonFlag, StackArgument


def command(
    reference: StackArgument,
    requirements: Annotated[
        list[str], typer.Argument(metavar="REQ...", help="Such as einops, or 'transformers>=4.57'.")
    ],
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Add Python packages to a definition, lock it again, and show what changed."""
    show(Stack.open(reference, environment=environment).add(requirements), as_json)
