"""envkit check"""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envkit.cli.run import BindOption, EditableOption, EnvOption, RunnerOption, run_options
from envkit.cli.terminal import ImageArgument, JsonFlag, PlatformOption, emit, print_table
from envkit.errors import InputError

if TYPE_CHECKING:
    from envkit.check.report import Report

SHOWN_LINES = 20


def command(
    image: ImageArgument,
    no_gpu: Annotated[bool, typer.Option("--no-gpu", help="Run only what needs no GPU.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Run the checks whose name holds this.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0.1, help="The time limit of each check.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    as_json: JsonFlag = False,
    runner: RunnerOption = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
) -> None:
    """Run an image's import and GPU checks.

    Exit status: 0 passed, 1 a check failed, 3 GPU checks could not run and --no-gpu was not given.
    """
    from envkit.cache import Cache
    from envkit.check import report as reports
    from envkit.check.image import Selection, check_image
    from envkit.config import load_config
    from envkit.files import write_text

    if junit and junit.is_dir():
        raise InputError(f"--junit {junit} is a folder.", remedy="Name a file.")
    cache, options = Cache(load_config()), run_options(runner, platform, bind, env, editable)
    selection = Selection(no_gpu, tuple(only or ()), timeout)
    report = check_image(image, cache, options, selection)
    if junit:
        write_text(junit, reports.junit(report, Path(image).name))
    emit(asdict(report)) if as_json else show(report)
    raise typer.Exit(report.status)


def show(report: "Report") -> None:
    failed = [result for result in report.checks if result.status == "failed"]
    for result in failed:
        if lines := result.output.splitlines()[-SHOWN_LINES:]:
            print(f"--- {result.node} {result.name}".replace("  ", " "), *lines, "", sep="\n")
    first = 0 if any(result.node for result in report.checks) else 1
    rows = (
        (it.node, it.name, "GPU" if it.gpu else "CPU", it.status, f"{it.seconds:.1f} s", it.detail[:200])
        for it in report.checks
    )
    print_table(("NODE", "CHECK", "ON", "STATUS", "TIME", "DETAIL")[first:], (row[first:] for row in rows))
    counts = Counter(result.status for result in report.checks)
    print("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()))
    if nodes := sorted({result.node for result in failed if result.node}):
        print(f"Bad nodes: {', '.join(nodes)}")
    for cause, remedy in {result.cause: result.remedy for result in report.checks if result.cause}.items():
        print(f"cause: {cause}\n  hint: {remedy}")
    if report.status == 3:
        print("GPU checks could not run, so this is no pass. --no-gpu checks only the rest.", file=sys.stderr)
