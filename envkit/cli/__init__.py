"""The command line: the only part of envkit that prints or exits.

A command is the function or Typer app `command` in the module of its name, imported only when it is used.
"""

import atexit
import gc
import sys

from envkit.cli.commands import COMMANDS as COMMANDS
from envkit.cli.commands import EXAMPLES, GROUPS
from envkit.cli.pipes import print_any_text, quiet_when_closed
from envkit.cli.style import paint
from envkit.support.version import __version__


def usage() -> str:
    lines = ["Locked, reproducible CUDA images for LLM training.", ""]
    lines.append(f"{paint('Usage:', 'green')} envkit COMMAND [OPTIONS] [ARGUMENTS]")
    for title, commands in GROUPS.items():
        lines += ["", paint(f"{title}:", "green")]
        lines += [f"  {paint(name.ljust(12), 'cyan')}{summary}" for name, summary in commands.items()]
    lines += ["", paint("To start, in the folder of your pyproject.toml:", "green")]
    lines += [f"  envkit {EXAMPLES[name][0]}" for name in ("init", "lock", "run")]
    lines += ["", "`envkit COMMAND --help` has options and examples."]
    return "\n".join([*lines, "`envkit --version` prints the version."])


def main() -> None:
    # The first word is matched by hand, so that --help and a plain `list` import next to nothing.
    words = sys.argv[1:] or ["--help"]
    name, *arguments = [*words[1:], "--help"] if words[0] == "help" else words
    print_any_text()
    with quiet_when_closed():
        if name in ("-h", "--help", "-V", "--version"):
            print(usage() if name in ("-h", "--help") else f"envkit {__version__}")
            return
        if name == "list" and not arguments:
            from envkit.cli.listing import print_stacks

            print_stacks()
            return
    _start_quickly()
    from envkit.cli.dispatch import dispatch

    sys.exit(dispatch([name, *arguments]))


def _start_quickly() -> None:
    """These settings hold for the whole process, so the API leaves them alone."""
    # Imports and file lists make many objects and little garbage, and the last collection frees nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # httpx would import its own command line, and with it rich, click and pygments.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
