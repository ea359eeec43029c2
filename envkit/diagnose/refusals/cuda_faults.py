"""Faults between the toolkit, the GPUs, the host compiler, torch and NVIDIA's libraries."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from packaging.version import Version

from envkit.diagnose.audit.torch_build import CONFIG_HEADER, VERSION_FILE, torch_cuda, torch_targets
from envkit.diagnose.refusals.refusal import Refusal
from envkit.diagnose.refusals.wheel_contents import Contents, read_contents
from envkit.in_image.common.gpu_targets import runs_on
from envkit.model.cuda import capability, is_nvidia_library, table, toolkit_of
from envkit.model.lock import Package, Settings
from envkit.model.platforms import Cpu
from envkit.store.downloads import Downloader

log = logging.getLogger(__name__)

_FIRST_WITH_FAMILIES = "12.9"
_MAJOR_IN_NAME = re.compile(r"(.+)-(?:cu|cuda)(1\d)x?")
_MAJOR_IS_VERSION = re.compile(r"nvidia-(cuda-(runtime|nvrtc|cupti|nvcc)|cublas|nvjitlink|nvtx|npp)")
_RUNTIME = "nvidia-cuda-runtime"


def nearest_toolkit(cuda: str, works: Callable[[str], bool]) -> str:
    """Empty if none works. A toolkit of the same major is nearer than any other."""
    names = sorted(table().toolkits, key=Version)
    major = Version(cuda).major
    position = names.index(cuda) if cuda in names else 0

    def distance(name: str) -> tuple[bool, int]:
        return Version(name).major != major, abs(names.index(name) - position)

    return min(filter(works, names), key=distance, default="")


def _compiles(cuda: str, gpu: str) -> bool:
    limits = table().gpus[f"sm_{capability(gpu)}"]
    firsts = [limits.first, *([_FIRST_WITH_FAMILIES] if gpu.removesuffix("+ptx").endswith("f") else [])]
    return max(map(Version, firsts)) <= Version(cuda) <= Version(limits.last or cuda)


def toolchain_faults(cuda: str, gpus: Sequence[str], debian: str) -> Iterator[Refusal]:
    toolkits, suites = table().toolkits, table().suites
    if lacking := [gpu for gpu in gpus if not _compiles(cuda, gpu)]:
        other = nearest_toolkit(cuda, lambda name: all(_compiles(name, gpu) for gpu in gpus))
        change = f'Set `cuda = "{other}"`' if other else "No toolkit has all these GPUs: make two stacks"
        yield Refusal(
            f"CUDA {cuda} cannot compile for {', '.join(lacking)}.",
            remedy=f"{change}, or remove {', '.join(lacking)} from `gpus`.",
            cause="nvcc-too-old-for-target",
            cuda=other,
        )
    gcc, limit = suites[debian].gcc, toolkits[cuda].gcc
    if gcc > limit:
        changes = [f'`debian = "{name}"`' for name, suite in suites.items() if suite.gcc <= limit][-1:]
        if other := nearest_toolkit(cuda, lambda name: toolkits[name].gcc >= gcc):
            changes.append(f'`cuda = "{other}"`')
        yield Refusal(
            f"Debian {debian} has gcc {gcc}, and the nvcc of CUDA {cuda} accepts gcc {limit} at most.",
            remedy=f"Set {' or '.join(changes)}.",
            cause="unsupported-host-compiler",
        )


def labelled_cuda(version: str) -> str | None:
    """The CUDA that a version's label names: empty for a CPU build, and None if it has no such label."""
    label = version.partition("+")[2]
    if found := re.match(r"cu(\d\d)(\d)", label):
        return f"{found[1]}.{found[2]}"
    return "" if label.startswith("cpu") else None


def built_for(version: str, contents: Contents) -> str | None:
    """torch's CUDA version: empty for a CPU build, and None if nothing tells."""
    cuda = torch_cuda(contents.texts.get(VERSION_FILE, ""))
    return labelled_cuda(version) if cuda is None else cuda


def wheel_cuda(torch: Package, downloader: Downloader) -> str | None:
    """Like `built_for`. The wheel is read only if its version has no label."""
    if (cuda := labelled_cuda(torch.version)) is not None:
        return cuda
    return built_for(torch.version, read_contents([torch], downloader)[torch])


