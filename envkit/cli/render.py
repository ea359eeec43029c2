from pathlib import Path
from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, StackArgument, report
from envkit.render.contents import BUILD_FILES
from envkit.support.errors import EnvkitError


def command(
    reference: StackArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write, which stands alone.")],
    platform: PlatformOption = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing; fail if DIR is stale.")] = False,
    json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Write a Dockerfile, an Apptainer definition and a Nix flake, by default for all the stack's CPUs."""
    stack = Stack.open(reference, environment=environment)
    if not check:
        files = stack.render(out, platform=platform)
        report({"path": out, "files": files}, json, *(out / name for name in BUILD_FILES))
    elif stale := stack.stale_renders(out, platform=platform):
        lines = [f"{name}: {state}" for name, state in stale.items()]
        more = [f"and {len(lines) - 10} more"] if len(lines) > 10 else []
        raise EnvkitError(
            "\n  ".join([f"{out} is stale:", *lines[:10], *more]),
            remedy="Run the same command without --check.",
            cause="stale-render",
        )
    else:
        report({"path": out, "stale": []}, json, f"{out} is current")
