"""Makes torch and nvidia-smi report the stack's GPUs during a build, in which none is visible.

Many a setup.py asks, and on a no silently builds for the CPU alone. Only the compute capability is the real
GPU's. The other answers are fixed, since a wheel must suit every model that has that capability.
"""

import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

_MEMORY_MIB = 81920


def _capabilities() -> list[tuple[int, int]]:
    return [divmod(int(it), 10) for it in dict.fromkeys(re.findall(r"\d+", os.environ["ENVKIT_GPUS"]))]


def _name(capability: tuple[int, int]) -> str:
    return "NVIDIA sm_{}{}".format(*capability)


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
    capabilities = _capabilities()

    def visible() -> int:
        # torch's own modules go on to use the device, so they still get the truth.
        asker = sys._getframe(2).f_globals.get("__name__", "")
        return 0 if asker.partition(".")[0] == "torch" else len(capabilities)

    def capability(device: object = None) -> tuple[int, int]:
        """`device` is a number, a text such as "cuda:1", or a `torch.device`."""
        index = str(device).rpartition(":")[2]
        return capabilities[int(index) if index.isdecimal() else 0]

    def properties(device: object = None) -> SimpleNamespace:
        major, minor = capability(device)
        return SimpleNamespace(
            name=_name((major, minor)),
            major=major,
            minor=minor,
            total_memory=_MEMORY_MIB << 20,
            multi_processor_count=108,
            max_threads_per_multi_processor=2048,
            shared_memory_per_block=48 << 10,
            warp_size=32,
            is_integrated=0,
            is_multi_gpu_board=0,
        )

    cuda.is_available = lambda: visible() > 0
    cuda.device_count = lambda: visible()
    cuda.current_device = lambda: 0
    cuda.init = cuda.set_device = lambda device=None: None
    cuda.get_device_capability = capability
    cuda.get_device_properties = properties
    cuda.get_device_name = lambda device=None: _name(capability(device))
    cuda.is_bf16_supported = lambda including_emulation=True: capability()[0] >= 8
    cuda.mem_get_info = lambda device=None: (_MEMORY_MIB << 20,) * 2


def start() -> None:
    if "ENVKIT_GPUS" in os.environ:
        sys.meta_path.insert(0, _Finder())


def nvidia_smi(cuda: str, driver: str, arguments: list[str]) -> list[str]:
    """The lines that it prints."""
    line = " ".join(arguments)
    gpus = list(enumerate(_capabilities()))
    if chosen := re.search(r"(?:^| )(?:-i|--id)[ =]?(\d+)", line):
        gpus = [gpu for gpu in gpus if gpu[0] == int(chosen[1])]
    listing = [f"GPU {index}: {_name(capability)} (UUID: GPU-{index})" for index, capability in gpus]
    if {"-L", "--list-gpus"}.intersection(arguments):
        return listing
    if not (query := re.search(r"--query-gpu[ =]([\w.]+(?:, ?[\w.]+)*)", line)):
        return [f"| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {cuda} |", *listing]
    fields = query[1].replace(" ", "").split(",")
    rows = [] if "noheader" in line else [fields]
    for index, capability in gpus:
        answers = {
            "compute_cap": "{}.{}".format(*capability),
            "count": str(len(_capabilities())),
            "driver_version": driver,
            "index": str(index),
            "memory.total": str(_MEMORY_MIB) if "nounits" in line else f"{_MEMORY_MIB} MiB",
            "name": _name(capability),
        }
        rows.append([answers.get(field.removeprefix("gpu_"), "[N/A]") for field in fields])
    return [", ".join(row) for row in rows]


if __name__ == "__main__":
    print(*nvidia_smi(sys.argv[1], sys.argv[2], sys.argv[3:]), sep="\n")
