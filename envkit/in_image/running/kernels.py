"""Starts a task with the kernels that this user's earlier jobs compiled, and saves those that it adds.

A failure here costs only time, so it is a warning and the job goes on.
"""

import contextlib
import hashlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from pathlib import Path
from typing import TypedDict

from ..common.compiler_variables import compiler_variables
from .gpus import gpu_models
from .kernel_store import DamagedArchive, KernelStore, make_private
from .site_hook import jit_folder

NODE_FOLDER = "/opt/envkit-node"
"""Where the script mounts the node's disk, if that is not /tmp."""
SAVE_EVERY = 60.0
SETTLED_AFTER = 2.0
"""Seconds. A file that was written more recently may be unfinished."""

_CPU_KEYS = ("model name", "flags", "CPU implementer", "CPU part", "Features")
_GENERATION = "generation"


class Kernels(TypedDict):
    store: str
    """A folder that all nodes see."""
    keys: dict[str, str]
    """For each variable that names a cache, a digest of the user and of what compiles its kernels."""
    clean: bool


class Saver(threading.Thread):
    """Saves now and then, since a node that fails or a job that runs out of memory gives no notice."""

    def __init__(self, stores: list[KernelStore]) -> None:
        super().__init__(daemon=True)
        self._stores = stores
        self._woken = threading.Event()
        self._killed_at: float | None = None

    def being_killed(self) -> None:
        """Saves at once, since the command may use up the time that the scheduler leaves."""
        if self._killed_at is None:
            self._killed_at = time.time()
            self._woken.set()

    def finish(self) -> None:
        self._woken.set()
        self.join()

    def run(self) -> None:
        while not self._woken.wait(SAVE_EVERY):
            self._save(time.time() - SETTLED_AFTER)
        # The signal has also reached the compilers, in the middle of their files.
        self._save(self._killed_at and self._killed_at - SETTLED_AFTER)

    def _save(self, before: float | None) -> None:
        for store in self._stores:
            with _only_warning("saved"):
                store.save(before)


@contextlib.contextmanager
def carried(kernels: Kernels, env: MutableMapping[str, str], job: str) -> Iterator[Callable[[], None]]:
    """Points each cache that `env` does not set at a restored folder. `job` is the same on all nodes.

    Call what it yields when the task is told to end.
    """
    stores = []
    unset = {name: key for name, key in kernels["keys"].items() if not env.get(name)}
    with _only_warning("restored"):
        if unset and (folder := jit_folder({"TMPDIR": NODE_FOLDER} if os.path.isdir(NODE_FOLDER) else env)):
            # By the model, since autotuning picks kernels for a number of cores.
            machine = [sorted(set(gpu_models(env))), _cpu(), compiler_variables(env)]
            for variable, key in unset.items():
                name = f"{variable.lower()}-{_digest([key, machine])}"
                shared = Path(kernels["store"], name)
                make_private(shared)
                generation = _new_generation(shared, job) if kernels["clean"] else _generation(shared)
                stores.append(KernelStore(Path(folder, f"{name}-{generation}"), shared, generation))
                env[variable] = str(stores[-1].local)
                with _only_warning("restored"):
                    stores[-1].restore()
    saver = Saver(stores)
    saver.start()
    try:
        yield saver.being_killed
    finally:
        saver.finish()


@contextlib.contextmanager
def _only_warning(step: str) -> Iterator[None]:
    try:
        yield
    except (OSError, DamagedArchive, subprocess.SubprocessError) as error:
        print(f"envkit: warning: Compiled kernels were not {step}: {error}", file=sys.stderr, flush=True)


def _generation(shared: Path) -> str:
    try:
        return (shared / _GENERATION).read_text()
    except FileNotFoundError:
        return "0"


def _new_generation(shared: Path, job: str) -> str:
    """It also names the folder on each node, so a bad kernel is left behind there too."""
    generation = _digest(job)[:8]
    part = shared / f".{os.urandom(10).hex()}.partial"
    part.write_text(generation)
    part.rename(shared / _GENERATION)
    for path in shared.glob("*.zip"):
        if not path.name.startswith(f"{generation}-"):
            path.unlink(missing_ok=True)
    return generation


def _cpu() -> list[str]:
    """Inductor compiles with -march=native."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return [os.uname().machine, *(line for line in first if line.partition(":")[0].strip() in _CPU_KEYS)]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