def torch_faults(
    version: str, contents: Contents, stack: Settings, cpu: Cpu, compiles: bool = True
) -> Iterator[Refusal]:
    """`compiles` says whether the stack's nvcc will meet torch's headers, in the build or at run time."""
    torch, cuda = f"torch {version} for {cpu}", built_for(version, contents)
    from_index = (
        f"take torch from PyTorch's cu{stack.cuda.replace('.', '')} index with [[index]] and [sources]"
    )
    if cuda == "":
        too_old = cpu == "aarch64" and Version(version) < Version("2.11")
        newer = 'Require torch>=2.11 with `cuda = "13.0"`' if too_old else "Require a CUDA build"
        yield Refusal(
            f"{torch} is a CPU build.",
            remedy=f"{newer}, or {from_index}.",
            cause="cpu-only-torch-on-aarch64",
            packages=["torch"],
        )
    elif cuda and cuda != stack.cuda:
        message = f"{torch} is built for CUDA {cuda}, and the stack has CUDA {stack.cuda}."
        known = cuda if cuda in table().toolkits else ""
        change = f'Set `cuda = "{cuda}"`' if known else "Require another version of torch"
        is_earlier_minor = Version(stack.cuda).major == Version(cuda).major and Version(cuda) < Version(
            stack.cuda
        )
        if is_earlier_minor and not compiles:
            log.warning("%s That works while nothing is compiled. %s to match it.", message, change)
        else:
            remedy = f"{change}, or {from_index}."
            yield Refusal(
                message, remedy=remedy, cause="nvcc-torch-cuda-mismatch", packages=["torch"], cuda=known
            )
    targets = torch_targets(contents.texts.get(CONFIG_HEADER, "")) if cuda else []
    lacking = [gpu for gpu in stack.gpus if not any(runs_on(target, capability(gpu)) for target in targets)]
    if targets and lacking:
        too_new = capability(lacking[0]) > max(map(capability, targets))
        yield Refusal(
            f"{torch} has no kernels for {', '.join(lacking)}, only for {', '.join(targets)}.",
            remedy=f"Remove {', '.join(lacking)} from `gpus`, "
            f"or use a torch built for {'a newer' if too_new else 'an older'} CUDA.",
            cause="no-kernel-image",
            packages=["torch"],
        )


def _family(name: str, version: str) -> tuple[str, int] | None:
    """A package's name without its CUDA major, and that major, if it is tied to one."""
    if found := _MAJOR_IN_NAME.fullmatch(name):
        return found[1], int(found[2])
    major = re.match(r"(1\d)\.", version) if _MAJOR_IS_VERSION.fullmatch(name) else None
    major = major or re.search(r"\+(?:.*\.)?cu(?:da)?\.?(1\d)", version)
    return (name, int(major[1])) if major else None


def _toolkit_for(major: int, versions: Mapping[str, str]) -> str:
    """The toolkit of the stack's libraries, or else the last of that major. Empty if envkit has none."""
    known = [name for name in table().toolkits if Version(name).major == major]
    present = {
        str(toolkit_of(name, version)) for name, version in versions.items() if name.startswith("nvidia-")
    }
    return max(present.intersection(known) or known, key=Version, default="")


def family_faults(
    versions: Mapping[str, str], cuda: str, is_self_contained: Callable[[str, int], bool] | None = None
) -> Iterator[Refusal]:
    """Packages for another CUDA major than the stack's, where they will be loaded and will not work.

    `is_self_contained` says whether a package's code needs no library of that major from outside itself.
    """
    wanted = Version(cuda).major
    families = {name: found for name, version in versions.items() if (found := _family(name, version))}
    members: dict[str, list[str]] = defaultdict(list)
    for name in versions:
        members[families[name][0] if name in families else name].append(name)

    twinned, alone = [], []
    for name, (stem, major) in families.items():
        if major == wanted or name == "torch":
            continue
        others = [other for other in members[stem] if other != name]
        if is_nvidia_library(name):
            if others:
                twinned.append((name, others))
            else:
                alone.append(name)
        elif any(families.get(other) == (stem, wanted) for other in others):
            log.debug(
                "%s is passed over at run time, since the build for CUDA %d is there too.", name, wanted
            )
        elif major < wanted and is_self_contained and is_self_contained(name, major):
            log.info("%s is for CUDA %d. It needs no library of that CUDA, so it works here.", name, major)
        else:
            alone.append(name)

    def only_toolkit(name: str) -> str:
        """The toolkit that suits the package, if nothing in the stack is for another major."""
        major = families[name][1]
        is_only_major = "torch" not in versions and all(it == major for _, it in families.values())
        return _toolkit_for(major, versions) if is_only_major else ""

    def remedy(name: str) -> str:
        major = families[name][1]
        if toolkit := only_toolkit(name):
            return f'Set `cuda = "{toolkit}"`, or require the CUDA {wanted} build of what brings in {name}.'
        usual = table().usual_toolkit.get(str(major))
        other_cuda = f', or set `cuda = "{usual}"`' if usual else ""
        return (
            f"Require the CUDA {wanted} build of {name} or of what brings it in{other_cuda}. "
            f"If nothing uses {name}, list it in `exclude-dependencies`."
        )

    # A second copy of a library comes first, and of those the run-time library last: it says the least.
    for name, others in sorted(twinned, key=lambda twin: families[twin[0]][0] == _RUNTIME):
        is_runtime = families[name][0] == _RUNTIME
        pair = " and ".join(f"{it} {versions[it]}" for it in sorted([name, *others]))
        yield Refusal(
            f"The stack has one library for two CUDA majors: {pair}.",
            remedy=remedy(name),
            cause="multiple-cuda-runtimes-visible" if is_runtime else "mixed-nvidia-wheel-families",
            packages=[name],
        )
    for name in sorted(alone, key=is_nvidia_library):
        yield Refusal(
            f"{name} {versions[name]} is for CUDA {families[name][1]}, and the stack has CUDA {cuda}.",
            remedy=remedy(name),
            cause="wheel-built-for-other-cuda-major",
            packages=[name],
            cuda=only_toolkit(name) or table().usual_toolkit.get(str(families[name][1]), ""),
        )
