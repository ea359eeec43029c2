"""envkit verify"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envkit.api.image import Image
from envkit.cli.terminal import JsonFlag, PlatformOption, report


def command(
    image: Annotated[str, typer.Argument(metavar="IMAGE_FILE", help="A SIF, a squashfs or an OCI layout.")],
    platform: PlatformOption = None,
    sources: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder of the image's definition, for its local sources.")
    ] = Path(),
    json: JsonFlag = False,
) -> None:
    """Rebuild an image from the lock inside it, and compare. Exits with 1 if it was not reproduced."""
    verdict = Image.open(image, platform=platform).verify(sources=sources)
    lines = [f"{'Reproduced' if verdict.reproduced else 'Not reproduced'}. {verdict.message}"]
    for path in verdict.differences:
        # A path from someone else's image may hold characters that a terminal would act on.
        shown = path if path.isprintable() else ascii(path)
        lines.append(f"  {shown}  ({verdict.packages.get(path, 'in no package')})")
    if verdict.lock_digest:
        lines.append(f"Its lock is {verdict.lock_digest}, built for {verdict.platform}.")
    report(asdict(verdict), json, *lines)
    raise typer.Exit(0 if verdict.reproduced else 1)
