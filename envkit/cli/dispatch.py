"""Runs one command, and turns whatever goes wrong into a message and an exit status."""

import errno
import importlib
import os
import signal
import sys
from typing import TYPE_CHECKING

from envkit.cli import COMMANDS
from envkit.cli.allocator import limit_retention
from envkit.cli.pipes import quiet_when_closed
from envkit.cli.reporting import emit, reporting
from envkit.cli.stack_argument import with_stack
from envkit.support.errors import EnvkitError, InputError
from envkit.support.linux import require_linux
from envkit.support.parallel import is_out_of_threads
from envkit.support.process import stop_all

if TYPE_CHECKING:
    import typer

_ANY_SYSTEM = {"lock", "add", "remove", "why", "diff", "render", "init", "list", "explain", "export"}
_ANY_SYSTEM |= {"cache", "sites", "schema", "completion"}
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


def load(name: str) -> "typer.Typer":
    import typer

    if name not in COMMANDS:
        import difflib

        close = difflib.get_close_matches(name, COMMANDS, n=1)
        remedy = f"Did you mean `envkit {close[0]}`?" if close else "See `envkit --help`."
        raise InputError(f"Unknown command '{name}'.", remedy=remedy)
    command = importlib.import_module(f"envkit.cli.{name}").command
    if isinstance(command, typer.Typer):
        return command
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(name, context_settings={"help_option_names": ["-h", "--help"]})(command)
    return app


def _run(name: str, arguments: list[str], own_arguments: list[str]) -> int:
    try:
        if name in COMMANDS and name not in _ANY_SYSTEM and not {"-h", "--help"} & set(own_arguments):
            require_linux(f"`envkit {name}`")
        with reporting():
            import typer

            command = typer.main.get_command(load(name))
            command.main(with_stack(command, arguments), prog_name=f"envkit {name}")
    except SystemExit as done:
        # Typer has shown a usage error by now. Its class is private, so it is known by this method.
        describe = getattr(done.__context__, "format_message", None)
        if describe and "--json" in own_arguments:
            _emit_error(InputError(describe(), remedy=f"See `envkit {name} --help`."))
        return int(done.code or 0)
    return 0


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


def _emit_error(error: EnvkitError) -> None:
    emit({"error": {"cause": error.cause, "message": error.message, "remedy": error.remedy}})


def _fail(error: EnvkitError, as_json: bool) -> int:
    label = "" if error.cause == error.default_cause else f" [{error.cause}]"
    hint = f"\n  hint: {error.remedy}" if error.remedy else ""
    print(f"error{label}: {error.message}{hint}", file=sys.stderr)
    if as_json:
        _emit_error(error)
    return error.exit_status


def dispatch(name: str, arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    limit_retention()
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    with quiet_when_closed():
        try:
            return _run(name, arguments, own_arguments)
        except KeyboardInterrupt:
            stop_all()
            return 130
        except EnvkitError as error:
            return _fail(error, "--json" in own_arguments)
        except BaseException as problem:  # A panic in a Rust library is not an Exception.
            explained = _explained(problem)
            if explained is None or isinstance(problem, BrokenPipeError) or os.environ.get("ENVKIT_DEBUG"):
                raise
            stop_all()
            return _fail(explained, "--json" in own_arguments)
