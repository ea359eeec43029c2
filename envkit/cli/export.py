"""envkit export"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from envkit.api.stack import Stack
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, StackArgument, report


def command(
    stack: StackArgument,
    form: Annotated[
        Literal["pylock", "requirements", "cyclonedx", "wheels", "module", "kernel", "devcontainer"],
        typer.Option("--format", case_sensitive=False, help="What to write."),
    ],
    out: Annotated[Path, typer.Option("--out", metavar="PATH", help="The file, or the folder to put it in.")],
    platform: PlatformOption = None,
    variants: Annotated[
        bool, typer.Option("--variants", help="Label CUDA wheels with their GPUs (PEP 825, a draft).")
    ] = False,
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Write a stack, for one platform, in the form that pip, a scanner, Lmod, Jupyter or an editor reads."""
    opened = Stack.open(stack, environment=environment)
    files = opened.export(form, out, platform=platform, variants=variants)
    lines = [f"Wrote {file}" for file in files] or ["This stack compiles no wheels."]
    report({"format": form, "platform": opened.platform(platform), "files": files}, as_json, *lines)
