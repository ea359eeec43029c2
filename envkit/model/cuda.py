"""The table of GPUs, toolkits, drivers and compilers."""

import functools
import re
import tomllib
from collections.abc import Iterable

from packaging.version import Version

from envkit.model.base import Model
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.wording import did_you_mean


class Toolkit(Model):
    driver: str
    gcc: int


class Gpu(Model):
    names: tuple[str, ...]
    first: str
    last: str = ""


class Suite(Model):
    gcc: int
    glibc: str


class Wheels(Model):
    libraries: tuple[str, ...]
    compiler: tuple[str, ...]
    linker: tuple[str, ...]
    independent: tuple[str, ...]
    separate: tuple[str, ...]
    first_versions: dict[str, dict[str, str]]


class Table(Model):
    toolkits: dict[str, Toolkit]
    minimum_driver: dict[str, str]
    usual_toolkit: dict[str, str]
    gpus: dict[str, Gpu]
    suites: dict[str, Suite]
    wheels: Wheels


@functools.cache
def table() -> Table:
    return Table.model_validate(tomllib.loads((shipped.DATA / "cuda.toml").read_text()))


def parse_gpu(text: str) -> str:
    """`H100`, `9.0` and `sm_90` give `sm_90`. `sm_90a`, `sm_100f` and a `+ptx` ending are kept."""
    word = text.strip().lower()
    ptx = "+ptx" if word.endswith("+ptx") else ""
    word = word.removesuffix("+ptx")
    gpus = table().gpus
    names = {name: target for target, gpu in gpus.items() for name in gpu.names}
    if word in names:
        return names[word] + ptx
    found = re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)([af]?)", word)
    if found and f"sm_{found[1]}{found[2]}" in gpus:
        number, suffix = int(found[1] + found[2]), found[3]
        if number >= {"": 0, "a": 90, "f": 100}[suffix]:
            return f"sm_{number}{suffix}{ptx}"
    raise InputError(
        f"Unknown GPU '{text}'.{did_you_mean(word, [*gpus, *names])}",
        remedy=f"Use one of {', '.join(gpus)}, or a name such as h100.",
    )


def capability(gpu: str) -> int:
    """90 for `sm_90`, `sm_90a` and `sm_90+ptx`."""
    return int(re.sub(r"\D", "", gpu))


def component(name: str) -> str:
    """The table's name for one of NVIDIA's wheels: `nvidia-cublas` for `nvidia-cublas-cu12`."""
    return re.sub(r"-cu1\d$", "", name)


def is_nvidia_library(name: str) -> bool:
    """Whether it is one of the toolkit's wheels, or a library such as NCCL that goes with them."""
    wheels = table().wheels
    return component(name) in (
        *wheels.libraries,
        *wheels.compiler,
        *wheels.linker,
        *wheels.independent,
        *wheels.separate,
    )


def toolkit_of(name: str, version: str) -> Version | None:
    """The toolkit that a wheel was released with, or None for a wheel that is no part of a toolkit."""
    wheels, stem = table().wheels, component(name)
    if not is_nvidia_library(name) or stem in wheels.separate:
        return None
    release = Version(Version(version).base_version)
    if stem not in wheels.first_versions:
        return Version(f"{release.major}.{release.minor}")
    # Only CUDA 12's wheels have the major version in their name.
    major = int(name[-2:]) if name != stem else max(Version(cuda).major for cuda in table().toolkits)
    firsts = {Version(cuda): Version(first) for cuda, first in wheels.first_versions[stem].items()}
    reached = [cuda for cuda, first in firsts.items() if cuda.major == major and first <= release]
    return max(reached, default=None)


def newer_wheels(cuda: str, versions: Iterable[tuple[str, str]]) -> dict[str, Version]:
    """Of these names and versions, the libraries and compilers from a later toolkit of the same major."""
    wanted = Version(cuda)
    newer: dict[str, Version] = {}
    for name, version in versions:
        toolkit = toolkit_of(name, version)
        is_later = toolkit and toolkit.major == wanted.major and toolkit > wanted
        if toolkit and is_later and component(name) not in table().wheels.independent:
            newer[name] = max(toolkit, newer.get(name, toolkit))
    return newer


def branch(driver: str) -> int:
    """565 for `565.57.01`."""
    return int(driver.partition(".")[0] or 0)


def cuda_of_driver(driver: str) -> str:
    """The newest toolkit that a driver runs in full, or nothing. Every release of a branch runs the same."""
    known = (name for name, toolkit in table().toolkits.items() if branch(toolkit.driver) <= branch(driver))
    return max(known, key=Version, default="")


def default_toolkit(driver: str | None = None) -> str:
    """The one that most wheels are built for, among those that the driver runs in full."""
    usual = max(table().usual_toolkit.values(), key=Version)
    if not driver or not (newest := cuda_of_driver(driver)):
        return usual
    return min(newest, table().usual_toolkit.get(newest.partition(".")[0], usual), key=Version)


def needed_driver(cuda: str, versions: Iterable[tuple[str, str]] = ()) -> str:
    """The driver of the newest toolkit that the stack or any of its wheels comes from.

    It runs everything, PTX included. An older driver of the same major still runs compiled kernels.
    """
    newest = max(newer_wheels(cuda, versions).values(), default=Version(cuda))
    known = [name for name in table().toolkits if Version(name) <= newest]
    if not known:
        raise InputError(f"CUDA {cuda} is older than any that envkit knows.", remedy="Run `envkit lock`.")
    return table().toolkits[max(known, key=Version)].driver
