"""envkit shell"""

from envkit.cli import run
from envkit.cli.run import BindOption, EditableOption, EnvOption, PwdOption, RunnerOption
from envkit.cli.terminal import ImageArgument, PlatformOption


def command(
    image: ImageArgument,
    runner: RunnerOption = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    pwd: PwdOption = None,
) -> None:
    """Start bash inside an image, with the host's GPUs, home and working folder."""
    # The user's own start-up file would activate the host's Python and modules. The prompt is set
    # by `env`, since Apptainer replaces one that it is handed.
    words = ["env", "PROMPT_COMMAND=", r"PS1=envkit \w \$ ", "bash", "--norc"]
    run.command(image, words, runner, platform, bind, env, editable, pwd)
