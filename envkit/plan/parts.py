"""The pieces that every root is planned from."""

import posixpath
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from envkit.in_image.common import layout
from envkit.in_image.root.finish import Finish
from envkit.in_image.root.unpack import Placement, merged_usr
from envkit.model.lock import AddedFile, Base, File, Lock, Package, Program, Use
from envkit.model.platforms import Cpu

_OWN_LAYER_FROM = 30_000_000
_SHARED_LAYERS = 8
_CUDA_LIBRARY = re.compile(r"nvidia-(cu(?!tlass|dnn-frontend)|nccl|npp|nv).*")

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

CONDA_PREFIX = "/opt/conda"
"""Holds the definition's `conda-packages`."""
PROGRAM_PREFIX = "program."
"""Starts the name of a program's part. A Python package's normalised name has no dot."""

DEFAULT_ETC = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "/etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "/etc/resolv.conf": "",
}
_NVCC_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(TOP)/bin:
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64"
"""


@dataclass(frozen=True)
class Part:
    """One package in one place."""

    name: str
    version: str
    placement: Placement
    package: Package | None
    """None for the wheel or program that the compile of this name makes."""
    layer: str = ""
    bytecode: bool = False
    layers: tuple[File, ...] = ()
    """Of a base image. Its `package` is then the image's manifest, which only identifies it."""


@dataclass(frozen=True)
class RootPlan:
    """Unpack `parts` in order, later ones over earlier ones, then `inside.finish`."""

    parts: tuple[Part, ...]
    finish: Finish


def placed(
    packages: Iterable[Package], placement: Placement, layer: str, bytecode: bool = False
) -> list[Part]:
    return [Part(p.name, p.version, placement, p, layer, bytecode) for p in packages]


def debian_parts(lock: Lock, use: str) -> list[Part]:
    return placed(lock.select(use, "deb"), Placement("deb"), "system")


def base_part(base: Base) -> Part:
    image = Package(
        name="base",
        version=base.digest[7:19],
        origin="registry",
        path=base.reference,
        size=base.size,
        sha256=base.digest[7:],
    )
    return Part(image.name, image.version, Placement("base"), image, "base", layers=base.layers)


def python_parts(lock: Lock, cpu: Cpu, prefix: str, bytecode: bool = True) -> list[Part]:
    return placed(lock.select(Use.python(cpu)), Placement("conda", prefix), "python", bytecode)


def wheel_parts(lock: Lock, wheels: Iterable[Package], compiled: dict[str, str]) -> list[Part]:
    """A large wheel has a layer to itself and small ones share by name, so a changed pin moves few bytes.

    This order is fixed. Where two wheels hold one path, the later one wins with every builder.
    """

    def layer(wheel: Package) -> str:
        if wheel.size >= _OWN_LAYER_FROM:
            return f"large/{wheel.name}"
        return (
            "nvidia"
            if wheel.name.startswith("nvidia-")
            else f"small/{zlib.crc32(wheel.name.encode()) % _SHARED_LAYERS}"
        )

    placement = Placement("wheel", layout.site_packages(lock.stack.python))
    parts = [Part(wheel.name, wheel.version, placement, wheel, layer(wheel), True) for wheel in wheels]
    parts.sort(key=lambda part: (part.layer, part.name))
    return parts + [
        Part(name, version, placement, None, "compiled", True) for name, version in compiled.items()
    ]


def toolkit_parts(lock: Lock, host: Cpu, target: Cpu, wheels: Iterable[Package]) -> list[Part]:
    """Less the libraries that `wheels` already bring, so that there is one copy of each.

    The compiler is always there, with its own `crt` headers: a copy in site-packages is not under CUDA_HOME.
    """
    present = {wheel.name for wheel in wheels} - {"nvidia-cuda-crt"}
    libraries = (package for package in lock.select(Use.cuda(target)) if package.name not in present)
    return placed((*lock.select(Use.nvcc(host)), *libraries), Placement("toolkit"), "toolkit")


def is_cuda_library(wheel: Package) -> bool:
    """Whether it is one of NVIDIA's wheels whose headers and libraries appear under CUDA_HOME."""
    return bool(_CUDA_LIBRARY.fullmatch(wheel.name))


def program_part(program: Program) -> Part:
    origin = program.git.commit if program.git else program.archive.sha256 if program.archive else ""
    return Part(PROGRAM_PREFIX + program.name, origin[:12], Placement("program"), None, "programs", True)


def added_file_part(added: AddedFile, base: Base | None) -> Part:
    """Debian's /bin, /sbin and /lib are links, so what is meant for them goes under /usr."""
    target = added.target if base else f"/{merged_usr(added.target[1:])}"
    placement = Placement("folder" if added.folder else "executable" if added.executable else "file", target)
    package = Package(name="file", version=added.file.sha256[:12], **added.file.model_dump())
    return Part(f'files."{added.target}"', package.version, placement, package, "files", True)


def tool_parts(lock: Lock, host: Cpu) -> list[Part]:
    return debian_parts(lock, Use.tools(host)) + python_parts(lock, host, layout.HOST_PYTHON_PREFIX, False)


def qemu_program(target: Cpu) -> str:
    return f"/usr/bin/qemu-{target}-static"


def emulator_parts(lock: Lock, host: Cpu, target: Cpu) -> list[Part]:
    if host == target:
        return []
    qemu = placed(lock.select(Use.emulator(host)), Placement("deb", only=qemu_program(target)[1:]), "")
    return qemu + [part for part in debian_parts(lock, Use.tools(host)) if part.name.startswith("busybox")]


def common_finish(lock: Lock, base: Base | None = None) -> Finish:
    """The virtual environment, and the files and folders that any root needs."""
    minor = ".".join(lock.stack.python.split(".")[:2])
    interpreter = (base and base.python) or f"{layout.PYTHON_PREFIX}/bin/python{minor}"
    site = layout.site_packages(lock.stack.python)
    settings = f"home = {posixpath.dirname(interpreter)}\ninclude-system-site-packages = false\n"
    files = {f"{layout.VENV}/pyvenv.cfg": f"{settings}version = {lock.stack.python}\n"}
    if base is None:
        files |= DEFAULT_ETC
    elif inherited := [path for path in base.site_packages if path != site]:
        files[f"{site}/base.pth"] = "".join(f"import site; site.addsitedir({path!r})\n" for path in inherited)
    links = {f"{layout.VENV}/bin/{name}": interpreter for name in ("python", "python3", f"python{minor}")}
    return Finish(
        files=files,
        links=links | {f"{layout.VENV}/bin/python3-config": f"{interpreter}-config"},
        folders=["/dev", "/home", "/proc", "/root", "/run", "/sys", "/tmp", "/var/tmp", site],
        site_packages=site,
        debian=base is None,
        emulate="",
    )


def add_nvcc(finish: Finish, command: str) -> None:
    """`bin/nvcc` runs `command`. One profile serves the toolkits of both origins, for either target."""
    finish["files"][f"{layout.CUDA_HOME}/bin/nvcc"] = launcher(command)
    finish["files"][f"{layout.NVCC}.profile"] = _NVCC_PROFILE
    finish["links"][f"{layout.CUDA_HOME}/libexec/crt"] = "../bin/crt"


def launcher(command: str) -> str:
    return f'#!/bin/sh\nexec {command} "$@"\n'
