"""What a wheel's code loads. These read the whole wheel, so they are asked only about doubtful ones."""

import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

from envkit.formats.wheel import DAMAGE, damaged
from envkit.model.lock import Package
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import progress
from envkit.support.files import MIB, holds_json, sha256_json

_NATIVE = re.compile(r".*\.so(\.\d+)*")
_CUDA_LIBRARY = re.compile(rb"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti|npp[a-z]*)\.so\.(1\d)\b")
# Code that puts a library's file name together at run time still names the functions that it calls.
_CALLS_A_LIBRARY = (
    b"cublasCreate",
    b"cublasLtCreate",
    b"cudnnCreate",
    b"nvrtcCreateProgram",
    b"libtorch_cuda.so",
)
_LONGEST_NAME = 32


def imports_module(downloader: Downloader, wheel: Package, module: str, strings: bool = True) -> bool:
    """Whether a file outside the top-level `module` imports it, or with `strings` has its name in one."""
    name = re.escape(module).encode()
    statement = rb"^\s*(from\s+%b\b|import\s+([\w., ]+,\s*)?%b\b)" % (name, name)
    use = re.compile(statement + (rb"""|['"]%b['".:]""" % name if strings else b""), re.M)

    def search(archive: zipfile.ZipFile) -> bool:
        for path in archive.namelist():
            if path.endswith("entry_points.txt") and re.search(rb"=\s*%b\b" % name, archive.read(path)):
                return True
            is_outside = path.partition("/")[0] not in (module, f"{module}.py")
            if path.endswith(".py") and is_outside and use.search(archive.read(path)):
                return True
        return False

    return _answer(
        downloader, wheel, f"imports {module}" if strings else f"has an import of {module}", search
    )


def is_self_contained(downloader: Downloader, wheel: Package, major: int) -> bool:
    """Whether it has native code, and that names no library of that CUDA major but those that it carries."""

    def search(archive: zipfile.ZipFile) -> bool:
        native = list(filter(_NATIVE.fullmatch, archive.namelist()))
        carried = {path.rpartition("/")[2].encode() for path in native}
        for path in native:
            with archive.open(path) as member:
                tail = b""
                while block := member.read(MIB):
                    text = tail + block
                    if any(name in text for name in _CALLS_A_LIBRARY):
                        return False
                    for found in _CUDA_LIBRARY.finditer(text):
                        if int(found[1]) == major and found[0] not in carried:
                            return False
                    tail = block[-_LONGEST_NAME:]
        return bool(native)

    return _answer(downloader, wheel, f"needs no library of CUDA {major}", search)


def starts_nvcc(downloader: Downloader, wheel: Package) -> bool:
    """Whether its Python code may run nvcc. Kernels that CuPy or NVRTC compile need none."""

    def search(archive: zipfile.ZipFile) -> bool:
        scripts = (path for path in archive.namelist() if path.endswith(".py"))
        return any(re.search(rb"(?i)cpp_extension|nvcc", archive.read(path)) for path in scripts)

    return _answer(downloader, wheel, "starts nvcc", search)


def _answer(
    downloader: Downloader, wheel: Package, question: str, search: Callable[[zipfile.ZipFile], bool]
) -> bool:
    def make(path: Path) -> None:
        with progress.step(f"Reading {wheel.name}"):
            file = downloader.fetch(wheel)
            try:
                with zipfile.ZipFile(file) as archive:
                    answer = search(archive)
            except DAMAGE as error:
                raise damaged(wheel.filename, error) from None
        path.write_text(json.dumps(answer))

    key = f"{wheel.sha256}-{sha256_json(question)[:8]}"
    return bool(json.loads(downloader.cache.entry(kinds.WHEEL_CONTENTS, key, make, holds_json).read_bytes()))
