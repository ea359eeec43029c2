"""Slurm's commands in a container. The host runs its own, and what they start runs in this image."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from ..common.slurm import SIZES_TASKS, of_this_job
from .slurm_client import RELAY, NoRelay, about_the_relay, on_host
from .slurm_variables import changes

BATCH_SCRIPT = "ENVKIT_BATCH_SCRIPT"
"""In a job that was submitted from inside: the path of the user's script on the node."""
_WRAP = re.compile(r"--wr(ap?)?(=(?P<command>.*))?", re.DOTALL)
_STARTS_ITS_OWN_CONTAINERS = re.compile(r"\benvkit (job|launch|run)\b")
_OF_ENVKITS_JOB = ("MASTER_ADDR", "MASTER_PORT", "NNODES", "ENVKIT_NODES", "ENVKIT_JOB_DIR")


class Refused(Exception):
    pass


def main() -> int:
    program, arguments = os.path.basename(sys.argv[0]), sys.argv[1:]
    try:
        if program == "sbatch":
            return _sbatch(arguments)
        if program == "srun":
            return _srun(arguments)
        return on_host(
            _script(shlex.join([program, *arguments])), with_input=program == "scontrol" and not arguments
        )
    except BrokenPipeError:
        return 141
    except NoRelay:
        reason = (
            "The process that runs Slurm's commands for this container is not on this node, or has ended."
        )
    except Refused as refusal:
        reason = str(refusal)
    print(f"envkit: error: {program}: {reason}", file=sys.stderr)
    return 1


def _sbatch(arguments: list[str]) -> int:
    options, rest = _split("sbatch", arguments)
    if {"-h", "--help", "--usage", "-V", "--version"} & set(options):
        return on_host(_script(shlex.join(["sbatch", *arguments])))
    name, text, options = _batch_script(options, rest)
    # sbatch itself says what is wrong with a script that names no interpreter.
    if text.startswith("#!") and not _STARTS_ITS_OWN_CONTAINERS.search(text):
        text = _in_the_image(text)
    command = f'{shlex.join(["sbatch", *options])} "${{0%/*}}"/files/{shlex.join([name, *rest[1:]])}'
    dropped = [*of_this_job(os.environ), *_OF_ENVKITS_JOB] if "SLURM_JOB_ID" in os.environ else []
    return on_host(_script(command, dropped, here=True), files={name: os.fsencode(text)})


def _batch_script(options: list[str], rest: list[str]) -> tuple[str, str, list[str]]:
    """Its name, which is the job's by default, its text, and the other options."""
    for at, option in enumerate(options):
        if wrap := _WRAP.fullmatch(option):
            end = at + 2 if wrap["command"] is None else at + 1
            if rest or end > len(options):
                raise Refused("--wrap takes one command, and no script.")
            command = options[at + 1] if wrap["command"] is None else wrap["command"]
            return "wrap", f"#!/bin/sh\n{command}\n", [*options[:at], *options[end:]]
    if not rest:
        return "sbatch", os.fsdecode(sys.stdin.buffer.read()), options
    try:
        return os.path.basename(rest[0]), os.fsdecode(Path(rest[0]).read_bytes()), options
    except OSError as error:
        raise Refused(f"Cannot read {rest[0]}: {error.strerror}.") from None


def _in_the_image(text: str) -> str:
    """A script with the same directives, which runs `text` in a container."""
    first, *lines = text.split("\n")
    directives = []
    for line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            break
        directives.append(line)
    interpreter = shlex.join(first.removeprefix("#!").strip().split(maxsplit=1))
    return "\n".join(
        [
            "#!/bin/bash",
            *directives,
            f"{BATCH_SCRIPT}=$(mktemp /tmp/envkit-script.XXXXXX) && export {BATCH_SCRIPT} || exit",
            f'printf %s {shlex.quote(text)} >"${BATCH_SCRIPT}"',
            f'exec {shlex.join(_entry())} {interpreter} "${BATCH_SCRIPT}" "$@"\n',
        ]
    )


def _srun(arguments: list[str]) -> int:
    words = ["srun"]
    dropped: list[str] = []
    if "SLURM_STEP_ID" in os.environ:
        # This step holds the job's CPUs, for which another would wait for ever.
        words = ["env", "SLURM_OVERLAP=1", "srun"]
        dropped = [*filter(SIZES_TASKS.fullmatch, os.environ), "SLURM_CPUS_PER_TASK"]
    # A colon separates the parts of a heterogeneous job.
    colons = [at for at, word in enumerate(arguments) if word == ":"]
    for start, end in zip([-1, *colons], [*colons, len(arguments)], strict=True):
        options, command = _split("srun", arguments[start + 1 : end])
        if "--multi-prog" in options:
            raise Refused("--multi-prog would run outside the image. Choose by $SLURM_PROCID in a script.")
        if command and ("SLURM_JOB_ID" in os.environ or "SLURM_JOB_NAME" not in os.environ):
            options.insert(0, f"--job-name={os.path.basename(command[0])}")
        words += [*options, *(_entry() if command else ()), *command, *arguments[end : end + 1]]
    return on_host(_script(shlex.join(words), dropped, here=True), with_input=True)


def _split(program: str, arguments: list[str]) -> tuple[list[str], list[str]]:
    """The options with their values, and all from the script or command on."""
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        if arguments[at] == "--":
            return arguments[:at], arguments[at + 1 :]
        at += 2 if _takes_the_next_word(program, arguments[at]) else 1
    return arguments[:at], arguments[at:]


def _takes_the_next_word(program: str, option: str) -> bool:
    """The host's Slurm is asked, which knows its release's options, its plug-ins' and their abbreviations.

    It prints its version unless the option takes that word. With no script or command, nothing starts.
    """
    if option.startswith("--") and "=" in option:
        return False
    if _WRAP.fullmatch(option):
        return True
    return on_host(f"exec {program} {shlex.quote(option)} --version >/dev/null 2>&1\n") != 0


def _entry() -> list[str]:
    """The words that start a command in this image, on any node."""
    printed = bytearray()
    on_host(f"exec {shlex.join(about_the_relay()[1:])}\n", output=printed.extend)
    if not printed:
        raise Refused("It cannot start this image from here. Use `envkit job` on the host.")
    return ["/bin/bash", os.fsdecode(bytes(printed))]


def _script(command: str, dropped: Sequence[str] = (), *, here: bool = False) -> str:
    """It unsets the host's variables in `dropped`. With `here`, the host must have the working folder."""
    folder = f"cd {shlex.quote(os.getcwd())} {'|| exit' if here else '2>/dev/null'}"
    return "\n".join(
        [folder, f"unset -v {shlex.join(dropped)}", *changes(RELAY, os.environ), f"exec {command}\n"]
    )
