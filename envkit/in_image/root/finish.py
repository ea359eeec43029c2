"""Turns unpacked packages into a working root: what install scripts would do, and envkit's own files."""

import glob
import os
import re
import shlex
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NotRequired, TypedDict

from ..common import layout
from ..common.links import follow_links
from .archives import Destination
from .driver_stub import driver_stub
from .emulate import wrap_programs

_LINKS_TO_USR = ("bin", "sbin", "lib", "lib64")
_DPKG_STATUS = "/var/lib/dpkg/status"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_OPENSSL_CERTIFICATES = "/usr/lib/ssl/cert.pem"
_LIBRARY_FOLDERS = "/etc/ld.so.conf.d/envkit.conf"


class Finish(TypedDict):
    files: dict[str, str]
    """Text by absolute path. Text that starts with `#!` is executable."""
    links: dict[str, str]
    folders: list[str]
    site_packages: str
    debian: bool
    """False on a user's base image, which is configured already."""
    emulate: str
    """The CPU whose programs must start under the emulator, if any."""
    driver_stub: NotRequired[str]
    """The CPU to write a libcuda.so for, which kernels that are compiled at run time link against."""


class Root:
    """A root folder that is edited through the paths of the image, and remembers what was written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: list[str] = []
        self._destination = Destination(folder)

    def resolve(self, path: str, hops: int = 40) -> str:
        """With links followed, and no slash at the end."""
        return follow_links(self.folder, path, hops).rstrip("/")

    def host(self, path: str) -> Path:
        return self.folder / self.resolve(path)[1:]

    def _claim(self, path: str) -> str:
        folder, name = os.path.split(path)
        self.written.append(f"{self.resolve(folder)}/{name}"[1:])
        return self.written[-1]

    def write(self, path: str, data: bytes) -> None:
        self._destination.write(self._claim(path), data, executable=data.startswith(b"#!"))

    def link(self, path: str, target: str) -> None:
        self._destination.place(self._claim(path)).symlink_to(target)

    def mkdir(self, path: str) -> None:
        self.written.append(self.resolve(path)[1:])
        self._destination.folder(self.written[-1])
        group = self.host(path).stat().st_mode & stat.S_ISGID  # A project's quota may go by it.
        self.host(path).chmod(group | (0o1777 if path.endswith("/tmp") else 0o755))

    def glob(self, folder: str, pattern: str) -> list[str]:
        top = self.host(folder)
        return sorted(f"{folder}/{path.relative_to(top)}" for path in top.glob(pattern))


def finish(folder: Path, spec: Finish) -> Root:
    root = Root(folder)
    if spec["debian"]:
        _configure_debian(root)
    for path in spec["folders"]:
        root.mkdir(path)
    for path, text in spec["files"].items():
        root.write(path, text.encode())
        _void_bytecode(root, path)
    for path, target in spec["links"].items():
        root.link(path, target)
    _gather_cuda(root, spec["site_packages"])
    header = root.host(f"{layout.CUDA_HOME}/include/cuda.h")
    if "driver_stub" in spec and header.is_file():
        stub = driver_stub(header.read_bytes(), spec["driver_stub"])
        root.write(f"{layout.STUBS}/libcuda.so", stub)
    if spec["emulate"]:
        root.written += wrap_programs(folder, spec["emulate"])
    return root


def _void_bytecode(root: Root, path: str) -> None:
    """Every file has the same time, so a replaced module of the same size would match its old bytecode.

    A layer cannot remove a file. Python passes over an empty one.
    """
    folder, name = os.path.split(path)
    if name.endswith(".py"):
        for bytecode in root.glob(folder, f"__pycache__/{glob.escape(name[:-3])}.*.pyc"):
            root.write(bytecode, b"")


def written_paths(spec: Finish) -> dict[str, str]:
    """The paths that finishing writes whatever is there, each a `dir`, a `file` or a `link`."""
    files, links = [*spec["files"], _LIBRARY_FOLDERS, "/etc/ld.so.cache"], [*spec["links"]]
    if spec["debian"]:
        files += [_DPKG_STATUS, _CERTIFICATES]
        links += [_OPENSSL_CERTIFICATES, *(f"/{name}" for name in _LINKS_TO_USR)]
    return dict.fromkeys(spec["folders"], "dir") | dict.fromkeys(files, "file") | dict.fromkeys(links, "link")


def ldconfig_arguments(folder: Path) -> list[str]:
    """The command that writes the root's loader cache. It is a static program of the image's CPU."""
    root = Root(folder)
    program = root.host("/sbin/ldconfig.real")  # Ubuntu's ldconfig is a script around this.
    return [str(program if program.exists() else root.host("/sbin/ldconfig")), "-X", "-i", "-r", str(folder)]


LDCONFIG_LEFTOVER = "var/cache/ldconfig/aux-cache"
"""Holds inode numbers, so it must not stay."""


def _configure_debian(root: Root) -> None:
    for name in _LINKS_TO_USR:
        if root.host(f"/usr/{name}").is_dir():
            root.link(f"/{name}", f"usr/{name}")

    def read(paths: Iterable[str]) -> list[bytes]:
        return [root.host(path).read_bytes() for path in paths]

    controls = read(root.glob("/var/lib/dpkg/info", "*.control"))
    installed = (text.replace(b"\n", b"\nStatus: install ok installed\n", 1) for text in controls)
    root.write(_DPKG_STATUS, b"\n".join(installed))
    debians = root.glob("/usr/share/ca-certificates", "*/*.crt")
    if certificates := read([*debians, *root.glob("/usr/local/share/ca-certificates", "**/*.crt")]):
        root.write(_CERTIFICATES, b"".join(text.rstrip() + b"\n" for text in certificates))
        root.link(_OPENSSL_CERTIFICATES, _CERTIFICATES)
    scripts = [text.decode(errors="replace") for text in read(root.glob("/var/lib/dpkg/info", "*.postinst"))]
    for link, target in _alternatives("\n".join(map(_filled_in, scripts))):
        if root.host(target).exists() and not os.path.lexists(root.host(link)):
            root.link(link, target)


def _filled_in(script: str) -> str:
    """Replaces each variable that the script sets once, to a plain word. automake names its links so."""
    assigned = re.findall(r"(?m)^\s*(\w+)=(.*)$", script)
    names = [name for name, _ in assigned]
    values = {
        name: word[2]
        for name, value in assigned
        if names.count(name) == 1 and (word := re.fullmatch(r"""(["']?)([\w./+-]+)\1\s*""", value))
    }
    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda use: values.get(use[1] or use[2], use[0]), script)


