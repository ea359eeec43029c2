"""The locked helper programs, run on this machine straight from the cache."""

import shutil
import threading
from pathlib import Path

from envkit.in_image.common import layout
from envkit.model.lock import Lock
from envkit.model.platforms import CPUS, NAMES, host_cpu
from envkit.plan.parts import emulator_parts, qemu_program, tool_parts
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.store.package_trees import Trees
from envkit.store.roots import link_root, root_key


class Tools:
    def __init__(self, lock: Lock, downloader: Downloader) -> None:
        self._lock, self._cache, self._host = lock, downloader.cache, host_cpu()
        self.trees = Trees(downloader, lock.stack.python, self.python)
        self._roots: dict[bool, Path] = {}
        self._preparing = threading.Lock()

    def _program(self, path: str, with_python: bool) -> tuple[str, ...]:
        """Starts through the locked loader and C library, so that this machine's do not matter."""
        with self._preparing:
            if with_python not in self._roots:
                parts = [
                    p for p in tool_parts(self._lock, self._host) if with_python or p.placement.how == "deb"
                ]
                self._roots[with_python] = link_root(
                    self.trees.get_all(parts, {}, "Unpacking tools"), self._cache
                )
        root = self._roots[with_python]
        libraries = root / f"usr/lib/{self._host}-linux-gnu"
        loader = libraries / NAMES[self._host].loader
        return (str(loader), "--inhibit-cache", "--library-path", str(libraries), f"{root}{path}")

    def bwrap(self) -> tuple[str, ...]:
        return self._program("/usr/bin/bwrap", with_python=False)

    def python(self) -> tuple[str, ...]:
        return self._program(f"{layout.HOST_PYTHON_PREFIX}/bin/python3", with_python=True)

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
