"""The file that every CMake in a compile reads first, however the package starts it."""

from collections.abc import Mapping

from envkit.in_image.common import layout
from envkit.model.platforms import Cpu

TOOLCHAIN_FILE = f"{layout.ENVKIT}/toolchain.cmake"

NATIVE_GPUS = """\
# CMake finds the meaning of "native" by running a program on the GPU, and there is none.
function(envkit_native_gpus name access)
  if(access STREQUAL "MODIFIED_ACCESS")
    set(CMAKE_CUDA_ARCHITECTURES_NATIVE "$ENV{CUDAARCHS}" PARENT_SCOPE)
  endif()
endfunction()
variable_watch(CMAKE_CUDA_ARCHITECTURES_NATIVE envkit_native_gpus)
"""


def for_cpu(target: Cpu, host: Cpu) -> str:
    if host == target:
        return ""
    return (
        f"set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_SYSTEM_PROCESSOR {target})\n"
        f"set(CMAKE_CROSSCOMPILING_EMULATOR {layout.EMULATOR}/qemu)\n"
    )


def forcing(defines: Mapping[str, str]) -> str:
    """These win over what the package passes on the command line."""
    return "".join(
        f'set({_quoted(name)} {_quoted(value)} CACHE STRING "" FORCE)\n' for name, value in defines.items()
    )


def _quoted(text: str) -> str:
    return '"' + "".join(f"\\{it}" if it in '\\"$' else it for it in text) + '"'
