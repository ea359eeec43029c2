import pytest

from envkit.builder.compile_failure import compile_error, first_error
from envkit.model.lock_file import read_lock
from envkit.plan import make_plan
from envkit.support import shipped


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        (
            "CMake Error at CMakeLists.txt:7 (message):\n  Thrust is required\n\nerror: failed",
            "CMake Error at CMakeLists.txt:7 (message): Thrust is required",
        ),
        (
            "ptxas /tmp/a.ptx, line 41; error   : Instruction 'wgmma' not supported\nerror: command failed",
            "ptxas /tmp/a.ptx, line 41; error   : Instruction 'wgmma' not supported",
        ),
        ("a.cu(3): error: no such type\n  half x;\nb.cu(9): error: other\n", "a.cu(3): error: no such type"),
    ],
)
def test_the_first_error_is_shown_with_its_message(log, shown, tmp_path):
    (tmp_path / "log").write_text(log)
    assert first_error(tmp_path / "log") == shown


@pytest.mark.parametrize(
    ("log", "cause", "cure"),
    [
        (
            "a.cu:1:10: fatal error: cublas_v2.h: No such file or directory",
            "missing-cuda-library-header",
            '[build]\nrequires = ["nvidia-cublas"]\n[runtime]\nrequires = ["nvidia-cublas"]\n',
        ),
        (
            "a.cu:1:10: fatal error: cudaProfiler.h: No such file or directory",
            "missing-cuda-library-header",
            '[build]\nrequires = ["nvidia-cuda-profiler-api"]\n`envkit shell',
        ),
        (
            "CMake Error at FindMPI.cmake:2 (message):\n  Could NOT find MPI (missing: MPI_C_FOUND)",
            "undeclared-build-dependency",
            '[build]\nsystem-packages = ["libopenmpi-dev"]\n',
        ),
        (
            "ModuleNotFoundError: No module named 'yaml'",
            "undeclared-build-dependency",
            'requires = ["pyyaml"]',
        ),
        (
            "ModuleNotFoundError: No module named 'ours'",
            "undeclared-build-dependency",
            "package that has ours",
        ),
        (
            "cc1plus: fatal error: csrc/a.cpp: No such file or directory",
            "missing-git-submodule",
            "its git repo",
        ),
        (
            "CMake Error at a.cmake:1 (message):\n error: downloading 'https://example.org/a.zip' failed",
            "setup-py-downloads-wheel",
            'downloads = [{ url = "https://example.org/a.zip" }]',
        ),
    ],
)
def test_a_failure_gives_the_lines_that_mend_it(log, cause, cure, tmp_path):
    (job,) = make_plan(read_lock(shipped.LOCKFILES / "hello-cuda.lock"), "x86_64", "x86_64").compiles
    (tmp_path / "log").write_text(log)
    error = compile_error(job, tmp_path / "log", tmp_path)
    assert error.cause == cause
    assert cure in error.remedy
