"""`envkit doctor`."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer

from envkit.api.machine import examine_machine
from envkit.cli import style
from envkit.cli.table import print_table
from envkit.cli.terminal import EnvironmentOption, JsonFlag, emit
from envkit.diagnose.doctor.report import Report
from envkit.diagnose.finding import has_error
from envkit.model.pyproject import find_project
from envkit.support.files import human_size


def command(
    stack: Annotated[
        str | None,
        typer.Argument(
            metavar="[STACK]", help="A shipped name, or the path of a definition, a lock or an image."
        ),
    ] = None,
    json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Say whether this machine can run a stack. Exits with 1 if a finding is an error."""
    stack = stack or (os.path.relpath(project) if (project := find_project()) else None)
    report = examine_machine(stack, environment=environment)
    failed = has_error(report.findings)
    if json:
        findings = [dataclasses.asdict(found) | {"remedy": found.remedy} for found in report.findings]
        emit(dataclasses.asdict(report) | {"findings": findings})
    else:
        print_table((), _rows(report))
        for found in report.findings:
            print(f"\n{style.problem(found.severity, found.cause, found.message, found.remedy)}")
        if stack:
            print(f"\nThis machine {'cannot' if failed else 'can'} run {stack} on a GPU.")
    raise typer.Exit(int(failed))


def _rows(report: Report) -> Iterator[tuple[str, str]]:
    host, nvidia = report.host, report.host.nvidia
    yield "CPU", f"{host.cpu}, {host.cores} cores, {human_size(host.free_memory)} of memory free"
    yield "System", f"Linux {host.kernel}, glibc {host.glibc}, {host.page_size >> 10} KiB pages"
    for gpu, count in Counter(nvidia.gpus).items():
        details = (
            gpu.name,
            gpu.capability and f"sm_{gpu.number}",
            gpu.memory and f"{gpu.memory / 2**30:.0f} GiB",
        )
        yield "GPU", f"{count} x {', '.join(str(detail) for detail in details if detail)}"
    driver = (
        nvidia.version,
        nvidia.cuda and f"for CUDA {nvidia.cuda}",
        f"forward compatibility on module {nvidia.kernel_module}" if host.forward_compatibility else "",
        str(nvidia.library or ""),
    )
    yield "Driver", ", ".join(filter(None, driver)) or "none"
    yield "Fast network", host.fabric.describe()
    yield "User namespaces", "yes" if host.user_namespaces else "no"
    yield (
        "Container tools",
        ", ".join(f"{name} {version}" for name, version in host.engines.items()) or "none",
    )
    titles = {
        "cache": "Cache",
        "tmp": "Unpacked files",
        "jit": "Kernel caches",
        "apptainer": "Apptainer's tmp",
    }
    for key, title in titles.items():
        space = host.space[key]
        files = "" if space.free_files is None else f" and {space.free_files:,} files"
        yield title, f"{space.path} ({space.file_system or 'unknown'}), {human_size(space.free)}{files} free"
    for feature, values in report.variants["nvidia"].items():
        shown = values if len(values) <= 4 else [values[0], "...", values[-1]]
        yield "Wheel variants", f"nvidia :: {feature} :: {', '.join(shown)}"
    if nvidia.gpus:
        yield "Stacks that fit", ", ".join(report.stacks) or "none"
