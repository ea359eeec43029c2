"""The folders that builds and jobs write to."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from envkit.diagnose.finding import Finding
from envkit.support.files import human_size
from envkit.support.mounts import file_system, is_network, nearest_existing
from envkit.support.space import free_files

JIT_ROOM = 100_000_000


@dataclass(frozen=True)
class Space:
    path: Path
    file_system: str
    free: int
    fault: str
    """Why nothing can be written there, if so."""
    free_files: int | None = None
    """None where the file system sets no limit."""


def text_of(path: Path) -> str:
    """A file of /proc or /sys, which any kernel or sandbox may lack."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def space_at(path: Path, top: Path = Path("/")) -> Space:
    existing = nearest_existing(Path(os.path.realpath(path)))
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
            trial.write(b"\0")
        fault = ""
    except OSError as error:
        fault = error.strerror or str(error)
    return Space(path, file_system(path, top), shutil.disk_usage(existing).free, fault, free_files(existing))


def folder_from(*variables: str) -> Path:
    return Path(next(filter(None, map(os.environ.get, variables)), "/tmp"))


def jit_folder() -> Path:
    return folder_from("ENVKIT_JIT_DIR", "TMPDIR")


def jit_findings(variables: Iterable[str], top: Path = Path("/")) -> Iterator[Finding]:
    """About the images' own place for kernel caches, and any that the user chose through `variables`."""
    chosen = [Path(value) for value in map(os.environ.get, variables) if value]
    for folder in dict.fromkeys([jit_folder(), *chosen]):
        space, start = space_at(folder, top), f"Kernel caches go to {folder}, which"
        if space.fault and folder in chosen:
            yield Finding("jit-cache-unwritable", "error", f"{start} cannot be written: {space.fault}.")
        elif space.fault:
            message = f"{start} cannot be written: {space.fault}. envkit's images then try /tmp and /var/tmp."
            yield Finding("jit-cache-unwritable", "warning", message)
        elif space.free < JIT_ROOM:
            message = f"{start} has only {human_size(space.free)} free."
            yield Finding("jit-cache-unwritable", "warning", message)
        if is_network(space.file_system):
            message = f"{start} is on a network file system ({space.file_system})."
            yield Finding("jit-cache-on-shared-filesystem", "warning", message)
