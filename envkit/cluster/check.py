"""Checking every node of a Slurm allocation, and the network between them."""

import itertools
import logging
import os
import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envkit.check import all_reduce
from envkit.check.all_reduce import NodeResult
from envkit.check.check_report import CheckResult, NetworkReport, Report, explained, read_report
from envkit.check.checks import Selection, runner_command
from envkit.cluster.image import JobImage
from envkit.cluster.job import Job
from envkit.cluster.schedulers import slurm
from envkit.cluster.schedulers.interface import Share
from envkit.cluster.script import job_script
from envkit.container.description import Container
from envkit.model.config import Site
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support import parallel, process, progress
from envkit.support.errors import BuildError, InputError, NoGpuError
from envkit.support.files import remove

log = logging.getLogger(__name__)

_STEPS_AT_ONCE = 32
Nodes = tuple[str, ...]


@dataclass(frozen=True)
class Step:
    """What a command on some nodes left behind."""

    nodes: Nodes
    status: int
    folder: Path
    seconds: float

    def file(self, node: str, suffix: str) -> Path:
        return self.folder / f"{self.nodes.index(node)}{suffix}"

    def errors(self, node: str) -> str:
        return _ending(self.file(node, ".err")) or _ending(self.folder / "srun")


def _ending(path: Path) -> str:
    return path.read_text(errors="replace")[-32_000:] if path.exists() else ""


@dataclass(frozen=True)
class Allocation:
    image: JobImage
    site: Site
    container: Container
    cache: Cache
    share: Share
    folder: Path
    patience: int
    """Seconds that the others get once one node has finished, so that a hung node does not hang the check."""

    def run(self, command: Sequence[str], nodes: Nodes, port: int = 0) -> Step:
        folder, started = Path(tempfile.mkdtemp(dir=self.folder)), time.monotonic()
        pattern = f"{str(folder).replace('%', '%%')}/%t"
        srun = (
            "--overlap",
            "--kill-on-bad-exit=0",
            f"--wait={self.patience}",
            f"--output={pattern}.out",
            f"--error={pattern}.err",
        )
        container = self.container
        if port:
            container = replace(container, env={**container.env, "MASTER_PORT": str(port)})
        job = Job(
            tuple(command),
            container,
            nodes=len(nodes),
            on_nodes=nodes,
            gpus=self.share.gpus_of(nodes),
            srun_options=srun,
            checking=True,
        )
        (folder / "step.sh").write_text(job_script(job, self.image, self.site, self.cache))
        with (folder / "srun").open("wb") as output:
            status = process.call(["bash", folder / "step.sh"], env=self.share.variables, output=output)
        return Step(nodes, status, folder, round(time.monotonic() - started, 2))


def check_nodes(
    image: JobImage, cache: Cache, site: Site, nodes: int, container: Container, selection: Selection
) -> Report:
    """Uses the allocation that this process is in, or else asks for `nodes` nodes."""
    patience = 2 * selection.all_reduce_seconds
    inside_a_job = bool(os.environ.get("SLURM_JOB_ID"))
    directives = [] if inside_a_job else slurm.job_directives(site, "envkit-check", nodes, None, 1)
    with slurm.allocation(directives) as variables:
        share = slurm.share_of({**os.environ, **variables})
        # Not in the temporary folder, which may be this machine's alone.
        folder = Path(tempfile.mkdtemp(dir=cache.folder(kinds.JOBS)))
        try:
            allocation = Allocation(image, site, container, cache, share, folder, patience)
            return _check(allocation, share.nodes, selection)
        finally:
            remove(folder)


def _check(allocation: Allocation, nodes: Nodes, selection: Selection) -> Report:
    # The image's own checks stay on their node, so a fault of the network must not stop them.
    unconnected = replace(allocation, site=allocation.site.model_copy(update={"network": "tcp"}))
    with progress.step(f"Checking {len(nodes)} nodes"):
        step = unconnected.run([*runner_command(), "--json", *selection.arguments()], nodes)
    if step.status == InputError.exit_status and all(
        step.errors(node).startswith("error: ") for node in nodes
    ):
        raise InputError(step.errors(nodes[0]).removeprefix("error: ").strip())
    reports = {node: _report_of(node, step) for node in nodes}
    checks = [replace(check, node=node) for node, report in reports.items() for check in report.checks]
    statuses = {report.status for report in reports.values()}
    # A node that sees fewer GPUs than its neighbours has lost one, though its own checks pass.
    gpus = max(len(report.gpus) for report in reports.values())
    for node, report in reports.items():
        if len(report.gpus) < gpus and report.status != 1:
            detail = f"this node sees {len(report.gpus)} GPUs, and another {gpus}"
            checks.append(CheckResult("gpu count", "failed", True, detail, node=node))
    failed = {check.node for check in checks if check.status == "failed"}
    network = None
    if sound := tuple(node for node in nodes if node not in failed):
        with progress.step(f"All-reduce on {len(sound)} nodes"):
            more, network = _all_reduce(allocation, sound, gpus, selection.all_reduce_seconds)
        checks += more
    bad = {check.node for check in checks if check.status == "failed"}
    return Report(
        status=1 if bad else NoGpuError.exit_status if NoGpuError.exit_status in statuses else 0,
        checks=tuple(sorted(checks, key=lambda check: nodes.index(check.node))),
        gpus=tuple(name for report in reports.values() for name in report.gpus),
        bad_nodes=tuple(node for node in nodes if node in bad),
        network=network,
    )


