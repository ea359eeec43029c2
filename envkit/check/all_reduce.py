"""Judging what `in_image/running/all_reduce.py` found on each node."""

import re
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from envkit.check.check_report import CheckResult, NetworkReport, explained
from envkit.diagnose.causes import catalogue
from envkit.in_image.common import layout
from envkit.in_image.running.network import FELL_BACK
from envkit.model import fabrics
from envkit.support import shipped
from envkit.support.files import MIB, human_size

NAME = "all-reduce"
DEFAULT_SECONDS = 180
LEAST_LOCKED_MEMORY = 1024 * MIB
LEAST_SHARED_MEMORY = 512 * MIB
SLOW = 0.5
"""A node below this share of the median speed is named."""
_KEPT_OUTPUT = 32_000
_REFUSED = re.compile(r"Failed to initialize any NET plugin|Error: network .* not found")
_WAYS = {"nccl": "NCCL", "gloo": "gloo", "sockets": "plain TCP, since the image has no torch"}


@dataclass(frozen=True)
class Rank:
    error: str = ""
    wrong: str = ""
    bus_gbps: float | None = None
    link_gbps: float | None = None
    tflops: float | None = None
    log: str = ""
    """NCCL's own, at the level INFO."""

    @property
    def network(self) -> str:
        return _first(r"Using network (.*\S)", self.log)

    @property
    def provider(self) -> str:
        return _first(r"(?i)NET/OFI Selected provider is (\w+)", self.log)

    @property
    def refusal(self) -> str:
        """NCCL's words if it could not meet NCCL_NET."""
        return _first(f"({_REFUSED.pattern})", self.log + self.error)


@dataclass(frozen=True)
class NodeResult:
    backend: str
    network: str
    """The one that the task expected, or `none` on a single node."""
    fault: str
    """Why the task could not bring that network in, as `[CAUSE]: NODE: TEXT`."""
    nccl_net: str
    locked_memory: int
    """Negative if there is no limit."""
    shared_memory: int
    message_size: int
    ranks: tuple[Rank, ...]

    @property
    def on_gpus(self) -> bool:
        return self.backend == "nccl"


def command(gpus: int, seconds: int) -> list[str]:
    """It travels as text, so that it also runs in images that an earlier envkit built."""
    program = (shipped.INSIDE / "running/all_reduce.py").read_text()
    return [layout.PYTHON, "-c", program, str(gpus), str(seconds)]


def read_result(text: str) -> NodeResult | None:
    try:
        return TypeAdapter(NodeResult).validate_json(text)
    except ValidationError:
        return None


