"""What this machine is and has."""

import os
import platform
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from envkit.diagnose.doctor import ask
from envkit.diagnose.doctor.fit import forward_compatible
from envkit.diagnose.doctor.leaks import leaking_variables
from envkit.diagnose.doctor.nvidia import Nvidia, probe_nvidia, read_nvidia
from envkit.diagnose.doctor.storage import Space, folder_from, jit_folder, space_at, text_of
from envkit.in_image.common.driver import Driver
from envkit.in_image.common.resources import free_memory, usable_cores
from envkit.in_image.running.fabric import Fabric, read_fabric
from envkit.model.config import Config
from envkit.store.cache import Cache

ENGINES = ("bwrap", "apptainer", "singularity", "podman", "docker", "enroot", "nix")
_NAMESPACE_SWITCHES = {
    "user/max_user_namespaces": "0",
    "kernel/unprivileged_userns_clone": "0",
    "kernel/apparmor_restrict_unprivileged_userns": "1",
}


@dataclass(frozen=True)
class Host:
    cpu: str
    kernel: str
    glibc: str
    page_size: int
    cores: int
    free_memory: int
    nvidia: Nvidia
    forward_compatibility: bool
    user_namespaces: bool
    namespace_fault: str
    engines: dict[str, str]
    """Those on PATH, with their versions."""
    space: dict[str, Space]
    """`cache`, `tmp`, `jit` and `apptainer`."""
    variables: dict[str, str]
    """Those that can lead a program in a container to the host's files."""
    fabric: Fabric = field(default_factory=Fabric)


def examine_host(config: Config, driver: Driver | None, top: Path = Path("/")) -> Host:
    nvidia, fault = probe_nvidia(read_nvidia(driver, top)), _namespace_fault(top)
    folders = {
        "cache": config.cache_dir,
        "tmp": Cache(config).likely_tmp,
        "jit": jit_folder(),
        "apptainer": folder_from("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR", "TMPDIR"),
    }
    return Host(
        cpu=platform.machine(),
        kernel=platform.release(),
        glibc=platform.libc_ver()[1],
        page_size=os.sysconf("SC_PAGE_SIZE"),
        cores=usable_cores(),
        free_memory=free_memory(),
        nvidia=nvidia,
        forward_compatibility=forward_compatible(nvidia),
        user_namespaces=not fault,
        namespace_fault=fault,
        engines={name: _version(path) for name in ENGINES if (path := shutil.which(name))},
        space={name: space_at(folder, top) for name, folder in folders.items()},
        variables=leaking_variables(),
        fabric=read_fabric(top),
    )


def _namespace_fault(top: Path) -> str:
    if not (error := ask.probe("namespaces").get("error")):
        return ""
    culprits = (
        f"{name.replace('/', '.')} is {value}"
        for name, value in _NAMESPACE_SWITCHES.items()
        if text_of(top / "proc/sys" / name).strip() == value
    )
    return "; ".join((error, *culprits))


def _version(program: str) -> str:
    found = re.search(
        r"\d+(\.\d+)+", ask.output([program, "version" if program.endswith("enroot") else "--version"])
    )
    return found[0] if found else "unknown"
