"""A source with the bad habits of real CUDA extensions. It records what each one met in `careless.py`."""

import os
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import setup


def run(*argv, source=""):
    done = subprocess.run(argv, input=source, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def undeclared():
    # In this process, the copies that setuptools carries would hide the lack.
    return run(sys.executable, "-c", "import packaging.version, wheel")


def download():
    with socket.create_connection(("127.0.0.1", int(Path("port").read_text())), timeout=10):
        return "connected"


def compile_for_this_gpu():
    status, output = run("nvcc", "-arch=native", "-cubin", "kernel.cu", "-Xptxas=-v")
    return status, "sm_90" in output, os.environ["TORCH_CUDA_ARCH_LIST"]


def includes(header, folder):
    return run("g++", "-E", "-o/dev/null", f"-I{folder}", "-xc++", "-", source=f"#include <{header}>")


HABITS = {
    "undeclared": undeclared,
    "download": download,
    "native": compile_for_this_gpu,
    "nvcc": lambda: run(os.environ["CUDA_HOME"] + "/bin/nvcc", "--version"),
    "cuda header": lambda: includes("cuda/std/utility", os.environ["CUDA_HOME"] + "/include"),
    "python header": lambda: includes("Python.h", sysconfig.get_path("include")),
    "submodule": lambda: includes("vendored.h", "third_party/vendored"),
    "test program": lambda: run(
        "sh", "-c", "gcc -xc - -Wl,--no-as-needed -lcudart -o /tmp/a && /tmp/a", source="int main() {}"
    ),
    "nvidia-smi": lambda: run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"),
    "jobs": lambda: int(os.environ.get("MAX_JOBS", os.cpu_count())),
}

met = {}
for name, habit in HABITS.items():
    try:
        met[name] = habit()
    except (ImportError, KeyError, OSError) as error:
        met[name] = repr(error)
Path("careless.py").write_text(f"MET = {met!r}\n")
setup(py_modules=["careless"])
