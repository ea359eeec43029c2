"""envkit shell"""

from typing import Annotated

import typer

from envkit.api.image import Image
from envkit.cli.run import (
    BindOption,
    EditableOption,
    EnvOption,
    OptionalCommand,
    PwdOption,
    RunnerOption,
    WithOption,
    run_settings,
)
from envkit.cli.terminal import EnvironmentOption, ImageArgument, PlatformOption
from envkit.container.session import SHELL
from envkit.support.errors import InputError

BuildOption = Annotated[
    str | None,
    typer.Option("--build", metavar="NAME", help="Open the sandbox in which this source is compiled."),
]


def command(
    image: ImageArgument,
    runner: RunnerOption = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    pwd: PwdOption = None,
    with_packages: WithOption = None,
    build: BuildOption = None,
    words: OptionalCommand = None,
    environment: EnvironmentOption = None,
) -> None:
    """Start bash inside an image, with the host's GPUs, home and working folder."""
    if build is not None:
        if bind or env or pwd or with_packages:
            raise InputError(
                "With --build, only --runner, --platform and --editable apply.",
                remedy="Drop the other options.",
            )
        from envkit.api.stack import Stack

        stack = Stack.open(image, environment=environment)
        raise typer.Exit(
            stack.build_shell(build, words or (), platform=platform, runner=runner, editable=editable or ())
        )
    settings = run_settings(runner, bind, env, editable, pwd, with_packages)
    opened = Image.open(image, environment=environment, platform=platform, editable=editable or ())
    raise typer.Exit(opened.run(words or SHELL, **settings))
