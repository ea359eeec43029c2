"""Sums a number from every rank and checks the total. Arguments: GPUs on each node, and seconds allowed.

`envkit check --slurm` starts it once on each node, inside the image.
"""

import datetime
import importlib.util
import os
import signal
import socket
import sys
import time
import traceback

GPUS, SECONDS = int(sys.argv[1]), int(sys.argv[2])
NODE, NODES = int(os.environ["NODE_RANK"]), int(os.environ["NNODES"])


def confirm(total: float, ranks: int, way: str) -> str:
    if total != ranks * (ranks + 1) // 2:
        raise RuntimeError(f"the sum over {ranks} ranks came out as {total}")
    return f"{ranks} ranks on {NODES} nodes, over {way}"


def with_torch(local: int) -> str:
    import torch
    import torch.distributed as dist

    each = GPUS or 1
    rank, ranks, backend = NODE * each + local, NODES * each, "nccl" if GPUS else "gloo"
    if GPUS:
        torch.cuda.set_device(local)
    dist.init_process_group(backend, rank=rank, world_size=ranks, timeout=datetime.timedelta(seconds=SECONDS))
    values = torch.full((1 << 20,), rank + 1.0, dtype=torch.float64, device="cuda" if GPUS else "cpu")
    dist.all_reduce(values)
    confirm(values.min().item(), ranks, backend)
    detail = confirm(values.max().item(), ranks, backend)
    dist.barrier()
    dist.destroy_process_group()
    return detail


def with_sockets() -> str:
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
    return confirm(total, NODES, "plain TCP, since the image has no torch")


def start(local: int, has_torch: bool) -> int:
    if pid := os.fork():
        return pid
    # The alarm's default action also ends a rank that is stuck inside NCCL.
    signal.alarm(SECONDS)
    try:
        print(f"all-reduce: {with_torch(local) if has_torch else with_sockets()}", flush=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    has_torch = importlib.util.find_spec("torch") is not None
    ranks = [start(local, has_torch) for local in range(GPUS if GPUS and has_torch else 1)]
    codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in ranks]
    if -signal.SIGALRM in codes:
        sys.exit(f"no answer from the other ranks within {SECONDS} s")
    sys.exit(any(codes))


main()
