"""The first process of a container that a script starts. Its arguments are a mode and a command.

A `task` is one of a job's, with ranks and a network. One that was submitted from `inside` has no ranks.
With `alone` it only sets the variables.
"""

import contextlib
import json
import os
import signal
import socket
import sys
from pathlib import Path

from ..common import layout
from .context import Running, Start, Task, cannot_start
from .launchers import AROUND, LAUNCHERS
from .network import prefer_own_nccl, stops_the_job, use_network
from .variables import command_variables, joined

FROM_THE_HOST = "ENVKIT_HOST_"
"""With this prefix, the script hands in the values that some variables had before the runtime started."""
RESTORED = ("HOME", "XDG_CONFIG_HOME")
"""Runtimes put their own values in these."""
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
"""The runtime needs the host's, so the script cannot hide them."""
_APPTAINER_DRIVER = "/.singularity.d/libs"


def main() -> int:
    mode, *command = sys.argv[1:]
    task: Task = json.loads(Path(layout.TASK, "task.json").read_bytes())
    if (found := json.loads(Path(layout.IMAGE_INFO).read_bytes())["id"]) != task["image_id"]:
        sys.exit(
            f"envkit: error: This script is for the image {task['image_id']}, and its file holds {found}. "
            "Write the script again."
        )
    if mode == "task" and task["start_in"]:
        os.chdir(task["start_in"])
    inherited, host = _inherited(task)
    if unset := [name for name in task["passed"] if name not in host]:
        sys.exit(f"envkit: error: --env {unset[0]}: that variable was not set when the job was submitted.")
    chosen = task["env"] | {name: host[name] for name in task["passed"]}
    if mode == "alone":
        return _replace_by(command, _variables(task, inherited, chosen))
    # On a shared file system, the ranks would overwrite each other's compiled kernels.
    inherited["ENVKIT_JIT_DIR"] = inherited.get("ENVKIT_JIT_DIR") or inherited.get("SLURM_TMPDIR") or "/tmp"
    if task["has_mpi"]:
        inherited.pop("OPAL_PREFIX", None)  # A site's wrapper points it at the host's Open MPI.
    if mode == "inside":
        running = _from_inside(task, command, inherited)
    else:
        running = _placed(task, command, inherited)
        inherited |= _job_variables(running)
    running.outlast_signals()
    running.env = _variables(task, inherited, _network_choice(task) | chosen)
    prefer_own_nccl(running.env, inherited.get("LD_LIBRARY_PATH", ""))
    return _final_status(running, _run(running) if _connect(running) else 1)


