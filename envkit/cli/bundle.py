"""envkit bundle"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, StackArgument, report
from envkit.share.bundle_format import ENVKIT
from envkit.share.portable import TOP
from envkit.support.files import human_size


def command(
    reference: StackArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the bundle goes.")],
    platform: PlatformOption = None,
    build_on: Annotated[
        str | None, typer.Option(metavar="CPU", help="The CPU of the machine that builds. Default: this one.")
    ] = None,
    no_envkit: Annotated[bool, typer.Option("--no-envkit", help="Leave out envkit itself.")] = False,
    json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Pack all that a build needs, and envkit itself, into one file for a machine with no network."""
    stack, out = Stack.open(reference, environment=environment), out.resolve()
    made = stack.bundle(out, platform=platform, build_on=build_on, with_envkit=not no_envkit)
    size, name, cpu = out.stat().st_size, shlex.quote(out.name), made.platform
    steps = [f"envkit build --bundle {name}"]
    if not no_envkit:
        steps = [f"tar -xOf {name} {ENVKIT} | tar -xz", f"./{TOP}/{steps[0]}"]
    report(
        {"path": out, "size": size, "platform": cpu, "build_on": made.host, "envkit": not no_envkit},
        json,
        f"Wrote {out} ({human_size(size)}). To build the {cpu} image on an {made.host} machine:",
        *(f"  {step}" for step in steps),
    )
