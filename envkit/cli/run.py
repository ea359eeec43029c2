"""envkit run, and the options that it shares with shell, check and job."""

from typing import Annotated

import typer

from envkit.api.image import Image
from envkit.cli.terminal import EnvironmentOption, ImageArgument, PlatformOption
from envkit.container.options import RunSettings, parse_variables, read_settings

OptionalCommand = Annotated[
    list[str] | None, typer.Argument(metavar="[-- CMD...]", help="The command and its words.")
]
RunnerOption = Annotated[
    str | None,
    typer.Option("--runner", metavar="NAME", help="bubblewrap, builtin, apptainer, podman or docker."),
]
BindOption = Annotated[
    list[str] | None, typer.Option("--bind", "-B", metavar="SRC[:DEST[:ro]]", help="Show a host path inside.")
]
EnvOption = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="NAME[=VALUE]", help="Set a variable, or pass the host's."),
]
EditableOption = Annotated[
    list[str] | None,
    typer.Option("--editable", metavar="DIR", help="Put a checkout ahead of the image's packages."),
]
WithOption = Annotated[
    list[str] | None, typer.Option("--with", metavar="REQ", help="Lay a package over the image.")
]
PwdOption = Annotated[
    str | None, typer.Option("--pwd", "--cwd", metavar="DIR", help="The working folder inside.")
]


def run_settings(
    runner: str | None,
    bind: list[str] | None,
    env: list[str] | None,
    editable: list[str] | None,
    pwd: str | None = None,
    with_packages: list[str] | None = None,
    in_job: bool = False,
) -> RunSettings:
    """Call it before opening the image, which may lock, so that a bad option is refused at once."""
    settings = RunSettings(
        runner=runner,
        binds=bind or (),
        env=parse_variables(env or ()),
        editable=editable or (),
        pwd=pwd,
        with_packages=with_packages or (),
    )
    read_settings(settings, on_this_host=not in_job)
    return settings


def command(
    image: ImageArgument,
    words: OptionalCommand = None,
    runner: RunnerOption = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    pwd: PwdOption = None,
    with_packages: WithOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Run a command inside an image, with the host's GPUs, home and working folder."""
    settings = run_settings(runner, bind, env, editable, pwd, with_packages)
    opened = Image.open(image, environment=environment, platform=platform, editable=editable or ())
    raise typer.Exit(opened.run(words or (), **settings))
