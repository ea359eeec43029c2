"""What a command in an image gets from the host: folders, variables, its user and the driver."""

import contextlib
import grp
import logging
import os
import pwd
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from envkit.container.folders import hides_the_image
from envkit.in_image.common import layout
from envkit.in_image.common.driver import Driver
from envkit.sandbox.runner import Bind
from envkit.sandbox.skeleton import resolve

log = logging.getLogger(__name__)

# These name the host's Python, compilers, libraries, locales or shell set-up, which the image lacks.
LEAKS = re.compile(
    r"PATH|LD_\w+|PYTHON(HOME|PATH|USERBASE|STARTUP|EXECUTABLE|PLATLIBDIR|PYCACHEPREFIX)|VIRTUAL_ENV|_?CONDA_\w+|"
    r"(CUDA|CUDATOOLKIT|CUDNN|CUBLAS|CURAND|NCCL|NVRTC|NVSHMEM|CUTLASS|NVHPC)_(HOME|PATH|ROOT|DIR)|"
    r"CC|CXX|CPP|FC|LD|AR|CUDACXX|CUDAHOSTCXX|(C|CXX|CPP|LD)FLAGS|NVCC_\w+|GCC_EXEC_PREFIX|COMPILER_PATH|"
    r"CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_PREFIX_PATH|TRITON_\w+_PATH|"
    r"LOCPATH|GCONV_PATH|LANG|LC_\w+|BASH_ENV|ENV|PROMPT_COMMAND|PS1|SSL_CERT_DIR|ENVKIT_EDITABLE|"
    r"OPAL_PREFIX|(APPTAINER|SINGULARITY)(ENV)?_\w+"
)


def working_folder() -> str:
    with contextlib.suppress(FileNotFoundError):
        if (here := Path.cwd()) == Path("/") or not hides_the_image(here):
            return str(here)
    log.warning("The working folder is gone, or would hide the image's own files. Starting in /.")
    return "/"


def folder_binds(folders: Iterable[str]) -> Iterator[Bind]:
    for folder in folders:
        path = Path(os.path.normpath(folder))
        if path.is_absolute() and os.path.isdir(path) and not hides_the_image(path) and path != Path("/dev"):
            yield Bind(path.resolve(), str(path), writable=True)


def home_bind(folder: Path) -> Bind:
    """For a caller with no HOME: the home in the user's passwd entry, or else an empty one in `folder`."""
    with contextlib.suppress(KeyError):
        home = Path(pwd.getpwuid(os.getuid()).pw_dir)
        if os.path.isdir(home) and not hides_the_image(home):
            return Bind(home.resolve(), str(home), writable=True)
    (folder / "home").mkdir()
    return Bind(folder / "home", str(folder / "home"), writable=True)


def identity_binds(root: Path, home: str, folder: Path) -> Iterator[Bind]:
    """Name resolution, and entries for the user: torch asks for the user's name at import."""
    for file in ("/etc/resolv.conf", "/etc/hosts"):
        if os.path.isfile(file):
            yield Bind(Path(file).resolve(), file)
    uid, gid = os.getuid(), os.getgid()
    users = {uid: f"user{uid}"}
    groups = {number: f"group{number}" for number in (gid, *os.getgroups())}
    with contextlib.suppress(KeyError):
        users[uid] = pwd.getpwuid(uid).pw_name
    for number in groups:
        with contextlib.suppress(KeyError):
            groups[number] = grp.getgrgid(number).gr_name
    added = {
        "passwd": [f"{users[uid]}:x:{uid}:{gid}::{home}:/bin/bash\n"],
        "group": [f"{name}:x:{number}:{users[uid]}\n" for number, name in groups.items()],
    }
    for name, lines in added.items():
        own = root / resolve(root, f"/etc/{name}").relative_to("/")
        # The first entry for an id is the one that counts.
        (folder / name).write_bytes(
            os.fsencode("".join(lines)) + (own.read_bytes() if own.is_file() else b"")
        )
        yield Bind(folder / name, f"/etc/{name}")


def driver_binds(driver: Driver, folder: Path) -> Iterator[Bind]:
    """Only the driver's own files, since the folder that holds them may hold the host's C library too."""
    programs = {program.name: program.resolve() for program in driver.programs}
    for inside, files in ((layout.DRIVER_LIBRARIES, driver.libraries), (layout.DRIVER_PROGRAMS, programs)):
        points = folder / os.path.basename(inside)
        points.mkdir()
        yield Bind(points, inside)
        first_names: dict[Path, str] = {}
        for name, file in files.items():
            if file in first_names:
                (points / name).symlink_to(first_names[file])
            else:
                first_names[file] = name
                (points / name).touch()
                yield Bind(file, f"{inside}/{name}")
    # WSL's libcuda is a shim that loads the real one from here.
    if (wsl := Path("/usr/lib/wsl/drivers")).is_dir():
        yield Bind(wsl, str(wsl))
