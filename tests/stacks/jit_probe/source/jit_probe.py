"""Compiles a Hopper kernel at run time, as DeepGEMM does. `python jit_probe.py CUBIN` launches one."""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

THREADS = 128

# It needs C++20, the host's and CUDA's headers, and instructions that only sm_90a has.
SOURCE = r"""
#include <concepts>
#include <cuda/std/cstdint>
#include <cuda_bf16.h>

__device__ float twice(std::floating_point auto value) { return 2 * value; }

extern "C" __global__ void scale_and_shift(float* values) {
  asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.commit_group.sync.aligned;");
  asm volatile("wgmma.wait_group.sync.aligned 0;");
  cuda::std::uint32_t i = threadIdx.x;
  values[i] = twice(values[i]) + __bfloat162float(__float2bfloat16(i));
}
"""


def _program(name):
    return Path(os.environ["CUDA_HOME"], "bin", name)


def compile_kernel():
    cubin = Path(os.environ["JIT_PROBE_CACHE_DIR"], "kernel.cubin")
    if not cubin.exists():
        # Many ranks may be here at once, so the file appears whole or not at all.
        with tempfile.TemporaryDirectory(dir=cubin.parent) as folder:
            Path(folder, "kernel.cu").write_text(SOURCE)
            flags = ["-std=c++20", "-gencode=arch=compute_90a,code=sm_90a", "-cubin"]
            subprocess.run([_program("nvcc"), *flags, "kernel.cu"], cwd=folder, check=True)
            Path(folder, cubin.name).replace(cubin)
    return cubin


def describe(cubin):
    return subprocess.check_output([_program("cuobjdump"), "-elf", "-symbols", cubin], text=True)


def launch(cubin, values):
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if code := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} gave error {code}")

    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    host = (ctypes.c_float * THREADS)(*values)
    size = ctypes.c_size_t(ctypes.sizeof(host))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoad", ctypes.byref(module), os.fsencode(cubin))
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"scale_and_shift")
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    call("cuMemcpyHtoD_v2", memory, host, size)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", host, memory, size)
    return list(host)


def verify(cubin):
    values = [index / 4 - 8 for index in range(THREADS)]
    found = launch(cubin, values)
    assert found == [2 * value + index for index, value in enumerate(values)], found
    return f"{THREADS} values are exact"


if __name__ == "__main__":
    print(verify(sys.argv[1]))
