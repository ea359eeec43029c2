"""envkit remove"""

from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.add import DevFlag, ExtraOption, GroupOption, PackageOption, member_here
from envkit.cli.diff import show
from envkit.cli.terminal import EnvironmentOption, JsonFlag, StackArgument


def command(
    reference: StackArgument,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Packages among its dependencies.")],
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
    group: GroupOption = None,
    dev: DevFlag = False,
    extra: ExtraOption = None,
    package: PackageOption = None,
) -> None:
    """Remove Python packages from a definition, lock it again, and show what changed."""
    stack = Stack.open(reference, environment=environment)
    package = package or member_here(reference, environment)
    show(stack.remove(names, group="dev" if dev else group, extra=extra, package=package), as_json)
