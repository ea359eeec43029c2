"""The options that every command takes. They act as they are parsed, and no command's function sees them."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from envkit.cli.help_page import COMMON, help_text
from envkit.support.progress import log

_USE_NO_CACHE = {"list", "sites", "schema", "completion", "explain"}
"""These accept the options, so that a script can always give them, but their help leaves them out."""


def _offline(given: bool) -> None:
    if given:
        os.environ["ENVKIT_OFFLINE"] = "1"


def _cache_dir(folder: Path | None) -> None:
    if folder:
        os.environ["ENVKIT_CACHE_DIR"] = os.path.abspath(os.path.expanduser(folder))


def _verbose(given: bool) -> None:
    if given:
        log.setLevel(logging.DEBUG)


def _quiet(given: bool) -> None:
    if given:
        log.setLevel(logging.WARNING)


def _help(context: typer.Context, given: bool) -> None:
    if given:
        print(help_text(context.command_path.removeprefix("envkit "), context.command))
        raise typer.Exit


def _option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, expose_value=False, is_eager=True, rich_help_panel=COMMON, **settings)


def _declared(
    offline: Annotated[bool, _option("--offline", callback=_offline, help="Use only the cache.")] = False,
    cache_dir: Annotated[
        Path | None, _option("--cache-dir", callback=_cache_dir, metavar="DIR", help="Use this cache.")
    ] = None,
    verbose: Annotated[
        bool, _option("--verbose", "-v", callback=_verbose, help="Also show each process that starts.")
    ] = False,
    quiet: Annotated[
        bool, _option("--quiet", "-q", callback=_quiet, help="Show only results, warnings and errors.")
    ] = False,
    help: Annotated[bool, _option("--help", "-h", callback=_help, help="Show this help.")] = False,
) -> None: ...


def add_common_options(command: Any) -> None:
    """To Typer's command, and to its subcommands."""
    app = typer.Typer(add_completion=False)
    app.command()(_declared)
    options: list[Any] = typer.main.get_command(app).params
    for option in options:
        option.hidden = command.name in _USE_NO_CACHE and option.name != "help"
    for it in (command, *getattr(command, "commands", {}).values()):
        it.add_help_option = False
        it.params += options
