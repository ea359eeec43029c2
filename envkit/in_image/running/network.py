"""Putting NCCL on the fast network, or saying why that cannot be done."""

import os
import re
import resource
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from ..common import layout
from .fabric import Fabric, read_fabric
from .variables import joined

FELL_BACK = "nccl-fell-back-to-sockets"
HOST_LIBRARIES = "/opt/host-libraries"
"""Holds a folder for each library that comes from the host with NCCL's plugin. None is on a search path."""

_TRY_TO_LOAD = """
import ctypes, sys
try:
    library = ctypes.CDLL(sys.argv[1])
    [library[symbol] for symbol in sys.argv[2:]]
except (OSError, AttributeError) as error:
    print(error)
"""


class Network(TypedDict):
    title: str
    device: str
    """A pattern under /dev."""
    needs_plugin: bool
    defaults: dict[str, str]


class NetworkPlan(TypedDict):
    asked: str
    """A key of `networks`, `auto` or `tcp`."""
    networks: dict[str, Network]
    plugins: list[str]
    opened_later: list[str]
    cuda_major: str
    glibc_cure: str
    uses_nccl: bool
    """Whether the image may have NCCL, and the job GPUs."""
    checking: bool
    """A check goes on after a fault, to measure what it gets."""


class Fault(NamedTuple):
    text: str
    cause: str = FELL_BACK
    stops: bool = False
    """Whether it stops even a job that may have no use for NCCL."""


def use_network(plan: NetworkPlan, env: dict[str, str], nodes: int) -> Fault | None:
    """Sets ENVKIT_NETWORK, and the variables that make TCP an error for NCCL."""
    env["ENVKIT_NETWORK"] = "tcp"
    if plan["asked"] == "tcp" or nodes == 1:
        return None
    top = Path(env.get("ENVKIT_FABRIC_ROOT") or "/")
    fabric, name = read_fabric(top), plan["asked"]
    if name == "auto":
        name = fabric.network if fabric.active or not fabric.ports else fabric.ports[0].network
        if name == "tcp" or _asks_for_tcp(env, plan["networks"][name]):
            return None
    env["ENVKIT_NETWORK"], network = name, plan["networks"][name]
    if fault := _bring_in(plan, name, fabric, top, env):
        return fault._replace(text=f"NCCL cannot use {network['title']}. {fault.text}")
    for variable, value in network["defaults"].items():
        env.setdefault(variable, value)
    # Slurm copies the login node's limit into the job, and RDMA needs locked memory.
    _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
    return None


def stops_the_job(fault: Fault, plan: NetworkPlan) -> bool:
    needed = plan["asked"] != "auto" or (plan["uses_nccl"] and os.path.exists("/dev/nvidiactl"))
    return (fault.stops or needed) and not plan["checking"]


def _asks_for_tcp(env: Mapping[str, str], network: Network) -> bool:
    if chosen := env.get("NCCL_NET"):
        return chosen.lower() == "socket"
    if network["needs_plugin"]:
        return env.get("NCCL_NET_PLUGIN") == "none"
    return env.get("NCCL_IB_DISABLE") == "1"


def _bring_in(plan: NetworkPlan, name: str, fabric: Fabric, top: Path, env: dict[str, str]) -> Fault | None:
    network = plan["networks"][name]
    if name not in (port.network for port in fabric.active):
        return Fault(f"This node has no active {network['title']} port. Leave it out of the job.", stops=True)
    if not any(top.glob(f"dev/{network['device']}")):
        return Fault(f"The container does not see /dev/{network['device']}.")
    if network["needs_plugin"]:
        return _load_plugin(plan, env)
    if _load_error(env, "libibverbs.so.1"):
        return Fault('The image has no libibverbs. Remove profile = "minimal" from its definition.')
    return None


def plugin_names(named: str, usual: Sequence[str]) -> list[str]:
    """The files that may be NCCL's plugin. `named` is NCCL_NET_PLUGIN: a file's name, or a suffix."""
    return [named, f"libnccl-net-{named}.so", *usual] if named else list(usual)


