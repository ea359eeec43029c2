"""envkit env"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.terminal import EnvironmentOption, JsonFlag, StackArgument, report


def command(
    stack: StackArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the environment will stay.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the virtual environment in DIR.")] = False,
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Make an ordinary virtual environment, with the locked Python, wheels and compiled extensions."""
    made = Stack.open(stack, environment=environment).venv(folder, force=force)
    lines = [f"Made {made.folder}: Python {made.version}. Packages: {len(made.packages)}."]
    if made.needs:
        needs = ", ".join(made.needs)
        lines.append(f"The image would also have these, which this machine must provide: {needs}.")
    lines.append(f"Next: source {shlex.quote(str(made.folder / 'bin/activate'))}")
    result = {"path": made.folder, "python": made.python, "packages": made.packages, "needs": made.needs}
    report(result, as_json, *lines)