def _first(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def _failed(name: str, gpu: bool, detail: str, cause: str) -> CheckResult:
    return CheckResult(name, "failed", gpu, detail, cause=cause, remedy=catalogue()[cause].remedy)


def summarise(results: Mapping[str, NodeResult]) -> NetworkReport:
    ranks = [rank for result in results.values() for rank in result.ranks]
    links = [line for rank in ranks for line in re.findall(r"via NET/.*", rank.log)]
    speeds = [rank.bus_gbps for rank in ranks if rank.bus_gbps]
    used = sorted({rank.network for rank in ranks} - {""})
    expected = [result.network for result in results.values()]
    return NetworkReport(
        expected=next((name for name in expected if name != "tcp"), "tcp"),
        used=(", ".join(used) or None) if any(result.on_gpus for result in results.values()) else "tcp",
        gpudirect=bool(links) and all("GDRDMA" in link for link in links),
        bus_gbps=round(min(speeds), 2) if speeds else None,
        provider=", ".join(sorted({rank.provider for rank in ranks} - {""})) or None,
    )


def sums_check(result: NodeResult, nodes: int, network: NetworkReport) -> CheckResult:
    for rank in result.ranks:
        if rank.error:
            detail = rank.error.strip().rpartition("\n")[2]
            output = (rank.log + rank.error)[-_KEPT_OUTPUT:]
            return explained(CheckResult(NAME, "failed", result.on_gpus, detail, output=output))
    if wrong := next((rank.wrong for rank in result.ranks if rank.wrong), ""):
        return _failed(NAME, result.on_gpus, wrong, "collective-wrong-result")
    ranks = nodes * len(result.ranks)
    detail = f"{ranks} ranks" if ranks > 1 else "one rank"
    detail += f" on {nodes} nodes" if nodes > 1 else ""
    detail += f", over {_WAYS[result.backend]}"
    if network.bus_gbps:
        detail += f"; bus bandwidth {network.bus_gbps} GB/s at {result.message_size // MIB} MiB"
    return CheckResult(NAME, "passed", result.on_gpus, detail)


def network_check(result: NodeResult, network: NetworkReport, *, demanded: bool) -> CheckResult:
    """`demanded` says that the user or the site named the network, and envkit did not merely find it."""
    name, expected = "network", fabrics.table().networks[result.network]
    ways = sorted(
        {" over ".join(filter(None, (rank.network, rank.provider))) for rank in result.ranks} - {""}
    )
    used = f"NCCL used {', '.join(ways)}"
    if fault := re.fullmatch(r"\[(.*?)\]: .*?: (.*)", result.fault, re.DOTALL):
        if result.on_gpus or demanded:
            return _failed(name, result.on_gpus, f"{used}. {fault[2]}" if ways else fault[2], fault[1])
        return CheckResult(name, "skipped", False, fault[2])
    if not result.on_gpus:
        return CheckResult(name, "skipped", False, f"NCCL did not run; it would use {expected.title}")
    if refusal := next((rank.refusal for rank in result.ranks if rank.refusal), ""):
        return _failed(name, True, f"NCCL could not start {expected.title}: {refusal}", FELL_BACK)
    if not all(rank.network for rank in result.ranks):
        return CheckResult(name, "failed", True, "NCCL's log does not say which network it used")
    if result.network != "tcp" and not all(_is_on(rank, expected, result.nccl_net) for rank in result.ranks):
        return _failed(name, True, f"{used}, and {expected.title} was expected", FELL_BACK)
    return CheckResult(
        name, "passed", True, f"{used}, {'with' if network.gpudirect else 'without'} GPUDirect"
    )


def _is_on(rank: Rank, expected: fabrics.Network, nccl_net: str) -> bool:
    """A user's NCCL_NET may name another plugin for the same fabric. libfabric can itself run over TCP."""
    chosen = rank.network.lower() == nccl_net.lower() != "socket"
    named = chosen or expected.logged_as.fullmatch(rank.network) is not None
    return named and rank.provider.lower() in ("", expected.provider or "verbs")


def memory_checks(result: NodeResult) -> Iterator[CheckResult]:
    limit = result.locked_memory
    detail = "unlimited" if limit < 0 else human_size(limit)
    if result.network not in ("none", "tcp") and not result.fault and 0 <= limit < LEAST_LOCKED_MEMORY:
        yield _failed(
            "locked memory", False, f"{detail}, and RDMA needs it unlimited", "memlock-limit-too-low"
        )
    else:
        yield CheckResult("locked memory", "passed", False, detail)
    detail = f"{human_size(result.shared_memory)} free in /dev/shm"
    if result.shared_memory < LEAST_SHARED_MEMORY:
        yield _failed("shared memory", False, detail, "shm-too-small")
    else:
        yield CheckResult("shared memory", "passed", False, detail)


def speed_checks(results: Mapping[str, NodeResult]) -> Iterator[CheckResult]:
    """A node is as fast as its slowest rank. Only GPUs are judged: other work disturbs a CPU's times."""
    for name, figure, unit in (("gpu speed", "tflops", "TFLOP/s"), ("link speed", "link_gbps", "GB/s")):
        speeds = {
            node: min(figures)
            for node, result in results.items()
            if result.on_gpus and all(figures := [getattr(rank, figure) for rank in result.ranks])
        }
        for node, speed in speeds.items():
            usual = statistics.median_high(speeds.values())
            detail = f"{speed:.3g} {unit}, and the median is {usual:.3g}"
            if speed < SLOW * usual:
                yield replace(_failed(name, True, detail, "slow-node"), node=node)
            else:
                yield CheckResult(name, "passed", True, detail, node=node)
