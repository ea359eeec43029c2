import json
from pathlib import Path

import pytest

from envkit.diagnose.explain import explain_text

REPORTS = Path(__file__).parents[3] / "benchmarks/explain_reports.jsonl"
NO_DRIVER = "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory\n"
NO_NVCC = "setup.py:9: UserWarning: ext was requested, but nvcc was not found.\n"


def causes(log):
    return [found.cause for found in explain_text(log)]


def test_the_collected_reports_keep_their_labels():
    cases = [json.loads(line) for line in REPORTS.read_text().splitlines()]
    assert [causes(case["log"])[:1] for case in cases] == [[case["cause"]] for case in cases]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            "ModuleNotFoundError: No module named 'fused_adam_cuda'\n"
            "ImportError: fused_adam_cuda.so: undefined symbol: _ZN2at6Tensor4sizeEl\n",
            "torch-abi-mismatch",
        ),
        (
            "Guessing wheel URL: https://example.org/releases/download/v1/a.whl\n"
            "Precompiled wheel not found. Building from source...\n"
            "urllib.error.HTTPError: HTTP Error 404: Not Found\n"
            "nvcc fatal   : Unsupported gpu architecture 'compute_120'\n",
            "nvcc-too-old-for-target",
        ),
        (
            "torch.__version__  = 2.9.0+cpu\nOSError: CUDA_HOME environment variable is not set.\n",
            "cpu-only-torch-on-aarch64",
        ),
        (
            "Command '['gcc', 'main.c', '-O3', '-lcuda']' returned non-zero exit status 1\n"
            "/usr/bin/ld: cannot find -lcuda: No such file or directory\n",
            "triton-cannot-find-libcuda",
        ),
        (
            "sh: libc.so.6: version `GLIBC_2.38' not found (required by /.singularity.d/libs/libEGL.so.1)\n",
            "host-libs-need-newer-glibc",
        ),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n", "gpu-out-of-memory"),
        (
            "[rank1]:[E ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout\n",
            "collective-timeout",
        ),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0\n", "host-memory-killed-by-scheduler"),
        (NO_DRIVER, "gpu-not-passed-to-container"),
        ('File "/nix/store/abc-python3/lib/x.py", line 1\n' + NO_DRIVER, "nix-driver-not-visible"),
    ],
)
def test_the_root_cause_comes_before_what_follows_from_it(log, cause):
    assert causes(log)[0] == cause


def test_between_equals_the_earlier_failure_comes_first_and_three_are_given_at_most():
    faults = {
        "compiler-oom-killed": "c++: fatal error: Killed signal terminated program cc1plus\n",
        "jit-needs-c-compiler": "RuntimeError: Failed to find C compiler.\n",
        "unsupported-host-compiler": "#error -- unsupported GNU version!\n",
        "multiple-cuda-runtimes-visible": "RuntimeError: Multiple libcudart libraries found\n",
    }
    for order in (list(faults), list(faults)[::-1]):
        assert causes("".join(faults[cause] for cause in order)) == order[:3]


@pytest.mark.parametrize(
    "log",
    [
        "",
        "RuntimeError: CUDA error: an illegal memory access was encountered\n",
        "PermissionError: [Errno 13] Permission denied: '/home/user/.cache/huggingface'\n",
        "W dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; dlerror: "
        "libcudart.so.11.0: cannot open shared object file: No such file or directory\nKeyError: 'text'\n",
        "UserWarning: Failed to initialize NumPy: No module named 'numpy'\nsetup.py: error: bad option\n",
        "The detected CUDA version (12.4) has a minor version mismatch with the version\nError:\n",
        "-- Could NOT find CUDNN (missing: CUDNN_INCLUDE_DIR)\n-- Configuring done\n",
        "WARNING: Retrying (Retry(total=0))\nERROR: No matching distribution found for einops\n",
    ],
)
def test_other_failures_and_harmless_warnings_are_unknown(log):
    assert causes(log) == []


def test_a_warning_does_not_count_in_a_log_that_ends_in_success():
    success = "Successfully installed ext-1.0\n"
    assert causes(NO_NVCC + success) == []
    assert causes(NO_NVCC + success + "RuntimeError: it broke\n") == ["nvcc-not-found"]
    assert causes(success + NO_NVCC) == ["nvcc-not-found"]


def test_the_lines_are_quoted_with_their_numbers_and_without_credentials():
    (found,) = explain_text(
        "one\n\n\x1b[31mNo matching distribution found for https://me:secret@example.org\x1b[0m\n"
    )
    assert found.lines == ("No matching distribution found for https://example.org",)
    assert found.line_numbers == (3,)


def test_no_collected_report_of_a_job_is_given_a_wrong_cause_and_most_are_named():
    cases = [
        json.loads(line) for line in REPORTS.with_name("explain_job_reports.jsonl").read_text().splitlines()
    ]
    named = [(found[0], case["cause"]) for case in cases if (found := causes(case["log"]))]
    assert [pair for pair in named if pair[0] != pair[1]] == []
    assert len(named) >= 36


def test_an_absent_extension_is_not_blamed_on_the_cuda_that_it_would_need():
    log = (
        "RuntimeError: the custom CUDA extension fused_weight_gradient_mlp_cuda module is not found. "
        "Note that the extension requires CUDA>=11."
    )
    assert explain_text(log)[0].cause == "optional-extension-not-built"


def test_a_programs_own_full_disk_is_not_blamed_on_apptainer():
    log = "apptainer exec train.sif\nOSError: [Errno 28] No space left on device: '/scratch/a.pt'\n"
    assert causes(log) == ["disk-full"]