def _report_of(node: str, step: Step) -> Report:
    try:
        return read_report(step.file(node, ".out"))
    except (BuildError, OSError):
        return Report(1, (_failure("start the image", node, step),))


def _failure(name: str, node: str, step: Step, gpu: bool = False) -> CheckResult:
    output = step.errors(node)
    detail = output.strip().rpartition("\n")[2] or f"exit status {step.status}, and no output"
    return explained(CheckResult(name, "failed", gpu, detail, step.seconds, output, node=node))


def _result_of(node: str, step: Step) -> NodeResult | None:
    path = step.file(node, ".out")
    said = re.search(
        r"^all-reduce: (.*)", path.read_text(errors="replace") if path.exists() else "", re.MULTILINE
    )
    return all_reduce.read_result(said[1]) if said else None


def _all_reduce(
    allocation: Allocation, nodes: Nodes, gpus: int, seconds: int
) -> tuple[list[CheckResult], NetworkReport | None]:
    command = all_reduce.command(gpus, seconds)
    whole = allocation.run(command, nodes)
    results = {node: result for node in nodes if (result := _result_of(node, whole))}
    network = all_reduce.summarise(results)
    refused = {node for node, result in results.items() if any(rank.refusal for rank in result.ranks)}
    finished = whole.status == 0 and len(results) == len(nodes)
    if finished:
        checks = [
            replace(all_reduce.sums_check(result, len(nodes), network), seconds=whole.seconds, node=node)
            for node, result in results.items()
        ]
        checks += all_reduce.speed_checks(results)
    elif refused and len(nodes) > 1:
        checks = [
            CheckResult(all_reduce.NAME, "skipped", True, "NCCL did not start", node=node) for node in nodes
        ]
    else:
        checks = _find_the_fault(allocation, command, whole, gpus)
    demanded = allocation.site.network != "auto"
    for node, result in results.items():
        own = list(all_reduce.memory_checks(result))
        if len(nodes) > 1 and (finished or result.fault or node in refused):
            own.insert(0, all_reduce.network_check(result, network, demanded=demanded))
        checks += [replace(check, node=node) for check in own]
    return checks, network if results else None


def _find_the_fault(allocation: Allocation, command: list[str], whole: Step, gpus: int) -> list[CheckResult]:
    nodes = whole.nodes

    def failing(groups: list[Nodes], first_port: int) -> list[Step]:
        ports = range(first_port, first_port + len(groups))
        trials = list(zip(groups, ports, strict=True))
        steps = parallel.each(lambda trial: allocation.run(command, *trial), trials, _STEPS_AT_ONCE)
        return [step for step in steps if step.status]

    # One bad node fails every rank. So each is tried alone, and then with each of its two neighbours.
    log.info("The all-reduce failed. Looking for the node at fault.")
    failed = failing([(node,) for node in nodes], 15000) if len(nodes) > 1 else []
    if not failed and len(nodes) > 2:
        ring: list[Nodes] = [*itertools.pairwise(nodes), (nodes[0], nodes[-1])]
        failed = failing(ring, 17500)
    steps = {node: [step for step in failed or [whole] if node in step.nodes] for node in nodes}
    most = max(map(len, steps.values()))
    return [
        _failed_all_reduce(node, steps[node][0], gpus > 0)
        if len(steps[node]) == most
        else CheckResult(all_reduce.NAME, "skipped", gpus > 0, "another node is at fault", node=node)
        for node in nodes
    ]


def _failed_all_reduce(node: str, step: Step, gpu: bool) -> CheckResult:
    """With NCCL's log where the node left one, since the cause is usually there."""
    if (result := _result_of(node, step)) and any(rank.error for rank in result.ranks):
        check = all_reduce.sums_check(result, len(step.nodes), all_reduce.summarise({node: result}))
        return replace(check, seconds=step.seconds, node=node)
    return _failure(all_reduce.NAME, node, step, gpu)
