"""envkit env"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from envkit.cli.terminal import JsonFlag, StackArgument, emit


def command(
    stack: StackArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the environment will stay.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the virtual environment in DIR.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use only the cache.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make an ordinary virtual environment, with the locked Python, wheels and compiled extensions."""
    from envkit.cache import Cache
    from envkit.config import load_config
    from envkit.export.venv import make_env
    from envkit.project import open_locked

    cache = Cache(load_config())
    locked = open_locked(stack, cache, offline=offline)
    with cache.in_use():
        made = make_env(locked, folder, cache, force=force, offline=offline)
    if as_json:
        emit({"path": made.folder, "python": made.python, "packages": made.packages, "needs": made.needs})
        return
    print(f"Made {made.folder}: Python {locked.lock.stack.python}. Packages: {len(made.packages)}.")
    if made.needs:
        print(f"The image would also have these, which this machine must provide: {', '.join(made.needs)}.")
    print(f"Next: source {shlex.quote(str(made.folder / 'bin/activate'))}")