def _inherited(start: Start) -> tuple[dict[str, str], dict[str, str]]:
    """What the host, the runtime and the site have set in the container, and the host's own values."""
    # os.environ also holds the LC_CTYPE that Python sets for itself.
    pairs = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    env, host = {}, {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        if name.startswith(FROM_THE_HOST):
            host[name.removeprefix(FROM_THE_HOST)] = value
        # An exported shell function has a name that is no identifier.
        elif name.isidentifier() and not name.startswith(("APPTAINER", "SINGULARITY")):
            env[name] = value
    for name in SEARCH_PATHS:
        if name in host and env.get(name) == host[name]:
            del env[name]
    if "XDG_CONFIG_HOME" not in host:
        env.pop("XDG_CONFIG_HOME", None)
    for name in host.keys() - start["image_env"].keys():
        if name in RESTORED or name.islower():
            env[name] = host[name]
    return env | {"PWD": os.getcwd()}, host


def _variables(start: Start, inherited: dict[str, str], chosen: dict[str, str]) -> dict[str, str]:
    env = command_variables(inherited, start["image_env"], chosen)
    return env | {"LD_LIBRARY_PATH": joined(env["LD_LIBRARY_PATH"], _APPTAINER_DRIVER)}


def _replace_by(command: list[str], env: dict[str, str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and the command would inherit that.
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        return cannot_start(command[0], error)


def _placed(task: Task, command: list[str], env: dict[str, str]) -> Running:
    tasks = task["tasks_per_node"]
    rank = int(env["SLURM_PROCID" if task["scheduler"] == "slurm" else "ENVKIT_TASK"])
    node, local = divmod(rank, tasks)
    if task["scheduler"] == "slurm" and tasks > 1:
        node, local = int(env["SLURM_NODEID"]), int(env["SLURM_LOCALID"])
    shared = Path(folder) if os.path.isdir(folder := env.get("ENVKIT_JOB_DIR", "")) else None
    return Running(task, command, env, rank, local, node, env["ENVKIT_NODES"].split(), shared)


def _from_inside(task: Task, command: list[str], env: dict[str, str]) -> Running:
    task["launcher"] = "inside"
    rank, local, node = (int(env.get(f"SLURM_{name}", 0)) for name in ("PROCID", "LOCALID", "NODEID"))
    # Only their number is needed.
    nodes = [""] * int(env.get("SLURM_STEP_NUM_NODES", 1))
    return Running(task, command, env, rank, local, node, nodes, None)


def _job_variables(running: Running) -> dict[str, str]:
    task, env = running.task, running.env
    tasks, gpus = task["tasks_per_node"], task["gpus_per_node"]
    if task["rank_per_gpu"]:
        processes = str(tasks)
    else:
        processes = "auto" if gpus is None and os.path.exists("/dev/nvidiactl") else str(gpus or 1)
    found = {"NNODES": str(len(running.nodes)), "NODE_RANK": str(running.node_rank)}
    found["NPROC_PER_NODE"] = processes
    if tasks > 1 and task["reverse_gpus"]:
        visible = env.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus or tasks)))
        found["CUDA_VISIBLE_DEVICES"] = ",".join(reversed(visible.split(",")))
    return found


def _network_choice(task: Task) -> dict[str, str]:
    return {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none"} if task["network"]["asked"] == "tcp" else {}


def _connect(running: Running) -> bool:
    """Chooses the network and starts the log. Returns whether the command may run."""
    plan, env = running.task["network"], running.env
    fault = use_network(plan, env, len(running.nodes))
    if not plan["checking"] and _is_first(running):
        network = "none (one node)" if len(running.nodes) == 1 else "tcp" if fault else env["ENVKIT_NETWORK"]
        line = f"envkit: image {running.task['image_id']}, commit {env.get('ENVKIT_COMMIT') or 'none'}"
        line += f", network {network}"
        if running.task["launcher"] == "mpi" and not fault and env["ENVKIT_NETWORK"] != "tcp":
            line += " for NCCL (the image's MPI chooses for itself, and may use TCP)"
        print(line, file=sys.stderr)
    if not fault:
        return True
    text = f"[{fault.cause}]: {env.get('SLURMD_NODENAME') or socket.gethostname()}: {fault.text}"
    if stops_the_job(fault, plan):
        print(f"envkit: error {text} To run over TCP instead, add --network tcp.", file=sys.stderr)
        return False
    print(f"envkit: warning {text}", file=sys.stderr)
    env["ENVKIT_NETWORK_FAULT"] = text
    return True


def _is_first(running: Running) -> bool:
    """Whether no other task has come this far, so that what this one prints starts the log."""
    return _claim(running, "started", "") if running.shared else running.rank == 0


def _claim(running: Running, name: str, text: str) -> bool:
    """Writes a file in the job's folder, unless another task already has."""
    if running.shared:
        with contextlib.suppress(OSError), (running.shared / name).open("x") as file:
            file.write(text)
            return True
    return False


def _run(running: Running) -> int:
    with contextlib.ExitStack() as steps:
        for step in AROUND:
            steps.enter_context(step(running))
        status = 128 + signal.SIGTERM if running.ended else LAUNCHERS[running.task["launcher"]](running)
        running.status = status
        # Recorded at once, since the steps after the command may take a while.
        if status not in (0, 128 + signal.SIGTERM) and not running.ended:
            _claim(running, "status", str(status))
    return status


def _final_status(running: Running, status: int) -> int:
    """When one task fails the others are ended. Their 143 would hide its status, since the highest counts."""
    return 1 if running.ended and status > 128 else status
