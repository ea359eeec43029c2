"""Where things are in an image. Paths here are paths in the image, never on the host."""

EPOCH = 1
"""The time of every file. Bytecode records it too, and it is the time that the Nix store gives files."""

SOURCE_DATE = 315619200
"""The time of sources while they are built. A wheel is a zip file, which holds no date before 1980."""

PYTHON_PREFIX = "/opt/python"
VENV = "/opt/venv"
PYTHON = f"{VENV}/bin/python"
CUDA_HOME = "/usr/local/cuda"
"""Links to the headers and libraries of NVIDIA's wheels, and the toolkit where there is one."""
NVCC = f"{CUDA_HOME}/libexec/nvcc"
"""The real one. `bin/nvcc` is a script."""
DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"
"""Empty in the image and on its LD_LIBRARY_PATH, for the host's driver."""
DRIVER_PROGRAMS = "/usr/local/nvidia/bin"

ENVKIT = "/opt/envkit"
"""Holds the package `inside`, the files below, and `files/` with the checks."""
IMAGE_INFO = f"{ENVKIT}/image.json"
IMAGE_LOCK = f"{ENVKIT}/stack.lock"

TASK = "/opt/envkit-task"
"""Mounted: `code`, which holds the package `inside`, and in a job `task.json`."""

HOST_PYTHON_PREFIX = "/opt/host-python"
"""In a build sandbox: a Python for the CPU that builds."""
EMULATOR = "/opt/emulator"
"""Where the other CPU's programs run: holds `qemu` and `busybox` for this CPU."""
BUILD = "/build"
"""In a build sandbox: holds `job.json` and `source/`, and receives `dist/`."""
STUBS = f"{CUDA_HOME}/lib64/stubs"
"""Holds a libcuda.so to link against. It is on no search path, so nothing loads it."""
UNIT_HEADER = f"{ENVKIT}/unit.h"
"""In a build sandbox with an older nvcc: stands in for `--frandom-seed`."""
CCACHE = "/var/cache/ccache"
SLOTS = "/run/slots"
"""Each compiler holds a lock on one file here, so that builds side by side share the cores and memory."""


def site_packages(python: str) -> str:
    return f"{VENV}/lib/python{'.'.join(python.split('.')[:2])}/site-packages"
