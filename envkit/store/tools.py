"""The locked programs that making a root needs. `LockPrograms` starts them."""

import shutil
import threading
from pathlib import Path

from envkit.in_image.common import layout
from envkit.in_image.root import finish
from envkit.model.lock import Lock, Use
from envkit.model.platforms import CPUS, NAMES, Cpu, host_cpu
from envkit.plan.parts import emulator_parts, qemu_program, tool_parts
from envkit.sandbox.lock_programs import LockPrograms
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.store.package_trees import Trees
from envkit.store.roots import link_root, root_key
from envkit.support import parallel, shipped
from envkit.support.files import remove, sha256_json


class Tools:
    def __init__(self, lock: Lock, downloader: Downloader) -> None:
        self._lock, self._cache, self._host = lock, downloader.cache, host_cpu()
        self._programs = LockPrograms(self._cache, downloader.foreign)
        self.trees = Trees(downloader, self._bytecode_key(downloader.foreign), self._write_bytecode)
        self._root: Path | None = None
        self._preparing = threading.Lock()
        self._cores = threading.Semaphore(parallel.usable_cores())

    def _bytecode_key(self, foreign: bool) -> str:
        """What someone else's Python writes must never be taken for the work of the user's own."""
        if not foreign:
            return self._lock.stack.python
        uses = (Use.tools(self._host), Use.python(self._host), Use.emulator(self._host))
        return sha256_json([package.sha256 for use in uses for package in self._lock.select(use)])

    def _write_bytecode(self, folder: Path, name: str) -> None:
        if not next(folder.rglob("*.py"), None):
            return
        with self._preparing:
            if not self._root:
                trees = self.trees.get_all(tool_parts(self._lock, self._host), {}, "Unpacking tools")
                self._root = link_root(trees, self._cache)
        # The locked loader and C library start it, so that this machine's do not matter.
        libraries, script = (
            self._root / f"usr/lib/{self._host}-linux-gnu",
            shipped.INSIDE / "root/bytecode.py",
        )
        loader = (
            f"{libraries}/{NAMES[self._host].loader}",
            "--inhibit-cache",
            "--library-path",
            str(libraries),
        )
        python = f"{self._root}{layout.HOST_PYTHON_PREFIX}/bin/python3"
        with self._cores:
            self._programs.run(
                [*loader, python, "-S", "-B", "-P", str(script), str(folder)],
                reads=[self._root, script],
                writes=[folder],
                env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"},
                failure=f"Cannot write the bytecode of {name}",
            )

    def write_loader_cache(self, root: Path, cpu: Cpu) -> list[str]:
        """Runs the root's own ldconfig, which may change none of its files. Returns the path written."""
        emulator = [self.emulator() / "qemu"] if cpu != self._host else []
        (out := root / ".envkit-ldconfig").mkdir()
        self._programs.run(
            [*map(str, emulator), *finish.ldconfig_arguments(root), "-C", f"/{out.name}/cache"],
            reads=[root, *emulator],
            writes=[out],
            env={},
            failure="ldconfig failed",
        )
        image = finish.Root(root)
        image.write("/etc/ld.so.cache", image.host(f"/{out.name}/cache").read_bytes())
        remove(out)
        remove(image.host(f"/{finish.LDCONFIG_LEFTOVER}"))
        return image.written

    def emulator(self) -> Path:
        """A folder with a static `qemu` for the other CPU, and a static `busybox` for this one."""
        (other,) = (cpu for cpu in CPUS if cpu != self._host)
        trees = self.trees.get_all(
            emulator_parts(self._lock, self._host, other), {}, "Unpacking the emulator"
        )

        def make(staged: Path) -> None:
            root = link_root(trees, self._cache)
            staged.mkdir()
            shutil.copy(f"{root}{qemu_program(other)}", staged / "qemu")
            shutil.copy(root / "usr/bin/busybox", staged / "busybox")

        return self._cache.entry(kinds.EMULATORS, root_key(trees), make)
