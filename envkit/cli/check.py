"""envkit check"""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envkit.api.image import Image
from envkit.check.check_report import NetworkReport, Report
from envkit.cli import style
from envkit.cli.job import (
    AccountOption,
    DirectiveOption,
    GpusOption,
    NetworkOption,
    NodesOption,
    QueueOption,
    SiteOption,
    TimeOption,
)
from envkit.cli.run import BindOption, EditableOption, EnvOption, RunnerOption, WithOption, run_settings
from envkit.cli.table import print_table
from envkit.cli.terminal import EnvironmentOption, ImageArgument, JsonFlag, PlatformOption, emit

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
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Check each node of this allocation, or of a new one.")
    ] = False,
    nodes: NodesOption = 1,
    gpus_per_node: GpusOption = None,
    site: SiteOption = None,
    runner: RunnerOption = None,
    platform: PlatformOption = None,
    bind: BindOption = None,
    env: EnvOption = None,
    editable: EditableOption = None,
    network: NetworkOption = None,
    account: AccountOption = None,
    queue: QueueOption = None,
    time: TimeOption = None,
    directive: DirectiveOption = None,
    with_packages: WithOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Run an image's import and GPU checks.

    Exit status: 0 passed, 1 a check failed, 3 GPU checks could not run and --no-gpu was not given.
    """
    settings = run_settings(runner, bind, env, editable, None, with_packages, in_job=slurm)
    report = Image.open(image, environment=environment, platform=platform, editable=editable or ()).check(
        gpu=not no_gpu,
        only=only or (),
        timeout=timeout,
        junit=junit,
        slurm=slurm,
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        site=site,
        network=network,
        account=account,
        queue=queue,
        time=time,
        directives=directive or (),
        **settings,
    )
    emit(asdict(report)) if as_json else show(report)
    raise typer.Exit(report.status)


def show(report: Report) -> None:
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
    if report.network and report.network.expected != "none":
        print(_describe(report.network))
    if report.bad_nodes:
        print(f"Bad nodes: {', '.join(report.bad_nodes)}")
    for cause, remedy in {result.cause: result.remedy for result in report.checks if result.cause}.items():
        print(style.labelled("cause", "red", cause), style.labelled("  hint", "cyan", remedy), sep="\n")
    if report.status == 3:
        print("GPU checks could not run, so this is no pass. --no-gpu checks only the rest.", file=sys.stderr)


def _describe(network: NetworkReport) -> str:
    parts = [f"expected {network.expected}", f"used {network.used or 'none'}"]
    if network.provider:
        parts.append(f"provider {network.provider}")
    parts.append(f"GPUDirect {'on' if network.gpudirect else 'off'}")
    if network.bus_gbps:
        parts.append(f"bus bandwidth {network.bus_gbps} GB/s")
    return f"Network: {', '.join(parts)}"
