"""envkit size"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from envkit.api.image import Image
from envkit.cli.table import print_table
from envkit.cli.terminal import EnvironmentOption, ImageArgument, JsonFlag, PlatformOption, emit
from envkit.support.files import human_size

if TYPE_CHECKING:
    from envkit.diagnose.sizes import PackageSize

_BAR_WIDTH = 30


def _cells(name: str, packages: "Sequence[PackageSize]") -> list[str]:
    """The name, and the sum of the packages' sizes."""
    cells = [name, human_size(sum(it.bytes for it in packages))]
    if packages[0].packed_bytes is not None:
        cells.append(human_size(sum(it.packed_bytes or 0 for it in packages)))
    return cells


def command(
    image: ImageArgument,
    platform: PlatformOption = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many packages to draw.")] = 20,
    json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Show what takes the room in an image, largest first."""
    packages = Image.open(image, environment=environment, platform=platform).size()
    if json:
        emit({"packages": [asdict(it) for it in packages], "bytes": sum(it.bytes for it in packages)})
        return
    largest, rest = max(packages[0].bytes, 1), packages[top:]
    rows = [[*_cells(it.name, [it]), "#" * round(_BAR_WIDTH * it.bytes / largest)] for it in packages[:top]]
    if rest:
        rows.append([*_cells(f"{len(rest)} more", rest), ""])
    rows.append([*_cells("total", packages), ""])
    sizes = ["UNPACKED"] if packages[0].packed_bytes is None else ["UNPACKED", "PACKED"]
    print_table(["PACKAGE", *sizes, ""], rows)
