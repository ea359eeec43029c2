"""Runs a command in a root that lies in the Nix store, with the host's files and NVIDIA driver."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn, TypedDict

from ..common import compat, layout
from ..common.driver import Driver, find_driver
from .roots import tool

_HOST_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/passwd", "/etc/group")
_OF_THE_HOST = ("dev", "home", "proc", "root", "run", "sys", "tmp", "var")


class HostRules(TypedDict):
    """What `envkit run` goes by."""

    leaks: str
    """Matches the names of the host's variables that stay outside."""


def _mounts(root: Path) -> Iterator[tuple[object, ...]]:
    """The image's own files, and all else of the host, such as /home, /tmp, /dev, /nix and /scratch."""
    # Empty folders, such as Debian's /boot, would only hide the host's.
    filled = (path for path in sorted(root.iterdir()) if not path.is_dir() or any(path.iterdir()))
    own = [path.name for path in filled if path.name not in _OF_THE_HOST]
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
    driver = find_driver() or Driver({})
    programs = {program.name: program for program in driver.programs}
    for folder, files in ((layout.DRIVER_LIBRARIES, driver.libraries), (layout.DRIVER_PROGRAMS, programs)):
        yield "--tmpfs", folder
        for name, path in files.items():
            yield "--ro-bind", os.path.realpath(path), f"{folder}/{name}"


def enter(root: Path, rules: HostRules, command: Sequence[str]) -> NoReturn:
    info = json.loads((root / layout.IMAGE_INFO[1:]).read_bytes())
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(rules["leaks"], name)}
    words = [*tool("/usr/bin/bwrap"), "--die-with-parent"]
    words += [str(word) for mount in _mounts(root) for word in mount]
    own = info["env"]
    own["LD_LIBRARY_PATH"] = compat.search_path(own["LD_LIBRARY_PATH"], own.get(compat.DRIVERS, ""))
    words += [word for variable in own.items() for word in ("--setenv", *variable)]
    words += ["--chdir", info["workdir"]] if info.get("workdir") and not command else []
    command = command or [*info.get("entrypoint", ()), *info.get("command", ())] or ["/bin/bash"]
    os.execve(words[0], [*words, "--", *command], env)