def _load_plugin(plan: NetworkPlan, env: dict[str, str]) -> Fault | None:
    """Takes the plugin that the container has, or else the host's."""
    if (named := env.get("NCCL_NET_PLUGIN", "")) == "none":
        return None
    usual, error = plan["plugins"][0], ""
    host_has_one = os.path.isdir(f"{HOST_LIBRARIES}/{usual}")
    # To beat the host's plugin, the container's must be for libfabric. That of NVIDIA's images is not.
    symbols = ["fi_getinfo"] if host_has_one else []
    for name in plugin_names(named, plan["plugins"]):
        if not (said := _load_error(env, name, *symbols)):
            if name == usual:
                env.pop("NCCL_NET_PLUGIN", None)
            elif suffix := re.fullmatch(r"libnccl-net-(.*)\.so", name):
                env["NCCL_NET_PLUGIN"] = suffix[1]
            return None
        if not said.startswith(f"{name}: cannot open"):
            error = said
            break
    if host_has_one:
        path = joined(f"{HOST_LIBRARIES}/{usual}", env["LD_LIBRARY_PATH"])
        if not (error := _take_from_host(env, usual, path)):
            env.pop("NCCL_NET_PLUGIN", None)
            for name in plan["opened_later"]:
                _take_from_host(env, name, env["LD_LIBRARY_PATH"])
            return None
    return _plugin_fault(plan, error)


def _plugin_fault(plan: NetworkPlan, error: str) -> Fault:
    if not error:
        return Fault(
            "No aws-ofi-nccl plugin was found. Name its module or its folder in the site's settings."
        )
    text = f"Its plugin does not load: {error}."
    if "GLIBC_" in error:
        return Fault(f"{text} {plan['glibc_cure']}", "host-libs-need-newer-glibc")
    if (cuda := re.search(r"libcu(?:dart|pti)\.so\.(\d+)", error)) and cuda[1] != plan["cuda_major"]:
        text += f" It is for CUDA {cuda[1]}. Set cuda to a {cuda[1]}.x version in the definition,"
        text += f" or load a plugin for CUDA {plan['cuda_major']}."
        return Fault(text, "wheel-built-for-other-cuda-major")
    return Fault(text)


def _take_from_host(env: dict[str, str], name: str, path: str) -> str:
    """Adds the host's libraries to `path` one by one, only where the image's are missing or too old.

    If `name` then loads, that becomes the search path. If not, the loader's error is returned.
    """
    while error := _load_error(env | {"LD_LIBRARY_PATH": path}, name):
        lacking = re.search(r"([^/\s]+): (?:cannot open|version)", error)
        folder = f"{HOST_LIBRARIES}/{lacking[1]}" if lacking else ""
        if not os.path.isdir(folder) or folder in path.split(":"):
            return error
        path = joined(path, folder)
    env["LD_LIBRARY_PATH"] = path
    return ""


def _load_error(env: Mapping[str, str], library: str, *symbols: str) -> str:
    """It takes a new process, since the loader reads its search path only once."""
    argv = [sys.executable, "-I", "-S", "-c", _TRY_TO_LOAD, library, *symbols]
    done = subprocess.run(argv, env=env, stdout=subprocess.PIPE, text=True, errors="replace")
    return f"{library} crashed as it was loaded" if done.returncode else done.stdout.strip()


def prefer_own_nccl(env: dict[str, str], site_path: str, venv: Path = Path(layout.VENV)) -> None:
    """A site's wrapper may put an NCCL on the search path that is older than the image's torch needs."""
    own = next(venv.glob("lib/python*/site-packages/nvidia/*/lib/libnccl.so.2"), None)
    folders = env["LD_LIBRARY_PATH"].split(":")
    other = next((folder for folder in folders if os.path.exists(f"{folder}/libnccl.so.2")), None)
    if own and other in site_path.split(":"):
        at = folders.index(other)
        env["LD_LIBRARY_PATH"] = joined(*folders[:at], str(own.parent), *folders[at:])
