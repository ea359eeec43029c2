"""The variables that change what a compiler writes."""

import re
from collections.abc import Mapping

_NAMES = re.compile(
    r"CC|CXX|(C|CXX|CPP|LD)FLAGS|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|CUDA_HOME|CUDACXX|CUDAHOSTCXX|"
    r"NVCC_\w+|\w+_NVCC(_COMPILER)?|TRITON_\w+_PATH"
)
"""They choose a compiler or reach one behind the back of the package that caches its output."""


def compiler_variables(env: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted((name, value) for name, value in env.items() if _NAMES.fullmatch(name))
