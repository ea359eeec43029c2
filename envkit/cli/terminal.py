"""The arguments that many commands share, and how a command prints its result."""

from typing import Annotated

import typer

from envkit.cli.reporting import emit as emit
from envkit.cli.reporting import reporting as reporting

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
# Where one of these two is left out, `stack_argument.with_stack` puts in the project.
StackArgument = Annotated[
    str,
    typer.Argument(
        metavar="[STACK]", help="A shipped name, or the path of a definition or a lock. Default: the project."
    ),
]
ImageArgument = Annotated[
    str,
    typer.Argument(metavar="[IMAGE]", help="A stack, or the path of a built image. Default: the project."),
]
EnvironmentOption = Annotated[
    str | None, typer.Option("--environment", metavar="NAME", help="One of the definition's environments.")
]
PlatformOption = Annotated[str | None, typer.Option("--platform", metavar="CPU", help="x86_64 or aarch64.")]


def report(result: object, as_json: bool, *lines: object) -> None:
    """The result for a program, or the lines for a person."""
    if as_json:
        emit(result)
    elif lines:
        print(*lines, sep="\n")
