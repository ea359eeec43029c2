"""Runs one command, and turns whatever goes wrong into a message and an exit status."""

import difflib
import errno
import importlib
import os
import signal
import sys
from typing import Any

from envkit.cli import COMMANDS, style
from envkit.cli.allocator import limit_retention
from envkit.cli.pipes import quiet_when_closed
from envkit.cli.reporting import emit, reporting
from envkit.cli.stack_argument import with_stack
from envkit.support.errors import EnvkitError, InputError
from envkit.support.linux import require_linux
from envkit.support.parallel import is_out_of_threads
from envkit.support.process import stop_all
from envkit.support.wording import plain_validation

_ANY_SYSTEM = {"lock", "add", "remove", "why", "diff", "render", "init", "list", "explain", "export"}
_ANY_SYSTEM |= {"tree", "outdated", "cache", "sites", "schema", "completion"}
"""The commands that need no Linux. `export` asks for itself, if it has to compile."""

_MORE_PROCESSES = (
    "The limit on processes and threads is too low. Raise `ulimit -u`, end other programs, "
    "or run this in a batch job."
)
_OS_REMEDIES = {
    errno.EAGAIN: _MORE_PROCESSES,
    errno.EMFILE: "Raise the limit on open files with `ulimit -n`.",
    errno.ENOSPC: "Free some space, run `envkit cache prune`, or point ENVKIT_CACHE_DIR at a larger disk.",
    errno.EDQUOT: "Run `envkit cache prune`, or point ENVKIT_CACHE_DIR at a disk with a larger quota.",
    errno.EROFS: "Write somewhere else. ENVKIT_CACHE_DIR moves the cache.",
    errno.EACCES: "Check the permissions, or write somewhere else. ENVKIT_CACHE_DIR moves the cache.",
}


def load(name: str) -> Any:
    """Typer's command of that name, with the common options."""
    import typer

    from envkit.cli.common_options import add_common_options

    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        remedy = f"Did you mean `envkit {close[0]}`?" if close else "See `envkit --help`."
        raise InputError(
            f"Unknown {'option' if name.startswith('-') else 'command'} '{name}'.", remedy=remedy
        )
    app = importlib.import_module(f"envkit.cli.{name}").command
    if not isinstance(app, typer.Typer):
        app, function = typer.Typer(add_completion=False), app
        app.command(name)(function)
    command = typer.main.get_command(app)
    add_common_options(command)
    return command


def _command_first(words: list[str]) -> list[str]:
    """`envkit --offline build` means `envkit build --offline`."""
    place = 0
    while place < len(words) and words[place].startswith("-"):
        place += 2 if words[place] == "--cache-dir" else 1
    has_command = place < len(words) and words[place] in COMMANDS
    return [words[place], *words[:place], *words[place + 1 :]] if has_command else words


def _own(arguments: list[str]) -> list[str]:
    """Without the words of the command to run."""
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def _run(name: str, arguments: list[str]) -> int:
    """Completes `arguments` in place, so that the caller can tell which of them are envkit's."""
    if name in COMMANDS and name not in _ANY_SYSTEM and not {"-h", "--help"} & set(_own(arguments)):
        require_linux(f"`envkit {name}`")
    with reporting():
        command = load(name)
        if hasattr(command, "commands") and not arguments:
            arguments.append("--help")
        arguments[:] = with_stack(command, arguments)
        try:
            return int(command.main(arguments, prog_name=f"envkit {name}", standalone_mode=False) or 0)
        except Exception as error:
            # The class of Typer's usage errors differs between releases. All have this method.
            if not hasattr(error, "format_message"):
                raise
            context = getattr(error, "ctx", None)
            message = plain_validation(" ".join(error.format_message().split()))
            raise InputError(
                message if message.endswith((".", "?", ")")) else f"{message}.",
                remedy=f"See `{context.command_path if context else f'envkit {name}'} --help`.",
            ) from None


def _explained(problem: BaseException) -> EnvkitError | None:
    """What the machine refused, in words for a user. None for a fault of envkit's own."""
    if isinstance(problem, OSError):
        where = f": {problem.filename}" if problem.filename else ""
        message, remedy = f"{problem.strerror or problem}{where}.", _OS_REMEDIES.get(problem.errno or 0, "")
    elif is_out_of_threads(problem):
        message, remedy = "Cannot start another thread.", _MORE_PROCESSES
    elif isinstance(problem, MemoryError):
        message, remedy = "Out of memory.", "Raise `ulimit -v`, or run this in a batch job with more memory."
    elif isinstance(problem, RuntimeError) and "home directory" in str(problem):
        message, remedy = "This user has no home folder.", "Set HOME to a folder that you can write."
    else:
        return None
    return EnvkitError(message, remedy=remedy, cause="system-error")


def _fail(error: EnvkitError, arguments: list[str]) -> int:
    cause = "" if error.cause == error.default_cause else error.cause
    print(style.problem("error", cause, error.message, error.remedy, sys.stderr), file=sys.stderr)
    if "--json" in _own(arguments):
        emit({"error": {"cause": error.cause, "message": error.message, "remedy": error.remedy}})
    return error.exit_status


def dispatch(words: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    limit_retention()
    name, *arguments = _command_first(words)
    with quiet_when_closed():
        try:
            return _run(name, arguments)
        except KeyboardInterrupt:
            stop_all()
            return 130
        except EnvkitError as error:
            return _fail(error, arguments)
        except BaseException as problem:  # A panic in a Rust library is not an Exception.
            explained = _explained(problem)
            if explained is None or isinstance(problem, BrokenPipeError) or os.environ.get("ENVKIT_DEBUG"):
                raise
            stop_all()
            return _fail(explained, arguments)
