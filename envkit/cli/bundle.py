"""envkit bundle"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from envkit.cache import Cache
from envkit.cli.terminal import JsonFlag, PlatformOption, StackArgument, emit
from envkit.config import load_config
from envkit.files import human_size
from envkit.platforms import parse_cpu


def command(
    reference: StackArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the bundle goes.")],
    platform: PlatformOption = None,
    build_on: Annotated[
        str | None, typer.Option(metavar="CPU", help="The CPU of the machine that builds. Default: this one.")
    ] = None,
    no_envkit: Annotated[bool, typer.Option("--no-envkit", help="Leave out envkit itself.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use only the cache.")] = False,
    json: JsonFlag = False,
) -> None:
    """Pack all that a build needs, and envkit itself, into one file for a machine with no network."""
    from envkit.project import choose_platform, open_locked
    from envkit.share.bundle import write_bundle
    from envkit.share.bundle_format import ENVKIT
    from envkit.share.portable import TOP

    cache, host = Cache(load_config()), parse_cpu(build_on) if build_on else None
    locked = open_locked(reference, cache, offline=offline)
    cpu, out = choose_platform(locked.lock, platform), out.resolve()
    manifest = write_bundle(locked, cpu, out, cache, host=host, with_envkit=not no_envkit, offline=offline)
    size, name = out.stat().st_size, shlex.quote(out.name)
    if json:
        emit({"path": out, "size": size, "platform": cpu, "build_on": manifest.host, "envkit": not no_envkit})
        return
    print(f"Wrote {out} ({human_size(size)}). To build the {cpu} image on an {manifest.host} machine:")
    if not no_envkit:
        print(f"  tar -xOf {name} {ENVKIT} | tar -xz")
    print(f"  {'' if no_envkit else f'./{TOP}/'}envkit build --bundle {name}")
