"""envkit push"""

import dataclasses
from typing import Annotated

import typer

from envkit.cache import Cache
from envkit.cli.terminal import ImageArgument, JsonFlag, PlatformOption, emit
from envkit.config import load_config
from envkit.errors import InputError

PlainHttpFlag = Annotated[
    bool, typer.Option("--plain-http", help="Use HTTP, which shows your login to the network.")
]


def command(
    image: ImageArgument,
    reference: Annotated[str, typer.Argument(metavar="REF", help="REGISTRY/NAME:TAG")],
    format: Annotated[
        str | None, typer.Option("--format", metavar="oci|sif", help="A stack goes as oci, a file as it is.")
    ] = None,
    platform: PlatformOption = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop the tag's images for other CPUs.")] = False,
    plain_http: PlainHttpFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Send an image to a registry. A stack sends every platform that has been built."""
    from envkit.registry.push import push
    from envkit.registry.sources import PushFormat

    formats: dict[str | None, PushFormat | None] = {None: None, "oci": "oci", "sif": "sif"}
    if (word := format and format.strip().lower()) not in formats:
        raise InputError(f"Cannot push the format '{format}'.", remedy="Use --format oci or --format sif.")
    cache = Cache(load_config())
    with cache.in_use():
        pushed = push(
            image,
            reference,
            cache,
            format=formats[word],
            platform=platform,
            replace=replace,
            plain_http=plain_http,
        )
    if as_json:
        emit(dataclasses.asdict(pushed))
    else:
        print(pushed.reference)
