"""What a source's files show of its build, beyond what it declares. No package code runs."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envkit.model.build_needs import is_product
from envkit.resolve.build_cmake import UNKNOWN, Project
from envkit.support.files import MIB, read_toml

_CODE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd")
_INCLUDE = re.compile(r"""(?:#[ \t]*include|cdef extern from)[ \t]*["'<]+([\w./]+)""")
_LINK = re.compile(r"""(?:CUDA::|-l|["'])((?:cu|n)\w+)\b(?!\.)""")
_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t]+([\w.]+(?:, *[\w.]+)*)", re.MULTILINE)
_VARIABLE = re.compile(r"""(?:getenv|environ\.get)\(\s*["'](\w+)["'][^)\n]*\)(?:\s*==\s*["'](\w+)["'])?""")
_CUDA_OPTION = re.compile(r"(?i)(\w+_)?(cuda|cublas|gpu)(_(ext|ops|enabled?|support))?")
_NEGATION = re.compile(r"(?i)(^|_)(no|skip|disable|without|force|debug|tests?)_")
_CMAKE_MINIMUM = re.compile(r"(?i)cmake_minimum_required\s*\(\s*VERSION\s+(\d+)\.(\d+)")
_CRATES_IO = ("registry+https://github.com/rust-lang/crates.io-index", "sparse+https://index.crates.io/")


@dataclass(frozen=True)
class Survey:
    has_kernels: bool
    """Whether it has `.cu` files."""
    compiles: bool
    """Whether its build compiles anything, and does not only copy files."""
    names: list[str]
    """The headers that it includes and lacks, and words of its build files that may be CUDA's libraries."""
    modules: list[str]
    """What its build scripts import."""
    uses_cmake: bool
    needs_cmake_3: bool
    """CMake 4 refuses a project that was written for a release before 3.5."""
    variables: dict[str, str]
    """Those that make setup.py compile, where it would download a wheel."""
    cuda_switches: list[str]
    downloads: list[dict[str, str]]
    crates: list[list[str]]
    """The name, version and sha256 of each."""


def _text(path: Path) -> str:
    """Larger files are generated tables."""
    is_plain = path.is_file() and not path.is_symlink() and path.stat().st_size < 2 * MIB
    return path.read_text(errors="replace") if is_plain else ""


def _table(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _crates(locks: list[Path]) -> Iterator[tuple[str, str, str]]:
    for path in locks:
        for crate in read_toml(path).get("package", ()):
            if crate.get("source") in _CRATES_IO and "checksum" in crate:
                yield crate["name"], crate["version"], crate["checksum"]


def survey(source: Path, subdirectory: str, defines: Mapping[str, str]) -> Survey:
    """`defines` are the CMake variables that the recipe sets."""
    project = source / subdirectory
    everything = [Path(folder, name) for folder, _, names in os.walk(source) for name in names]
    files = sorted(
        path
        for path in everything
        if is_product(str(path.relative_to(project if path.is_relative_to(project) else source)))
    )
    setup, settings = _text(project / "setup.py"), _text(project / "pyproject.toml")
    pyproject = read_toml(project / "pyproject.toml") if settings else {}
    backend = _table(pyproject, "build-system")
    cmake_files = [path for path in files if path.name == "CMakeLists.txt" or path.suffix == ".cmake"]
    # A copy of FindCUDAToolkit names every library that there is.
    cmake_files = [path for path in cmake_files if not path.name.startswith("Find")]
    cmake_text = "\n".join(map(_text, cmake_files))
    uses_cmake = bool(cmake_files and re.search(r"(?i)cmake|scikit.build", setup + str(backend)))
    compiles = uses_cmake or bool(re.search(r"ext_modules|nvcc|meson|maturin", setup + str(backend)))

    headers = {name for path in files if path.suffix in _CODE for name in _INCLUDE.findall(_text(path))}
    own = {path.name for path in everything}
    names = {name for name in headers if name.rpartition("/")[2] not in own}
    names.update(_LINK.findall(setup + (cmake_text if uses_cmake else "")))
    modules = {it.strip().partition(".")[0] for line in _IMPORT.findall(setup) for it in line.split(",")}
    modules.update(re.findall(r"setuptools_scm", settings))
    if not re.search(r"(?m)cpp_extension|^(from|import) torch\b", setup):
        # It only looks whether torch is there.
        modules.discard("torch")
    if any(path.suffix == ".pyx" for path in files):
        modules.add("Cython")
    minimums = [(int(major), int(minor)) for major, minor in _CMAKE_MINIMUM.findall(cmake_text)]

    variables = dict(_VARIABLE.findall(setup))
    switches, downloads = [], []
    if uses_cmake:
        stated = _table(pyproject, "tool", "scikit-build", "cmake")
        given = dict(re.findall(r"-D(\w+)(?::\w+)?=([^\s\"']*)", f"{setup} {stated.get('args', '')}"))
        # setup.py may pass a value only under a condition, so what it names counts as unknown.
        known = dict.fromkeys(given, UNKNOWN) | {key: str(it) for key, it in _table(stated, "define").items()}
        top = project / str(stated.get("source-dir", ""))
        if not (top / "CMakeLists.txt").is_file():
            top = min(cmake_files, key=lambda path: (path.suffix == ".cmake", len(path.parts))).parent
        cmake = Project(source, top, {"SKBUILD": "2"} | known | dict(defines))
        # A project that starts CUDA itself is not switched by the options of what it vendors.
        top_text = _text(top / "CMakeLists.txt")
        starts_cuda = re.search(r"(?i)(enable_language|check_language|project)\s*\([^)]*\bCUDA\b", top_text)
        off = [
            name for name in cmake.off if not starts_cuda or re.search(rf"\b{re.escape(name)}\b", top_text)
        ]
        switches, downloads = [f"-D{name}=ON" for name in off], cmake.downloads
    switches += [f"{name}={value or '1'}" for name, value in variables.items() if name != "FORCE_CUDA"]
    return Survey(
        has_kernels=any(path.suffix == ".cu" for path in files),
        compiles=compiles,
        names=sorted(names),
        modules=sorted(modules),
        uses_cmake=uses_cmake,
        needs_cmake_3=uses_cmake and bool(minimums) and min(minimums) < (3, 5) and max(minimums) < (4, 0),
        variables={name: it for name, it in variables.items() if name.endswith("FORCE_BUILD") and it},
        cuda_switches=[it for it in switches if _is_about_cuda(it.removeprefix("-D").partition("=")[0])][:3],
        downloads=downloads,
        crates=[list(it) for it in sorted(set(_crates([it for it in files if it.name == "Cargo.lock"])))],
    )


def _is_about_cuda(option: str) -> bool:
    return bool(_CUDA_OPTION.fullmatch(option)) and not _NEGATION.search(option)
