"""The host's wheel-variant properties, as NVIDIA's provider states them. Experimental, like PEP 817."""

import os
import re

from envkit.doctor.nvidia import Nvidia
from envkit.errors import InputError

Pair = tuple[int, int]

# The provider knows CUDA 11.0 to 15.20. A bare major, marked -1 here, sorts below its `.0`.
_VERSIONS = [(major, minor) for major in range(15, 10, -1) for minor in range(20, -2, -1)]


def nvidia_properties(driver_cuda: Pair, capability: Pair | None) -> dict[str, list[str]]:
    """The values that each feature accepts. Features and values are both in order of preference."""
    if driver_cuda not in _VERSIONS:
        return {}
    names = {version: ".".join(map(str, version)).removesuffix(".-1") for version in _VERSIONS}
    features = {
        "cuda_version_lower_bound": [name for version, name in names.items() if version <= driver_cuda],
        "cuda_version_upper_bound": [name for version, name in names.items() if version > driver_cuda],
    }
    if capability:
        major, minor = capability
        features["sm_arch"] = [*(f"{major}{n}_real" for n in range(minor, -1, -1)), f"{major}0_virtual"]
    return features


def host_variants(nvidia: Nvidia) -> dict[str, dict[str, list[str]]]:
    """Namespace, feature and values, as in variant.json. The highest GPU decides."""
    best = max(nvidia.gpus, key=lambda gpu: gpu.number).capability if nvidia.gpus else ""
    driver = _pair(
        "NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION", nvidia.cuda, r"(\d\d)(?:\.(\d\d?))?", "12.8"
    )
    capability = _pair("NV_VARIANT_PROVIDER_FORCE_SM_ARCH", best, r"(\d\d?)\.(\d)", "9.0")
    return {"nvidia": nvidia_properties(driver, capability) if driver else {}}


def _pair(override: str, detected: str, form: str, example: str) -> Pair | None:
    forced = os.environ.get(override, "").strip()
    if found := re.fullmatch(form, forced or detected):
        return int(found[1]), int(found[2] or 0)
    if forced:
        raise InputError(
            f"{override} is '{forced}'.", remedy=f"Set it to a version such as {example}, or unset it."
        )
    return None
