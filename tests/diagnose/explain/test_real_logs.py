"""Logs that real tools write here, failing and succeeding."""

import ctypes
import subprocess
import sys

import pytest
from uv import find_uv_bin

from envkit.diagnose.explain import explain_text
from tests.helpers import require


def output(folder, *argv, fails=True):
    done = subprocess.run(argv, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


def first(log):
    return next((found.cause for found in explain_text(log)), None)


def library(folder, name, source, *flags):
    (folder / "source.c").write_text(source)
    output(folder, require("gcc"), "-shared", "-fPIC", "source.c", "-o", name, *flags, fails=False)
    return folder / name


def load_error(path):
    with pytest.raises(OSError) as raised:
        ctypes.CDLL(str(path))
    return f"OSError: {raised.value}"


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("Python.h", "missing-python-headers"),
        ("nccl.h", "missing-cuda-library-header"),
        ("cub/block/block_scan.cuh", "missing-cuda-library-header"),
        ("cute/tensor.hpp", "missing-git-submodule"),
        ("my_typo.h", "missing-system-header"),
    ],
)
def test_a_missing_header_is_told_by_its_kind(tmp_path, header, cause):
    (tmp_path / "a.c").write_text(f"#include <{header}>\n")
    assert (
        first(output(tmp_path, require("gcc"), "-nostdinc", "-I.", "-fdiagnostics-color=always", "-c", "a.c"))
        == cause
    )


def test_a_killed_compiler_is_told_from_a_syntax_error(tmp_path):
    (tmp_path / "a.c").write_text("int main( {\n")
    assert first(output(tmp_path, require("gcc"), "-c", "a.c")) is None
    (tmp_path / "cc1").write_text("#!/bin/sh\nkill -KILL $$\n")
    (tmp_path / "cc1").chmod(0o755)
    assert first(output(tmp_path, require("gcc"), "-B.", "-c", "a.c")) == "compiler-oom-killed"


@pytest.mark.parametrize(
    ("symbol", "cause"),
    [
        ("_ZN2at4_ops5zeros4callEv", "torch-abi-mismatch"),
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKSs", "cxx11-abi-mismatch"),
        ("__nvJitLinkAddData_12_1", "nvjitlink-version-mismatch"),
        ("ncclCommRegister", "mixed-nvidia-wheel-families"),
        ("ompi_mpi_comm_world", "mpi-runtime-mismatch"),
        ("png_read_info", "undefined-symbol"),
    ],
)
def test_an_undefined_symbol_is_told_by_its_owner(tmp_path, symbol, cause):
    path = library(tmp_path, "ext.so", f"void {symbol}(void); void f(void) {{ {symbol}(); }}")
    assert first(load_error(path)) == cause


@pytest.mark.parametrize(
    ("soname", "cause"),
    [
        ("libcudart.so.9.2", "wheel-built-for-other-cuda-major"),
        ("libcudnn_graph.so.3", "cuda-library-not-on-loader-path"),
        ("libmpi_cxx.so.3", "mpi-runtime-mismatch"),
        ("libunrelated.so.1", "missing-shared-library"),
    ],
)
def test_a_missing_library_is_told_by_its_name(tmp_path, soname, cause):
    needed = library(tmp_path, "needed.so", "void g(void) {}", f"-Wl,-soname,{soname}")
    assert (
        first(load_error(library(tmp_path, "ext.so", "void g(void); void f(void) { g(); }", needed))) == cause
    )


def test_a_glibc_version_from_the_future_is_named(tmp_path):
    (tmp_path / "versions").write_text("GLIBC_2.99 { global: g; };")
    libc = library(
        tmp_path, "c.so", "void g(void) {}", "-nostdlib", "-Wl,-soname,libc.so.6,--version-script=versions"
    )
    path = library(tmp_path, "ext.so", "void g(void); void f(void) { g(); }", "-nostdlib", libc)
    assert first(load_error(path)) == "glibc-too-old"


def test_a_script_whose_interpreter_is_out_of_reach_is_named(tmp_path):
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/bin/python").symlink_to("/root/.local/share/uv/python/absent/bin/python")
    assert (
        first(output(tmp_path, "sh", "-c", "ls -l venv/bin; venv/bin/python"))
        == "interpreter-under-root-home"
    )


def project(folder, backend):
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(backend)
    return [
        find_uv_bin(),
        "build",
        "--wheel",
        "--offline",
        "--no-cache",
        "--color=always",
        "-p",
        sys.executable,
    ]


def test_uv_building_a_source_that_imports_torch_unannounced(tmp_path):
    assert first(output(tmp_path, *project(tmp_path, "import torch"))) == "undeclared-build-dependency"


def test_uv_building_a_source_with_a_bug_of_its_own_is_unknown(tmp_path):
    assert first(output(tmp_path, *project(tmp_path, "{}['version']"))) is None


def test_a_verbose_compile_that_succeeds_is_unknown(tmp_path):
    (tmp_path / "a.c").write_text("int main(void) { int unused; }\n")
    assert (
        first(output(tmp_path, require("gcc"), "-v", "-Wall", "-Werror=format", "a.c", fails=False)) is None
    )
