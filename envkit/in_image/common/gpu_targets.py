"""The one rule for which GPU runs which code. The audit, the doctor and an image's checks all use it."""

import re


def split_target(target: str) -> tuple[int, str]:
    """The compute capability and the `a` or `f` that may follow it."""
    _, number, suffix = re.split(r"(\d+)", target.removesuffix("+ptx"))
    return int(number), suffix


def runs_on(target: str, capability: int) -> bool:
    """Whether a cubin (`sm_80`), PTX (`compute_80`) or both (`sm_80+ptx`) run on a GPU: 90 is an H100."""
    number, suffix = split_target(target)
    if suffix == "a":
        return number == capability
    portable = not suffix and (target.startswith("compute_") or target.endswith("+ptx"))
    return number <= capability and (portable or number // 10 == capability // 10)
