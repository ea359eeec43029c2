"""`envkit audit`."""

import dataclasses
from typing import Annotated

import typer

from envkit.cli.table import print_table
from envkit.cli.terminal import JsonFlag, PlatformOption, emit


def command(
    context: typer.Context,
    reference: Annotated[
        str, typer.Argument(metavar="IMAGE_OR_VENV", help="A stack, a built image or a virtual environment.")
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
) -> None:
    """Find libraries that will not load, without running them."""
    from envkit.audit import audit, list_targets, open_subject
    from envkit.cache import Cache
    from envkit.config import load_config

    cache = Cache(load_config())
    context.with_resource(cache.in_use())
    names = [name for text in gpus or () for name in text.split(",")]
    subject, allow = open_subject(reference, cache, gpus=names, platform=platform, driver=driver)
    if targets:
        listed = list_targets(subject, cache)
        if as_json:
            emit({"targets": [target._asdict() for target in listed]})
        else:
            rows = ((t.cpu, t.alignment, _printable(t.file), " ".join([*t.cubins, *t.ptx])) for t in listed)
            print_table(("CPU", "ALIGNMENT", "FILE", "GPU CODE"), rows)
        return
    findings = audit(subject, cache, allow)
    errors = sum(finding.severity == "error" for finding in findings)
    if as_json:
        emit(
            {
                "platform": subject.cpu,
                "gpus": subject.gpus,
                "findings": list(map(dataclasses.asdict, findings)),
            }
        )
    else:
        for finding in reversed(findings):
            print(_printable(f"{finding.severity} [{finding.cause}]: {finding.file}\n  {finding.message}"))
        scope = f"and {', '.join(subject.gpus)}" if subject.gpus else "(add --gpu to judge GPU code)"
        print(f"Errors: {errors}, warnings: {len(findings) - errors}, for {subject.cpu} {scope}.")
    raise typer.Exit(1 if errors else 0)


def _printable(text: str) -> str:
    """File names need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()
