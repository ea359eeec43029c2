import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from envkit import examine_machine
from envkit.diagnose.doctor.leaks import leaking_variables
from envkit.in_image.common import driver
from envkit.model.config import Config
from envkit.model.platforms import host_cpu
from tests.helpers import libcuda


@dataclass
class Node:
    """A machine made of a folder for /proc and /run, a driver on LD_LIBRARY_PATH and chosen programs."""

    top: Path
    patch: pytest.MonkeyPatch

    def driver(
        self, version="580.95.05", cuda=13000, *, module="", gpus=(libcuda.H100,), folder="lib", **more
    ):
        libcuda.load_module(self.top, module or version, gpus)
        folder = libcuda.install_libcuda(self.top / folder, version, cuda, gpus, **more)
        self.patch.setenv("LD_LIBRARY_PATH", str(folder))
        return folder

    def program(self, name, script="echo version 1.2.3"):
        (self.top / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.top / "bin" / name).chmod(0o755)

    def stack(self, cuda="13.0", gpus=("sm_90",), platforms=None, more=""):
        path = self.top / "stack.toml"
        keys = {"python": "3.12", "cuda": cuda, "gpus": list(gpus), "platforms": platforms or [host_cpu()]}
        path.write_text("".join(f"{key} = {value!r}\n" for key, value in keys.items()) + more)
        return str(path)

    def report(self, reference=None):
        with self.patch.context() as patch:
            patch.setenv("PATH", str(self.top / "bin"))
            return examine_machine(reference, Config(cache_dir=self.top / "cache"), self.top)

    def findings(self, reference=None):
        """Without those that depend on the disk and the kernel under the tests."""
        real = (
            "cache-out-of-space",
            "apptainer-tmp-out-of-space",
            "page-size-64k",
            "fakeroot-or-userns-unavailable",
        )
        return [(f.cause, f.severity) for f in self.report(reference).findings if f.cause not in real]


@pytest.fixture
def node(tmp_path, monkeypatch):
    overrides = [name for name in os.environ if name.startswith(("NV_VARIANT_", "APPTAINER_"))]
    for name in (*leaking_variables(), *overrides):
        monkeypatch.delenv(name)
    monkeypatch.setenv("ENVKIT_JIT_DIR", str(tmp_path / "jit"))
    # Hides a real driver from the search, and its GPUs from the loader's fallback.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(driver, "_cached_folders", lambda: ())
    monkeypatch.setattr(driver, "USUAL_FOLDERS", (str(tmp_path / "usr/lib"),))
    (tmp_path / "bin").mkdir()
    return Node(tmp_path, monkeypatch)
