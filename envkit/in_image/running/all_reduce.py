"""Runs all-reduces, checks their sums and times them. It prints one line of JSON for `envkit check` to judge.

It is started once on each node, inside the image. Its arguments are the GPUs on a node and the seconds
allowed. With a third, a file for the result, it runs on this node alone.
"""

import datetime
import functools
import importlib.util
import json
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

GPUS, SECONDS, ALONE = int(sys.argv[1]), int(sys.argv[2]), len(sys.argv) > 3
NODE, NODES = (0, 1) if ALONE else (int(os.environ["NODE_RANK"]), int(os.environ["NNODES"]))
EACH = GPUS or 1
RANKS = NODES * EACH
DEVICE = "cuda" if GPUS else "cpu"
KIB, MIB = 1 << 10, 1 << 20
# Bytes and repeats. NCCL changes its protocol with the size, and wrong sums have been seen mostly at 1 MiB.
SUMS = {4 * KIB: 20, 256 * KIB: 20, MIB: 200, 4 * MIB: 20, 32 * MIB: 3} if GPUS else {4 * KIB: 3, MIB: 10}
LARGE = 512 * MIB if GPUS else 16 * MIB
KEPT_LOG = 200_000


def first_wrong_sum(rank: int) -> str:
    """The values differ by position and by round, so that stale or misplaced data shows. Sums are exact."""
    import torch
    import torch.distributed as dist

    wrong, offsets = [], sum(other % 61 + 1 for other in range(RANKS))
    for size, repeats in SUMS.items():
        positions = torch.arange(size // 4, device=DEVICE)
        for repeat in range(repeats):
            base = ((positions + 7 * repeat) % 127).float()
            values, expected = base + (rank % 61 + 1), base * RANKS + offsets
            dist.all_reduce(values)
            if not torch.equal(values, expected):
                at = (values != expected).nonzero()[0].item()
                wrong.append(f"at {size} bytes, element {at} was {values[at]:g} and not {expected[at]:g}")
    return f"{len(wrong)} of {sum(SUMS.values())} sums were wrong: {wrong[0]}" if wrong else ""


def seconds_for(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few runs, after one that sets up connections and buffers."""
    import torch

    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        if GPUS:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def best_link(local: int) -> float:
    """GB/s with the same GPU of a neighbouring node. A node is slow itself only if both of its links are."""
    import torch
    import torch.distributed as dist

    def exchange(operations: list[Any]) -> None:
        for work in dist.batch_isend_irecv(operations):
            work.wait()

    sent, received = torch.zeros(2, LARGE // 32, device=DEVICE)
    links = [(node, node + 1) for node in range(NODES - 1)]
    speeds: list[float] = []
    for turn in (links[0::2], links[1::2], [(0, NODES - 1)]):
        for link in (link for link in turn if NODE in link):
            peer = (sum(link) - NODE) * EACH + local
            both = [dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, received, peer)]
            seconds = seconds_for(functools.partial(exchange, both))
            speeds.append(sent.numel() * 4 / seconds / 1e9)
        dist.barrier()
    return max(speeds)


def with_torch(local: int, folder: Path) -> dict[str, Any]:
    import torch
    import torch.distributed as dist

    warnings.filterwarnings("ignore", "barrier")  # It uses the current device, as is meant.
    rank = NODE * EACH + local
    if GPUS:
        torch.cuda.set_device(local)
    dist.init_process_group(
        "nccl" if GPUS else "gloo",
        init_method=f"file://{folder}/meeting" if ALONE else "env://",
        rank=rank,
        world_size=RANKS,
        timeout=datetime.timedelta(seconds=SECONDS),
    )
    found: dict[str, Any] = {"wrong": first_wrong_sum(rank)}
    if RANKS > 1:
        large = torch.zeros(LARGE // 4, device=DEVICE)
        # As nccl-tests define it.
        found["bus_gbps"] = (
            LARGE / seconds_for(lambda: dist.all_reduce(large)) * 2 * (RANKS - 1) / RANKS / 1e9
        )
    if NODES > 2:
        found["link_gbps"] = best_link(local)
    if GPUS and NODES > 1:
        matrix = torch.randn(8192, 8192, dtype=torch.float16, device=DEVICE)
        found["tflops"] = 2 * 8192**3 / seconds_for(lambda: matrix @ matrix, 20) / 1e12
    dist.barrier()
    dist.destroy_process_group()
    return found


def with_sockets() -> dict[str, Any]:
    if ALONE:
        return {}
    address, total = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), NODE + 1
    if NODE == 0:
        with socket.create_server(("", address[1]), backlog=NODES) as server:
            peers = [server.accept()[0] for _ in range(NODES - 1)]
        total += sum(int(peer.makefile().readline()) for peer in peers)
        for peer in peers:
            peer.sendall(b"%d\n" % total)
    else:
        while (peer := socket.socket()).connect_ex(address):
            time.sleep(0.2)
        peer.sendall(b"%d\n" % total)
        total = int(peer.makefile().readline())
    return {"wrong": "" if total == NODES * (NODES + 1) // 2 else f"the sum came out as {total}"}


def start(local: int, has_torch: bool, folder: Path) -> int:
    if pid := os.fork():
        return pid
    # The alarm's default action also ends a rank that is stuck inside NCCL.
    signal.alarm(SECONDS)
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=f"{folder}/{local}.log")
    os.environ.pop("NCCL_DEBUG_SUBSYS", None)
    try:
        found = with_torch(local, folder) if has_torch else with_sockets()
    except BaseException:
        traceback.print_exc()
        found = {"error": traceback.format_exc()}
    (folder / f"{local}.json").write_text(json.dumps(found))
    os._exit("error" in found)


def outcome(local: int, code: int, folder: Path) -> dict[str, Any]:
    found: dict[str, Any]
    result, log = folder / f"{local}.json", folder / f"{local}.log"
    if result.exists():
        found = json.loads(result.read_text())
    elif code == -signal.SIGALRM:
        found = {"error": f"no answer from the other ranks within {SECONDS} s"}
    else:
        found = {"error": f"the rank ended with status {code}"}
    if not result.exists():
        print(found["error"], file=sys.stderr)
    return found | {"log": log.read_text(errors="replace")[:KEPT_LOG] if log.exists() else ""}


def main() -> None:
    has_torch = importlib.util.find_spec("torch") is not None
    report: dict[str, Any] = {
        "backend": "sockets" if not has_torch else "nccl" if GPUS else "gloo",
        "network": "none" if NODES == 1 else os.environ.get("ENVKIT_NETWORK", "tcp"),
        "fault": os.environ.get("ENVKIT_NETWORK_FAULT", ""),
        "nccl_net": os.environ.get("NCCL_NET", ""),
        "locked_memory": resource.getrlimit(resource.RLIMIT_MEMLOCK)[0],
        "shared_memory": shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0,
        "message_size": LARGE,
    }
    with tempfile.TemporaryDirectory(prefix="envkit-all-reduce-") as name:
        pids = [start(local, has_torch, Path(name)) for local in range(EACH if has_torch else 1)]
        codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
        report["ranks"] = [outcome(local, code, Path(name)) for local, code in enumerate(codes)]
    if ALONE:
        Path(sys.argv[3]).write_text(json.dumps(report))
    else:
        print(f"all-reduce: {json.dumps(report)}")
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
