"""What to tell the user about a compile that failed, or a wheel that is not what the lock expects."""

import collections
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.formats.wheel import wheel_metadata
from envkit.plan.parts import PROGRAM_PREFIX
from envkit.support.errors import BuildError

_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|died due to signal 9|^Killed$|"
    r"virtual memory exhausted|SIGKILL|code=137"
)
_COMPILER_ERROR = re.compile(
    r"(: (fatal |catastrophic )?error( #\S+)?:|undefined reference to|"
    r"nvcc (fatal|error) |^CMake Error|ld: cannot )"
)
_PYTHON_ERROR = re.compile(r"^([\w.]*(Error|Exception)\b|error: )")
_MAKE_ERROR = re.compile(r"^(g?make(\[\d+\])?|\S*[Mm]akefile:\d+): \*\*\* ")


def _lines(log_path: Path) -> Iterator[str]:
    with log_path.open(errors="replace") as stream:
        yield from filter(None, (line.strip() for line in iter(lambda: stream.readline(4096), "")))


def ran_out_of_memory(log_path: Path) -> bool:
    return any(map(_OUT_OF_MEMORY.search, _lines(log_path)))


def first_error(log_path: Path) -> str:
    """A compiler's first error, which causes the rest; else Python's or make's; else the last line."""
    for pattern in (_COMPILER_ERROR, _PYTHON_ERROR, _MAKE_ERROR):
        lines = _lines(log_path)
        if line := next(filter(pattern.search, lines), None):
            # CMake says where on one line, and what on the next.
            return (f"{line} {next(lines, '')}".strip() if line.endswith(":") else line)[:600]
    return "".join(collections.deque(_lines(log_path), 1))[:600]


def compile_error(name: str, log_path: Path) -> BuildError:
    from envkit.diagnose.explain import explain_log

    message = f"Compiling {name} failed:\n  {first_error(log_path)}\n  The whole log is {log_path}"
    short_name = name.removeprefix(PROGRAM_PREFIX)
    debugging = f"`envkit shell STACK --build {short_name}` opens the sandbox as the compile left it."
    causes = explain_log(log_path)
    if name != short_name:
        # The causes' remedies are about Python packages and their recipes.
        remedy = f"[programs.{short_name}] can set `options`, `build-packages`, `toolchain` and `install`."
    elif causes:
        remedy = causes[0].remedy
    else:
        remedy = f"A recipe, packages/{name}/recipe.toml, can add variables, requirements and patches."
    return BuildError(message, remedy=f"{remedy} {debugging}", cause=causes[0].cause if causes else "")


def missing_requirements(wheel: Path, installed: Mapping[str, str], cpu: str, python: str) -> list[str]:
    """What the built wheel requires and the image lacks. Only building shows what setup.py computes."""
    environment = {
        "extra": "",
        "platform_machine": cpu,
        "python_full_version": python,
        "python_version": python.rpartition(".")[0],
    }
    requirements = map(Requirement, wheel_metadata(wheel).get_all("Requires-Dist", []))
    applying = (r for r in requirements if not r.marker or r.marker.evaluate(environment))
    return [str(r) for r in applying if canonicalize_name(r.name) not in installed]
