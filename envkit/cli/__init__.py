"""The command line: the only part of envkit that prints or exits.

A command is the function or Typer app `command` in the module of its name, imported only when it is used.
"""

import atexit
import gc
import sys

from envkit.cli.pipes import quiet_when_closed
from envkit.support.version import __version__

COMMANDS = {
    "list": "List the shipped stacks.",
    "init": "Write a new definition, from scratch or from an existing project.",
    "add": "Add packages to a definition, and lock it again.",
    "remove": "Remove packages from a definition, and lock it again.",
    "lock": "Resolve a definition into a hashed lock.",
    "build": "Build images from a stack's lock.",
    "render": "Write a Dockerfile, an Apptainer definition and a Nix flake.",
    "run": "Run a command inside an image.",
    "shell": "Start a shell inside an image.",
    "check": "Run an image's import and GPU checks.",
    "audit": "Find libraries that will not load, without running them.",
    "doctor": "Say whether this machine can run a stack.",
    "explain": "Name the cause of a failure in a log.",
    "why": "Show who needs a package.",
    "tree": "Show the Python packages, and what each requires.",
    "outdated": "List pins with a newer release or a security update.",
    "diff": "Compare two stacks, locks or images.",
    "size": "Show what takes the room in an image.",
    "verify": "Rebuild an image from the lock inside it, and compare.",
    "push": "Send an image to a registry.",
    "pull": "Fetch an image from a registry.",
    "bundle": "Pack all that a build needs into one file.",
    "export": "Write a pylock, an SBOM, a module file, a Jupyter kernel and more.",
    "env": "Make an ordinary virtual environment from a stack.",
    "job": "Write or submit a Slurm or PBS job.",
    "launch": "Run a command on the nodes of this allocation.",
    "sites": "List the clusters that --site knows.",
    "cache": "Show, prune or verify the cache.",
    "schema": "Print the JSON Schema of definitions.",
    "completion": "Print a shell completion script.",
}


def usage() -> str:
    rows = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    return (
        "Usage: envkit COMMAND [ARGS]...\n\nLocked, reproducible CUDA images for LLM training.\n\n"
        f"Commands:\n{rows}\n\nOptions:\n  --version   Print the version.\n"
        "  --help      Print this, or after a command, its options.\n\n"
        "Set ENVKIT_DEBUG=1 to see each process that envkit starts."
    )


def main() -> None:
    # The first word is matched by hand, so that --help and a plain `list` import next to nothing.
    name, *arguments = sys.argv[1:] or ["--help"]
    with quiet_when_closed():
        if name in ("-h", "--help", "--version"):
            print(f"envkit {__version__}" if name == "--version" else usage())
            return
        if name == "list" and not arguments:
            from envkit.cli.listing import print_stacks

            print_stacks()
            return
    _start_quickly()
    from envkit.cli.dispatch import dispatch

    sys.exit(dispatch(name, arguments))


def _start_quickly() -> None:
    """These settings hold for the whole process, so the API leaves them alone."""
    # Imports and file lists make many objects and little garbage, and the last collection frees nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # httpx would import its own command line, and with it rich, click and pygments.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
