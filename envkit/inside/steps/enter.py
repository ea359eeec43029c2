"""Runs a command in a root that lies in the Nix store, with the host's files and NVIDIA driver."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn, TypedDict

from .. import layout
from .plans import HOST
from .roots import tool

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_STUB_SIZE = 100_000
_HOST_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/passwd", "/etc/group")


class HostRules(TypedDict):
    """What `envkit run` goes by."""

    leaks: str
    """Matches the names of the host's variables that stay outside."""
    libraries: str
    programs: list[str]
    folders: list[str]


def _is_usable(path: Path) -> bool:
    if not path.is_file() or (path.name.startswith("libcuda.") and path.stat().st_size < _STUB_SIZE):
        return False
    with path.open("rb") as stream:
        return int.from_bytes(stream.read(20)[18:], "little") == _ELF_MACHINES[HOST]


def driver_libraries(rules: HostRules) -> dict[str, Path]:
    """NixOS has no loader cache, and keeps the driver in one of `folders`."""
    cache = Path("/etc/ld.so.cache").read_bytes() if os.path.exists("/etc/ld.so.cache") else b""
    cached = map(os.fsdecode, re.findall(rb"(/[^\0]+)/libcuda\.so\.1\0", cache))
    named = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder.startswith("/")]
    folders = [Path(folder) for folder in (*named, *cached, *rules["folders"])]
    found: dict[str, Path] = {}
    for folder in (folder for folder in folders if _is_usable(folder / "libcuda.so.1")):
        for path in sorted(folder.glob("lib*.so*")):
            if re.fullmatch(rules["libraries"], path.name) and _is_usable(path):
                found.setdefault(path.name, path.resolve())
    return found and found | {"libcuda.so": found["libcuda.so.1"]}


def _mounts(root: Path, rules: HostRules) -> Iterator[tuple[object, ...]]:
    """The image's programs and libraries, and all else of the host: /home, /tmp, /dev, /nix, /scratch."""
    own = [name for name in ("bin", "sbin", "lib", "lib64", "usr", "etc", "opt") if (root / name).exists()]
    for name in own:
        if (root / name).is_symlink():
            yield "--symlink", os.readlink(root / name), f"/{name}"
        else:
            yield "--ro-bind", root / name, f"/{name}"
    for name in sorted(set(os.listdir("/")) - {*own}):
        if os.path.isdir(f"/{name}"):
            yield "--dev-bind-try", f"/{name}", f"/{name}"
    for file in filter(os.path.isfile, _HOST_FILES):
        yield "--ro-bind", os.path.realpath(file), file
    programs = {name: Path(found) for name in rules["programs"] if (found := shutil.which(name))}
    for folder, files in (
        (layout.DRIVER_LIBRARIES, driver_libraries(rules)),
        (layout.DRIVER_PROGRAMS, programs),
    ):
        yield "--tmpfs", folder
        for name, path in files.items():
            yield "--ro-bind", os.path.realpath(path), f"{folder}/{name}"


def enter(root: Path, rules: HostRules, command: Sequence[str]) -> NoReturn:
    info = json.loads((root / layout.IMAGE_INFO[1:]).read_bytes())
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(rules["leaks"], name)}
    words = [*tool("/usr/bin/bwrap"), "--die-with-parent"]
    words += [str(word) for mount in _mounts(root, rules) for word in mount]
    words += [word for variable in info["env"].items() for word in ("--setenv", *variable)]
    os.execve(words[0], [*words, "--", *(command or ["/bin/bash"])], env)
