"""envkit pull"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from envkit.cache import Cache
from envkit.cli.push import PlainHttpFlag
from envkit.cli.terminal import JsonFlag, PlatformOption, emit
from envkit.config import load_config


def command(
    reference: Annotated[
        str, typer.Argument(metavar="REF", help="REGISTRY/NAME:TAG or REGISTRY/NAME@DIGEST")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the SIF.")] = Path(),
    platform: PlatformOption = None,
    plain_http: PlainHttpFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Fetch a SIF from a registry, or an OCI image as a SIF."""
    from envkit.registry.pull import pull

    cache = Cache(load_config())
    with cache.in_use():
        pulled = pull(reference, out, cache, platform=platform, plain_http=plain_http)
    if as_json:
        emit(dataclasses.asdict(pulled))
    else:
        print(pulled.path)
