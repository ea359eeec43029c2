from pathlib import Path
from typing import Annotated

import typer

from envkit.cache import Cache
from envkit.cli.terminal import JsonFlag, PlatformOption, StackArgument, emit
from envkit.config import load_config
from envkit.errors import EnvkitError
from envkit.project import choose_platform, open_locked
from envkit.render import render, stale_files
from envkit.render.contents import RECIPES


def command(
    reference: StackArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write, which stands alone.")],
    platform: PlatformOption = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing; fail if DIR is stale.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use only the cache.")] = False,
    json: JsonFlag = False,
) -> None:
    """Write a Dockerfile, an Apptainer definition and a Nix flake, by default for all the stack's CPUs."""
    cache = Cache(load_config())
    locked = open_locked(reference, cache, offline=offline or check)
    targets = [choose_platform(locked.lock, platform)] if platform else None
    if not check:
        files = render(locked, out, cache, targets, offline=offline)
        emit({"path": out, "files": files}) if json else print(*(out / name for name in RECIPES), sep="\n")
    elif stale := stale_files(locked, out, cache, targets, offline=offline):
        lines = [f"{name}: {state}" for name, state in stale.items()]
        more = [f"and {len(lines) - 10} more"] * (len(lines) > 10)
        raise EnvkitError(
            "\n  ".join([f"{out} is stale:", *lines[:10], *more]),
            remedy="Run the same command without --check.",
            cause="stale-render",
        )
    else:
        emit({"path": out, "stale": []}) if json else print(f"{out} is current")
