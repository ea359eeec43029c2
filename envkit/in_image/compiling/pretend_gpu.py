"""Makes torch report the stack's GPU during a build, in which none is visible.

Many a setup.py asks `torch.cuda.is_available()`, and on a no silently builds for the CPU alone.
"""

import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: object = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                _patch(module.cuda)

            spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


def _patch(cuda: Any) -> None:
    numbers = [int(number) for number in re.findall(r"\d+", os.environ["ENVKIT_GPUS"])]

    def visible() -> int:
        # torch's own modules go on to use the device, so they still get the truth.
        asker = sys._getframe(2).f_globals.get("__name__", "")
        return 0 if asker.partition(".")[0] == "torch" else len(numbers)

    cuda.is_available = lambda: visible() > 0
    cuda.device_count = lambda: visible()
    cuda.current_device = lambda: 0
    cuda.get_device_capability = lambda device=None: divmod(
        numbers[device if isinstance(device, int) else 0], 10
    )


def start() -> None:
    if "ENVKIT_GPUS" in os.environ:
        sys.meta_path.insert(0, _Finder())
