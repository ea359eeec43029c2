"""envkit why"""

from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, StackArgument, report

_KINDS = {"wheel": "Python", "deb": "Debian", "conda": "conda"}


def command(
    stack: StackArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A Python, Debian or conda package.")],
    platform: PlatformOption = None,
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Show who needs a package, as chains from a requirement down to it."""
    chains = Stack.open(stack, environment=environment).why(name, platform=platform)
    lines = (
        f"{_KINDS[it.kind]}: {'the definition' if it.requested else 'envkit'} → {' → '.join(it)}"
        for it in chains
    )
    report({"chains": chains}, as_json, *lines)
