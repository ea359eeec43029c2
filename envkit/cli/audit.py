"""`envkit audit`."""

import dataclasses
import sys
from collections import defaultdict
from typing import Annotated

import typer

from envkit.api.auditing import Venv
from envkit.api.image import Image
from envkit.cli import style
from envkit.cli.table import print_table
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, emit
from envkit.diagnose.finding import Finding

_SHOWN_WARNINGS = 3


def command(
    context: typer.Context,
    reference: Annotated[
        str,
        typer.Argument(metavar="[IMAGE_OR_VENV]", help="A stack, a built image or a virtual environment."),
    ],
    gpus: Annotated[
        list[str] | None,
        typer.Option("--gpu", metavar="GPU", help="Such as h100 or sm_90; repeatable. Default: the image's."),
    ] = None,
    platform: PlatformOption = None,
    driver: Annotated[
        str, typer.Option(metavar="VERSION", help="The target's driver, to judge PTX against.")
    ] = "",
    targets: Annotated[
        bool, typer.Option("--list-targets", help="List each file's CPU, alignment and GPU code instead.")
    ] = False,
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Find libraries that will not load, without running them."""
    subject = Venv.find(reference) or Image.open(reference, environment=environment)
    if targets:
        listed = subject.targets(platform=platform)
        if as_json:
            emit({"targets": [target._asdict() for target in listed]})
        else:
            rows = ((t.cpu, t.alignment, _printable(t.file), " ".join([*t.cubins, *t.ptx])) for t in listed)
            print_table(("CPU", "ALIGNMENT", "FILE", "GPU CODE"), rows)
        return
    names = [name for text in gpus or () for name in text.split(",")]
    found = subject.audit(gpus=names, platform=platform, driver=driver)
    errors = len(found.errors)
    if as_json:
        emit({"platform": found.platform, "gpus": found.gpus, "findings": [*map(dataclasses.asdict, found)]})
    else:
        _print_findings(found)
        scope = f"and {', '.join(found.gpus)}" if found.gpus else "(add --gpu to judge GPU code)"
        print(f"Errors: {errors}, warnings: {len(found) - errors}, for {found.platform} {scope}.")
    context.exit(1 if errors else 0)


def _print_findings(findings: list[Finding]) -> None:
    """Errors come last, where they are seen. One package's many warnings of one cause are cut short."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in reversed(findings):
        is_grouped = finding.severity == "warning" and finding.packages
        groups[(finding.cause, finding.packages) if is_grouped else finding].append(finding)
    for group in groups.values():
        for finding in group[:_SHOWN_WARNINGS]:
            print(_printable(style.problem(finding.severity, finding.cause, finding.file)))
            print(_printable(style.wrap(finding.message, style.columns() or sys.maxsize, "  ", "  ")))
        if hidden := group[_SHOWN_WARNINGS:]:
            packages = " and ".join(group[0].packages)
            print(f"  ... and {len(hidden)} more of this cause in {packages}. --json lists them all.")


def _printable(text: str) -> str:
    """File names need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()
