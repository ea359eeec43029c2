"""The verdict on a driver, which `lock`, `doctor`, `run` and `job` all give."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from envkit.diagnose.finding import Finding
from envkit.in_image.common import compat
from envkit.in_image.common.driver_fit import driver_fit
from envkit.model import cuda
from envkit.model.lock import Settings
from envkit.model.platforms import Cpu


@dataclass(frozen=True)
class DriverNeeds:
    """What an image asks of a driver."""

    cuda: str
    """Empty for a definition that leaves it to `lock`."""
    released_with: str = ""
    """The driver of the newest toolkit that the image has a part of."""
    compat: str = ""
    """The branches that its forward-compatibility libraries serve, with spaces between them."""

    @staticmethod
    def of(stack: Settings, cpu: Cpu) -> "DriverNeeds":
        return DriverNeeds(stack.cuda, stack.driver, stack.compat_drivers.get(cpu, ""))


def verdict(
    needs: DriverNeeds, version: str, *, runs: str = "", module: str = "", gpus: Sequence[str] = ()
) -> Finding | None:
    """None if the driver runs all of the image, or if nothing is known of one of them.

    A real host also tells the CUDA that its driver `runs`, its kernel `module` and the names of its `gpus`.
    """
    if not needs.cuda or not (version or runs) or compat.serves(needs.compat, module or version, list(gpus)):
        return None
    runs = runs or cuda.cuda_of_driver(version)
    toolkit = max(needs.cuda, cuda.cuda_of_driver(needs.released_with) or "0", key=Version)
    fit = driver_fit(runs or "0", toolkit)
    if fit == "all":
        return None
    name = (f"driver {version}" if version else "a driver") + (f" (for CUDA {runs})" if runs else "")
    note = ""
    if needs.compat:
        listed = needs.compat.replace(" ", ", ")
        note = f" The image's compatibility libraries serve only data-centre GPUs with driver {listed}."
    if fit == "none":
        floor = cuda.table().minimum_driver.get(needs.cuda.partition(".")[0])
        wanted = f"driver {floor} or later" if floor else "a newer driver"
        return Finding("driver-too-old", "error", f"CUDA {needs.cuda} needs {wanted}, not {name}.{note}")
    return Finding(
        "ptx-unsupported-toolchain",
        "warning",
        f"CUDA {toolkit} runs on {name} through minor-version compatibility: "
        f"compiled kernels work, but PTX and newer driver calls do not.{note}",
    )
