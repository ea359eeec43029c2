"""Checking an image on this machine."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

from envkit.check import all_reduce
from envkit.check.check_report import CheckResult, Report, read_report
from envkit.container.options import RunOptions
from envkit.container.prepare import prepared
from envkit.container.session import run_prepared
from envkit.images.interface import AnyImage
from envkit.in_image.common import layout
from envkit.overlays.laying import lay_over
from envkit.plan.image import check_runner
from envkit.sandbox.runner import Bind
from envkit.support.errors import BuildError, InputError


def runner_command() -> list[str]:
    """Starts this envkit's check runner in an image, since an older image's own checks less."""
    name = f"{layout.ENVKIT}/inside/check_runner.py"
    start = f"import sys; sys.path[:] = filter(None, sys.path); __file__ = {name!r}; exec(sys.argv.pop(1))"
    return [layout.PYTHON, "-c", start, check_runner()]


@dataclass(frozen=True)
class Selection:
    no_gpu: bool = False
    only: tuple[str, ...] = ()
    timeout: float | None = None
    """Seconds for each check."""

    def arguments(self) -> list[str]:
        """For the image's check runner, which does not know the all-reduce."""
        only = [pattern for pattern in self.only if not _selects_all_reduce(pattern)]
        if self.only and not only:
            only = ["gpu driver"]
        words = [f"--only={pattern}" for pattern in only]
        if self.no_gpu:
            words.insert(0, "--no-gpu")
        return [*words, f"--timeout={self.timeout}"] if self.timeout else words

    @property
    def all_reduce_seconds(self) -> int:
        return math.ceil(self.timeout or all_reduce.DEFAULT_SECONDS)


def _selects_all_reduce(pattern: str) -> bool:
    """Only its whole name does, since a part of it may be meant for one of the image's own checks."""
    return pattern.strip("*") == all_reduce.NAME


def run_checks(image: AnyImage, options: RunOptions, selection: Selection) -> Report:
    """Runs the image's own checks and then NCCL, in the surroundings that `envkit run` gives a command."""
    image, options = lay_over(image, options)
    cache = image.cache
    with prepared(image, options) as ready, cache.scratch("check") as scratch:
        options = replace(options, binds=(*options.binds, Bind(scratch, "/run/envkit", writable=True)))
        command = [*runner_command(), "--report=/run/envkit/report.json", *selection.arguments()]
        status = run_prepared(ready, command, cache, options)
        if (scratch / "report.json").exists():
            report = read_report(scratch / "report.json")
            if not _wants_all_reduce(report, selection):
                return report
            command = all_reduce.command(len(report.gpus), selection.all_reduce_seconds)
            started = time.monotonic()
            status = run_prepared(ready, [*command, "/run/envkit/all-reduce.json"], cache, options)
            if status not in (130, 143):
                return _with_all_reduce(report, scratch / "all-reduce.json", time.monotonic() - started)
    if status in (130, 143):
        raise KeyboardInterrupt
    error = InputError if status == InputError.exit_status else BuildError
    raise error(f"The checks did not run: the check runner ended with status {status}. Its words are above.")


def _wants_all_reduce(report: Report, selection: Selection) -> bool:
    if selection.only:
        return bool(report.gpus) and any(map(_selects_all_reduce, selection.only))
    has_torch = any((check.name, check.status) == ("import torch", "passed") for check in report.checks)
    return bool(report.gpus) and has_torch


def _with_all_reduce(report: Report, path: Path, seconds: float) -> Report:
    network = None
    if not (result := all_reduce.read_result(path.read_text()) if path.exists() else None):
        check = CheckResult(all_reduce.NAME, "failed", True, "it gave no result")
    elif not result.on_gpus:
        check = CheckResult(all_reduce.NAME, "failed", True, "the image has no torch")
    else:
        network = all_reduce.summarise({"": result})
        check = all_reduce.sums_check(result, 1, network)
    return replace(
        report,
        status=1 if check.status == "failed" else report.status,
        checks=(*report.checks, replace(check, seconds=round(seconds, 2))),
        network=network,
    )
