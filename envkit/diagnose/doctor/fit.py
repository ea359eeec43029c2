"""Whether the CPU, the driver and the GPUs suit a stack, and each other."""

from collections.abc import Iterator

from packaging.version import Version

from envkit.diagnose.doctor.needs import Needs
from envkit.diagnose.doctor.nvidia import DRIVER_MISMATCH, NO_FORWARD_COMPATIBILITY, STUB, Gpu, Nvidia
from envkit.diagnose.drivers import verdict
from envkit.diagnose.finding import Finding
from envkit.in_image.common.gpu_targets import runs_on
from envkit.model import cuda

_MISMATCH = "driver-library-kernel-mismatch"


def driver_findings(nvidia: Nvidia) -> Iterator[Finding]:
    library, module = nvidia.library_version, nvidia.kernel_module
    pair = f"{nvidia.library or 'libcuda.so.1'} and the kernel module{module and ' ' + module}"
    if nvidia.init_status == STUB:
        yield Finding(
            _MISMATCH, "error", "The libcuda.so.1 that the loader finds first is the toolkit's stub."
        )
    elif nvidia.init_status == NO_FORWARD_COMPATIBILITY:
        yield Finding(
            _MISMATCH, "error", f"{pair} differ, and this GPU has no forward compatibility (error 804)."
        )
    elif nvidia.init_status == DRIVER_MISMATCH:
        yield Finding(_MISMATCH, "error", f"{pair} do not work together (error 803).")
    elif library and module and library != module and not forward_compatible(nvidia):
        yield Finding(_MISMATCH, "error", f"{pair} are from different drivers.")


def forward_compatible(nvidia: Nvidia) -> bool:
    """A newer libcuda on an older kernel module, as the cuda-compat packages allow."""
    if not (nvidia.library_version and nvidia.kernel_module):
        return False
    newer = Version(nvidia.library_version) > Version(nvidia.kernel_module)
    untried = nvidia.init_status is None and "compat" in str(nvidia.library)
    return newer and (nvidia.init_status == 0 or untried)


def fit_findings(needs: Needs, cpu: str, nvidia: Nvidia) -> Iterator[Finding]:
    if cpu not in needs.platforms:
        message = f"The image is for {' or '.join(needs.platforms)}, and this machine is {cpu}."
        yield Finding("image-architecture-mismatch", "error", message)
    names = [gpu.name for gpu in nvidia.gpus]
    behind = verdict(
        needs.of_driver, nvidia.version, runs=nvidia.cuda, module=nvidia.kernel_module, gpus=names
    )
    if behind:
        yield behind
    for gpu in nvidia.gpus:
        if gpu.capability:
            yield from _gpu_findings(needs, gpu, compiles_ptx=not behind)


def _keeps_code(target: str, capability: int) -> bool:
    """Whether trimming an image to `target` keeps the code for a GPU."""
    own = cuda.capability(target)
    return capability == own or (target.endswith("+ptx") and capability > own)


def _gpu_findings(needs: Needs, gpu: Gpu, *, compiles_ptx: bool) -> Iterator[Finding]:
    name, targets = f"{gpu.name} (sm_{gpu.number})", ", ".join(needs.gpus)
    known = cuda.table().gpus
    last = known[f"sm_{gpu.number}"].last if f"sm_{gpu.number}" in known else ""
    if last and needs.cuda and Version(needs.cuda) > Version(last):
        yield Finding(
            "no-kernel-image", "error", f"CUDA {needs.cuda} has dropped the {name}; {last} was the last."
        )
    elif needs.trimmed and not any(_keeps_code(target, gpu.number) for target in needs.gpus):
        message = (
            f"This image was trimmed to {targets}, so its libraries may have no code for the {name}. "
            "Add that GPU to `gpus`, or drop `trim-gpu-code`."
        )
        runs = any(runs_on(target, gpu.number) for target in needs.gpus)
        yield Finding("no-kernel-image", "warning" if runs else "error", message)
    elif any(runs_on(target.removesuffix("+ptx"), gpu.number) for target in needs.gpus):
        return
    elif not any(runs_on(target, gpu.number) for target in needs.gpus):
        # Downloaded wheels usually carry more targets than the stack names.
        message = f"The stack is for {targets}, and that code cannot run on the {name}."
        yield Finding("no-kernel-image", "error" if needs.compiles else "warning", message)
    elif not compiles_ptx:
        message = (
            f"The {name} needs the stack's PTX, from CUDA {needs.cuda}, which this driver cannot compile."
        )
        yield Finding("ptx-unsupported-toolchain", "error" if needs.compiles else "warning", message)
