"""Finding the host's NVIDIA driver. Files are only read, never loaded."""

import os
import re
import shutil
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

USUAL_FOLDERS = ("/usr/local/nvidia/lib64", "/run/opengl-driver/lib", "/usr/lib/wsl/lib")

# Compute only. The graphics libraries need the host's C library, which may be newer than the image's.
LIBRARY = re.compile(
    r"lib(cuda|cudadebugger|nvcuvid|dxcore|nvidia-(ml|cfg|nvvm\d*|ptxjitcompiler|fatbinaryloader|gpucomp|"
    r"tileiras|allocator|encode|opticalflow|nscq|sandboxutils|pkcs11[\w-]*))\.so(\.\d+)*"
)
PROGRAMS = ("nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server")
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
# The toolkit's stub is tens of kilobytes and a driver tens of megabytes. WSL's shim is between them.
_STUB_SIZE = 100_000
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"


@dataclass(frozen=True)
class Driver:
    libraries: dict[str, Path]
    """Each name that a program may load, to the real file. `libcuda.so.1` is always there."""
    programs: tuple[Path, ...] = ()

    @property
    def libcuda(self) -> Path:
        return self.libraries["libcuda.so.1"]

    @property
    def version(self) -> str:
        """Of the libraries, such as `580.65.06`. Empty where the file name does not say, as on WSL."""
        found = re.fullmatch(r"libcuda\.so\.(\d{3,}[\d.]*)", self.libcuda.name)
        return found[1] if found else ""


def find_driver(folders: Sequence[Path] | None = None) -> Driver | None:
    """The driver that a program on this host would load, or the first one in `folders`."""
    folders = search_folders() if folders is None else folders
    home = next((folder for folder in folders if _usable(folder / "libcuda.so.1")), None)
    if home is None:
        return None
    libraries: dict[str, Path] = {}
    # A forward-compatibility folder holds only some of the libraries; the rest are the system's.
    for folder in dict.fromkeys([home, (home / "libcuda.so.1").resolve().parent, *folders]):
        for path in sorted(folder.glob("lib*.so*")):
            if LIBRARY.fullmatch(path.name) and path.name not in libraries and _usable(path):
                libraries[path.name] = path.resolve()
    libraries["libcuda.so"] = libraries["libcuda.so.1"]
    search = os.pathsep.join([*os.get_exec_path(), str(home.parent / "bin"), str(home)])
    programs = (shutil.which(name, path=search) for name in PROGRAMS)
    return Driver(libraries, tuple(Path(program) for program in programs if program))


def search_folders() -> list[Path]:
    """In the loader's order, then where Kubernetes, NixOS and WSL put the driver."""
    named = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder.startswith("/")]
    return [Path(folder) for folder in dict.fromkeys([*named, *_cached_folders(), *USUAL_FOLDERS])]


def _cached_folders(cache: Path = Path("/etc/ld.so.cache")) -> Iterator[str]:
    """In the order of the loader's cache. NixOS has none, and RHEL 8 puts an older format first."""
    data = cache.read_bytes() if os.access(cache, os.R_OK) else b""
    if (start := data.find(_CACHE_MAGIC)) < 0:
        return
    data = data[start:]
    count = int.from_bytes(data[20:24], "little")
    for (at,) in struct.iter_unpack("<8xI12x", data[48 : 48 + 24 * count]):
        folder, name = os.path.split(os.fsdecode(data[at : data.find(0, at)]))
        if LIBRARY.fullmatch(name):
            yield folder


def _usable(path: Path) -> bool:
    """A library for this CPU that is no stub."""
    try:
        real = path.resolve(strict=True)
        with real.open("rb") as stream:
            header = stream.read(20)
    except (OSError, RuntimeError):
        return False
    small = path.name.startswith("libcuda.") and real.stat().st_size < _STUB_SIZE
    if small or "stubs" in (path.parent.name, real.parent.name):
        return False
    return header[:5] == b"\x7fELF\x02" and int.from_bytes(header[18:], "little") == _ELF_MACHINES.get(
        os.uname().machine
    )
