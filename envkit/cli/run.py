"""envkit run, and the options that it shares with shell, check and job."""

from typing import TYPE_CHECKING, Annotated

import typer

from envkit.cli.terminal import ImageArgument, PlatformOption

if TYPE_CHECKING:
    from envkit.run.options import RunOptions

CommandArgument = Annotated[list[str], typer.Argument(metavar="-- CMD...", help="The command and its words.")]
RunnerOption = Annotated[
    str | None, typer.Option("--runner", metavar="NAME", help="bubblewrap, apptainer, podman or docker.")
]
BindOption = Annotated[
    list[str] | None, typer.Option("--bind", "-B", metavar="SRC[:DEST[:ro]]", help="Show a host path inside.")
]
EnvOption = Annotated[list[str] | None, typer.Option("--env", metavar="NAME=VALUE", help="Set a variable.")]
EditableOption = Annotated[
    list[str] | None,
    typer.Option("--editable", metavar="DIR", help="Put a checkout ahead of the image's packages."),
]
PwdOption = Annotated[
    str | None, typer.Option("--pwd", "--cwd", metavar="DIR", help="The working folder inside.")
]


def run_options(
    runner: str | None,
    platform: str | None,
    bind: list[str] | None,
    env: list[str] | None,
    editable: list[str] | None,
    pwd: str | None = None,
) -> "RunOptions":
    from envkit.run.options import RunOptions, parse_binds, parse_editable, parse_variables
    from envkit.run.select import parse_runner

    return RunOptions(
        runner=parse_runner(runner) if runner else None,
        platform=platform,
        binds=parse_binds(bind or ()),
        env=parse_variables(env or ()),
        editable=tuple(map(parse_editable, editable or ())),
        pwd=pwd,
    )


def command(
    image: ImageArgument,
    words: CommandArgument,
    runner: RunnerOption = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    pwd: PwdOption = None,
) -> None:
    """Run a command inside an image, with the host's GPUs, home and working folder."""
    from envkit.cache import Cache
    from envkit.config import load_config
    from envkit.run.session import run_in_image

    options = run_options(runner, platform, bind, env, editable, pwd)
    raise typer.Exit(run_in_image(image, words, Cache(load_config()), options))
