"""envkit push"""

import dataclasses
from typing import Annotated

import typer

from envkit.api.image import Image
from envkit.cli.terminal import EnvironmentOption, ImageArgument, JsonFlag, PlatformOption, report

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
    no_attachments: Annotated[
        bool, typer.Option("--no-attachments", help="Leave out the SBOM and the provenance.")
    ] = False,
    environment: EnvironmentOption = None,
) -> None:
    """Send an image to a registry. A stack sends every platform that has been built."""
    opened = Image.open(image, environment=environment, platform=platform)
    pushed = opened.push(
        reference, format=format, replace=replace, plain_http=plain_http, attach=not no_attachments
    )
    report(dataclasses.asdict(pushed), as_json, pushed.reference)
