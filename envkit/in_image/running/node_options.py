"""Gives `accelerate launch` and `deepspeed` the options for a job's nodes, which they take from no variable.

Programs of the same names come first on the PATH, so it also holds inside a user's shell script. The options
go ahead of the user's own, which therefore win.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .gpus import gpu_models
from .site_hook import jit_folder

_STAND_IN = """#!{python} -ISB
import sys
sys.path.insert(0, {code!r})
from {module} import main
main({real!r})
"""

Options = Callable[[list[str], Mapping[str, str], Path], list[str]]


@contextlib.contextmanager
def node_options(env: dict[str, str]) -> Iterator[None]:
    found = {name: path for name in _PROGRAMS if (path := shutil.which(name, path=env["PATH"]))}
    if not found or env["NNODES"] == "1":
        yield
        return
    code = str(Path(__file__).parents[__name__.count(".")])
    with tempfile.TemporaryDirectory(prefix="launchers-", dir=jit_folder(env) or None) as folder:
        for name, real in found.items():
            text = _STAND_IN.format(python=sys.executable, code=code, module=__name__, real=real)
            Path(folder, name).write_text(text)
            Path(folder, name).chmod(0o700)
        env["PATH"] = f"{folder}:{env['PATH']}"
        yield


def main(real: str) -> None:
    stand_in = Path(sys.argv[0])
    arguments = _PROGRAMS[stand_in.name](sys.argv[1:], os.environ, stand_in.parent)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(real, [real, *arguments])


def _accelerate(arguments: list[str], env: Mapping[str, str], folder: Path) -> list[str]:
    if arguments[:1] != ["launch"]:
        return arguments
    return ["launch", *_accelerate_launch(arguments[1:], env, folder)]


def _accelerate_launch(arguments: list[str], env: Mapping[str, str], _folder: Path) -> list[str]:
    if _value(arguments, "--num_machines", "--num-machines") not in (None, env["NNODES"]):
        return arguments
    return [
        f"--num_machines={env['NNODES']}",
        f"--machine_rank={env['NODE_RANK']}",
        f"--num_processes={int(env['NNODES']) * _processes(env)}",
        f"--main_process_ip={env['MASTER_ADDR']}",
        f"--main_process_port={env['MASTER_PORT']}",
        # The others have the first node reach the rest through ssh or MPI.
        "--deepspeed_multinode_launcher=standard",
        *arguments,
    ]


def _deepspeed(arguments: list[str], env: Mapping[str, str], folder: Path) -> list[str]:
    nodes, rank = env["ENVKIT_NODES"].split(), int(env["NODE_RANK"])
    slots = {node: list(range(_processes(env))) for node in nodes}
    options = [f"--hostfile={folder}/hostfile", "--no_ssh", f"--node_rank={rank}"]
    options += [f"--master_addr={env['MASTER_ADDR']}", f"--master_port={env['MASTER_PORT']}"]
    # It overwrites CUDA_VISIBLE_DEVICES with the slots' numbers, which would name another job's GPUs.
    visible = env.get("CUDA_VISIBLE_DEVICES", "").split(",")[: len(slots[nodes[rank]])]
    chooses = _value(
        arguments, "--num_gpus", "--num_accelerators", "--num_nodes", "--include", "--exclude", "-i", "-e"
    )
    if all(map(str.isdigit, visible)) and chooses is None:
        slots[nodes[rank]] = list(map(int, visible))
        options.append("--include=" + "@".join(f"{node}:{','.join(map(str, slots[node]))}" for node in nodes))
    (folder / "hostfile").write_text("".join(f"{node} slots={max(slots[node]) + 1}\n" for node in nodes))
    return [*options, *arguments]


def _processes(env: Mapping[str, str]) -> int:
    """On each node."""
    if env["NPROC_PER_NODE"].isdigit():
        return int(env["NPROC_PER_NODE"])
    visible = env.get("CUDA_VISIBLE_DEVICES")
    return len(visible.split(",") if visible else gpu_models(env)) or 1


def _value(arguments: list[str], *names: str) -> str | None:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, equals, value = argument.partition("=")
        if name in names:
            return value if equals else following
    return None


_PROGRAMS: dict[str, Options] = {
    "accelerate": _accelerate,
    "accelerate-launch": _accelerate_launch,
    "deepspeed": _deepspeed,
    "ds": _deepspeed,
}