def _alternatives(scripts: str) -> list[tuple[str, str]]:
    """The links that literal `update-alternatives --install` commands would make, highest priority first."""
    found = []
    for line in re.findall(r"update-alternatives.*?(--install .*)", scripts.replace("\\\n", " ")):
        try:
            words = shlex.split(line, comments=True)
            priority = int(words[4])
            starts = [at for at, word in enumerate(words) if word in ("--install", "--slave")]
            found += [(-priority, words[at + 1], words[at + 3]) for at in starts]
        except (ValueError, IndexError):
            continue
    return [(link, target) for _, link, target in sorted(found) if "$" not in link + target]


def _gather_cuda(root: Root, site_packages: str) -> None:
    """One CUDA_HOME over NVIDIA's wheels, so that everything sees the libraries that torch loads."""
    include, lib = f"{layout.CUDA_HOME}/include", f"{layout.CUDA_HOME}/lib64"
    libraries = root.glob(f"{site_packages}/nvidia", "*/lib")
    root.write(_LIBRARY_FOLDERS, "".join(f"{path}\n" for path in (*libraries, lib)).encode())
    _merge(root, root.glob(f"{site_packages}/nvidia", "*/include"), include)
    _merge(root, libraries, lib)
    # CUDA 13 moved cub and thrust to include/cccl, which only nvcc knows.
    _merge(root, [f"{include}/cccl"] if root.host(f"{include}/cccl").is_dir() else [], include)
    for path in root.glob(lib, "*.so.*"):
        plain = path[: path.index(".so.") + 3]
        if not os.path.lexists(root.host(lib) / os.path.basename(plain)):
            root.link(plain, os.path.basename(path))


def _merge(root: Root, sources: list[str], target: str) -> None:
    """Links what the `sources` folders hold into `target`. What is there already stays."""
    offers: dict[str, list[str]] = {}
    for source in sources:
        for name in sorted(os.listdir(root.host(source))):
            if name not in ("__init__.py", "__pycache__"):
                offers.setdefault(name, []).append(f"{source}/{name}")
    for name, paths in offers.items():
        present = root.host(target) / name
        folders = [path for path in paths if root.host(path).is_dir()]
        if not present.is_symlink() and (present.is_dir() or len(folders) > 1):
            _merge(root, folders, f"{target}/{name}")
        elif not os.path.lexists(present):
            root.link(f"{target}/{name}", paths[0])
