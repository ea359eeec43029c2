"""What to tell the user about a compile that failed."""

import collections
import contextlib
import itertools
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envkit.builder.compile_cures import find_cure
from envkit.in_image.compiling import notes
from envkit.plan import Compile
from envkit.plan.parts import PROGRAM_PREFIX
from envkit.support.errors import BuildError
from envkit.support.files import MIB

_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|died due to signal 9|^Killed$|"
    r"virtual memory exhausted|SIGKILL|code=137"
)
_COMPILER_ERROR = re.compile(
    r": (fatal |catastrophic )?error( #\S+)?:|undefined reference to|^(\*\*\* )?CMake Error|ld: cannot |"
    r"\b(nvcc|nvlink|ptxas|fatbinary)\b.*\b(fatal|error) +:|^error\[E\d+\]"
)
_END_OF_CMAKE_MESSAGE = re.compile(
    r"Call Stack|-- |CMake (Error|Warning)|Traceback|error: |(g?make\S* )?\*\*\* "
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
            if "CMake Error" in line:
                # CMake says where on one line, and what on the next ones.
                more = itertools.takewhile(lambda it: not _END_OF_CMAKE_MESSAGE.match(it), lines)
                line = " ".join([line, *itertools.islice(more, 8)])
            return line[:600]
    return "".join(collections.deque(_lines(log_path), 1))[:600]


def _notes(build: Path) -> list[dict[str, Any]]:
    """The package's code could write this file too, so it is taken only for text."""
    path, found = build / notes.FILE, []
    if path.is_file() and not path.is_symlink():
        with path.open(errors="replace") as stream:
            for line in stream.read(64 * MIB).splitlines():
                with contextlib.suppress(ValueError, TypeError):
                    found.append(dict(json.loads(line)))
    return found


def compile_error(job: Compile, log_path: Path, build: Path) -> BuildError:
    """`build` is the folder that the sandbox saw as /build."""
    from envkit.diagnose.causes import catalogue
    from envkit.diagnose.explain import explain_log

    name, complaint, noted = job.name, first_error(log_path), _notes(build)
    commands = [it.get("words") or () for it in noted if complaint and complaint in str(it.get("said"))]
    lines = [f"Compiling {name} failed:", complaint]
    lines += [f"The command was: {shlex.join(map(str, words))}" for words in commands[:1]]
    message = "\n  ".join([*lines, f"The whole log is {log_path}"])
    causes = [it.cause for it in explain_log(log_path) if catalogue()[it.cause].stage in ("lock", "build")]
    short_name = name.removeprefix(PROGRAM_PREFIX)
    debugging = f"`envkit shell STACK --build {short_name}` opens the sandbox as the compile left it."
    if name != short_name:
        remedy = f"[programs.{short_name}] can set `options`, `build-packages`, `toolchain` and `install`."
        return BuildError(message, remedy=f"{remedy} {debugging}", cause="".join(causes[:1]))
    cure = find_cure(job, complaint, "\n".join(collections.deque(_lines(log_path), 5000)), noted, causes)
    return BuildError(message, remedy=f"{cure.text}\n{debugging}", cause=cure.cause)
