"""The host's NVIDIA driver and GPUs: first what files say, then what the driver itself says."""

import csv
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from envkit.diagnose.doctor import ask
from envkit.in_image.common.compat import gpu_names, kernel_module
from envkit.in_image.common.driver import Driver
from envkit.model import cuda

# Results of cuInit.
STUB, NO_DEVICE, DRIVER_MISMATCH, NO_FORWARD_COMPATIBILITY = 34, 100, 803, 804


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str = ""
    """Such as `9.0`. Empty if only the name is known, and envkit's table lacks it."""
    memory: int = 0

    @property
    def number(self) -> int:
        return int(self.capability.replace(".", "") or 0)


@dataclass(frozen=True)
class Nvidia:
    kernel_module: str = ""
    library: Path | None = None
    library_version: str = ""
    cuda: str = ""
    """The newest CUDA that the driver supports in full, as nvidia-smi shows it."""
    gpus: tuple[Gpu, ...] = ()
    init_status: int | None = None
    """What cuInit returned, if it was called."""
    load_error: str = ""

    @property
    def version(self) -> str:
        """The library's, since under forward compatibility it is the one that counts."""
        return self.library_version or self.kernel_module


def _gpu_named(name: str) -> Gpu:
    words = re.findall(r"rtx\d+|[a-z0-9]+", name.lower().replace("rtx ", "rtx"))
    numbers = (
        cuda.capability(target) for target, gpu in cuda.table().gpus.items() if {*gpu.names} & {*words}
    )
    return Gpu(name, next((f"{number // 10}.{number % 10}" for number in numbers), ""))


def read_nvidia(driver: Driver | None, top: Path = Path("/")) -> Nvidia:
    """Loads nothing, so it takes no time."""
    module, gpus = kernel_module(str(top)), tuple(map(_gpu_named, gpu_names(str(top))))
    library, version = (driver.libcuda, driver.version) if driver else (None, "")
    return Nvidia(module, library, version, cuda.cuda_of_driver(version or module), gpus)


def probe_nvidia(known: Nvidia) -> Nvidia:
    """Starts the driver. If it will not start, nvidia-smi may still name the GPUs."""
    answer = ask.probe("cuda", str(known.library or "libcuda.so.1"))
    status, number = answer.get("status"), answer.get("version", 0)
    found = replace(
        known,
        cuda=f"{number // 1000}.{number % 1000 // 10}" if number and status != STUB else known.cuda,
        init_status=status,
        load_error=answer.get("error", "") if known.library else "",
    )
    return replace(found, gpus=tuple(Gpu(*gpu) for gpu in answer["gpus"])) if status == 0 else _ask_smi(found)


def _ask_smi(known: Nvidia) -> Nvidia:
    if not (program := shutil.which("nvidia-smi")):
        return known
    query = ["--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv,noheader,nounits"]
    table = csv.reader(ask.output([program, *query]).splitlines(), skipinitialspace=True)
    rows = [row for row in table if len(row) == 4 and re.fullmatch(r"\d+\.\d", row[1])]
    if not rows:
        return known
    gpus = tuple(Gpu(name, arch, int(mib) << 20 if mib.isdigit() else 0) for name, arch, mib, _ in rows)
    module = known.kernel_module or (rows[0][3] if re.fullmatch(r"\d+(\.\d+)+", rows[0][3]) else "")
    return replace(known, kernel_module=module, cuda=known.cuda or cuda.cuda_of_driver(module), gpus=gpus)
