"""`--launch ray`: a head on the first node, a worker on each other, and the command once, beside the head."""

import contextlib
import ctypes
import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ..common.resources import free_memory, usable_cores
from .context import Running
from .site_hook import jit_folder

START_SECONDS = 600
STOP_SECONDS = 10
_NODE = [sys.executable, str(Path(__file__).with_name("ray_node.py"))]
_DASHBOARD_PORT = 8265
_PR_SET_CHILD_SUBREAPER = 36


class _NotStarted(Exception):
    pass


def ray_cluster(running: Running) -> int:
    env = running.env
    # The job's script has made RAY_AUTH_TOKEN. Without it, anyone who reaches a node could run code there.
    env |= {"RAY_AUTH_MODE": "token"}
    # With reports off, Ray still sends one to say so, unless it has no address for it.
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "nowhere"}
    try:
        head = (_head_address(running), int(env.pop("MASTER_PORT")))
        env["RAY_ADDRESS"] = f"{head[0]}:{head[1]}"
        folder = _ray_folder(running)
        status = (_be_worker if running.node_rank else _be_head)(running, head, folder)
    except (_NotStarted, OSError) as error:
        if running.ended:
            return 128 + signal.SIGTERM
        print(
            f"envkit: error: Ray did not start on {running.nodes[running.node_rank]}: {error}",
            file=sys.stderr,
        )
        return 1
    if status == 0:
        shutil.rmtree(folder, ignore_errors=True)
    elif not running.ended:
        print(f"envkit: Ray's logs are in {folder} on {running.nodes[running.node_rank]}.", file=sys.stderr)
    return status


def _be_head(running: Running, head: tuple[str, int], folder: Path) -> int:
    if _answers(head):
        raise _NotStarted(
            f"Another program has the port {head[1]}. Name a free one with --env MASTER_PORT=N."
        )
    options = ["--head", f"--port={head[1]}", "--disable-usage-stats"]
    if _answers(("127.0.0.1", _DASHBOARD_PORT)):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            options.append(f"--dashboard-port={probe.getsockname()[1]}")
    with _node(running, head[0], options, folder) as node:
        # `ray start` writes this last.
        _wait(running, (folder / "ray_current_cluster").exists, "The head", node)
        waiting = subprocess.Popen([*_NODE, "wait", str(len(running.nodes))], env=running.env, stdout=2)
        _wait(running, lambda: waiting.poll() is not None, "The other nodes", node)
        if waiting.returncode:
            raise _NotStarted("Its nodes could not be counted.")
        return running.run(running.command)


def _be_worker(running: Running, head: tuple[str, int], folder: Path) -> int:
    """It ends with 0 when the head does, so that the job has the command's status."""
    _wait(running, lambda: _answers(head), "The head")
    with _node(
        running, _address_towards(head[0]), [f"--address={running.env['RAY_ADDRESS']}"], folder
    ) as node:
        while node.poll() is None and not running.ended and not _refuses(head):
            time.sleep(1)
        return 1 if node.returncode and not running.ended and not _refuses(head) else 0


@contextlib.contextmanager
def _node(
    running: Running, address: str, options: list[str], folder: Path
) -> Iterator["subprocess.Popen[bytes]"]:
    # Ray would count the whole machine's cores and memory, and not the job's share.
    cores = min(usable_cores(), int(running.env.get("SLURM_CPUS_ON_NODE") or usable_cores()))
    options = [
        f"--node-ip-address={address}",
        "--block",
        f"--temp-dir={folder}",
        f"--num-cpus={cores}",
        *options,
    ]
    if (memory := free_memory()) < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
        options.append(f"--object-store-memory={min(memory * 3 // 10, shutil.disk_usage('/dev/shm').free)}")
    # With ports of the kernel's choosing, several jobs can share a node.
    options += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    others = _children()
    with (folder / f"start-{running.node_rank}.log").open("w+") as log:
        node = subprocess.Popen(
            [*_NODE, "start", *options],
            env=running.env | {"RAY_TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=_ignore_notices,
        )
        try:
            yield node
        finally:
            if node.poll() and not running.ended:
                log.seek(0)
                print(log.read(), file=sys.stderr)
            _stop(node, others)


def _ignore_notices() -> None:
    """A warning of the time limit reaches every process, and is meant for the command."""
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)


def _stop(node: "subprocess.Popen[bytes]", others: set[int]) -> None:
    """`ray stop` would also end this user's other jobs on the node."""
    # Ray's workers have process groups of their own. As orphans they become children of this process.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    node.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        node.wait(STOP_SECONDS)
    while left := _children() - others:
        for pid in left:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _children() -> set[int]:
    found = set()
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((path / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(path.name))
    return found


def _wait(
    running: Running, done: Callable[[], bool], what: str, node: "subprocess.Popen[bytes] | None" = None
) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not done():
        if running.ended or (node and node.poll() is not None):
            raise _NotStarted("`ray start` ended.")
        if time.monotonic() > deadline:
            raise _NotStarted(f"{what} did not answer within {START_SECONDS} s.")
        time.sleep(0.2)


def _ray_folder(running: Running) -> Path:
    """Ray opens its folders and sockets to all users. The path must be short, and the same on all nodes."""
    if not (private := jit_folder({"TMPDIR": running.env.get("RAY_TMPDIR", "")})):
        raise _NotStarted("There is no private temporary folder. Name one with --env RAY_TMPDIR=FOLDER.")
    folder = Path(private, f"ray-{zlib.crc32(running.env['RAY_AUTH_TOKEN'].encode()):08x}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _head_address(running: Running) -> str:
    """On Debian, a node's own name gives a loopback address."""
    address = socket.gethostbyname(running.env["MASTER_ADDR"])
    if ipaddress.ip_address(address).is_loopback and len(running.nodes) > 1 and running.node_rank == 0:
        with contextlib.suppress(OSError):
            return _address_towards(running.nodes[1])
    return address


def _address_towards(host: str) -> str:
    """Connecting a datagram socket sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return str(probe.getsockname()[0])


def _connection_error(address: tuple[str, int]) -> OSError | None:
    try:
        socket.create_connection(address, timeout=5).close()
    except OSError as error:
        return error
    return None


def _answers(address: tuple[str, int]) -> bool:
    return _connection_error(address) is None


def _refuses(address: tuple[str, int]) -> bool:
    """A head that is merely slow times out."""
    return isinstance(_connection_error(address), ConnectionRefusedError)
