from types import SimpleNamespace

import pytest

from envkit.in_image.common.resources import jobs_for
from envkit.in_image.compiling.compilers import for_fixed_cpu, nvcc_arguments, with_standard
from envkit.in_image.compiling.pretend_gpu import _patch, nvidia_smi
from envkit.model.recipe import placeholders
from tests.helpers.stacks import write_files


@pytest.mark.parametrize(
    ("asked", "gpus", "expected"),
    [
        ("-gencode arch=compute_53,code=sm_53 -gencode=arch=compute_120,code=sm_120", "sm_90", "sm_90"),
        ("", "sm_80+ptx sm_90", "sm_80 sm_90 compute_80"),
        ("--generate-code arch=compute_90a,code=sm_90a", "sm_80 sm_90+ptx", "sm_90a"),
        ("-arch=sm_80 -gencode arch=compute_90a,code=sm_90a", "sm_86 sm_90", "sm_86 sm_90a"),
        ("-gencode arch=compute_100,code=sm_100", "sm_100f", "sm_100f"),
        ("-arch=sm_100f -gencode arch=compute_100a,code=sm_100a", "sm_103", "sm_100f"),
        ("-gencode arch=compute_100f,code=sm_100f", "sm_90 sm_120", "sm_100f"),
        ("-arch native", "sm_90a", "sm_90a"),
        ("-ptx", "sm_80 sm_90", "sm_80"),
    ],
)
def test_the_stacks_gpus_replace_the_packages_list(asked, gpus, expected):
    arguments = nvcc_arguments([*asked.split(), "-c", "a.cu"], gpus.split(), "g++")
    assert [word.partition(",code=")[2] for word in arguments if "code=" in word] == expected.split()


def test_torch_is_given_a_family_target_in_a_form_that_it_accepts():
    assert placeholders("3.12", "13.0", ["sm_90a", "sm_100f+ptx"])["torch_archs"] == "9.0a;10.0+PTX"


@pytest.mark.parametrize(
    ("asked", "is_nvcc", "expected"),
    [
        ("-O2", False, "-march=base -O2"),
        ("-march=native -mtune=native", False, "-march=base -mtune=generic"),
        ("-mcpu=native+nosve", False, "-march=base"),
        ("-march=skylake-avx512", False, "-march=skylake-avx512"),
        ("-Xcompiler -fPIC,-march=native,-O3", True, "-Xcompiler -fPIC,-march=base,-O3"),
        ("-O2", True, "-O2"),
    ],
)
def test_the_building_machines_cpu_never_reaches_a_wheel(asked, is_nvcc, expected):
    assert for_fixed_cpu(asked.split(), "base", is_nvcc) == expected.split()


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("-std=c++17 -std=gnu++14", "-std=c++20 -std=gnu++20"),
        ("--std c++17 -Xcompiler -fPIC,-std=c++1z", "--std c++20 -Xcompiler -fPIC,-std=c++20"),
        ("-std=c++23", "-std=c++23"),
        ("-std=c++2a", "-std=c++2a"),
        ("-I/usr/include/c++17", "-I/usr/include/c++17 -std=c++20"),
    ],
)
def test_the_standard_is_raised_in_each_spelling_and_never_lowered(asked, expected):
    assert with_standard(asked.split(), 20) == expected.split()


def test_the_pretend_gpu_gives_torch_and_nvidia_smi_the_same_answers(monkeypatch):
    monkeypatch.setenv("ENVKIT_GPUS", "sm_80+ptx sm_100f")
    _patch(cuda := SimpleNamespace())
    properties = cuda.get_device_properties("cuda:1")
    assert (cuda.device_count(), properties.major, properties.minor) == (2, 10, 0)
    assert cuda.get_device_capability(cuda.current_device()) == (8, 0)

    def smi(text):
        return nvidia_smi("13.0", "580", text.split())

    assert smi("--query-gpu=compute_cap --format=csv") == ["compute_cap", "8.0", "10.0"]
    assert smi("-i 1 --query-gpu name,driver_version --format=csv,noheader") == [f"{properties.name}, 580"]
    assert len(smi("-L")) == 2
    assert "CUDA Version: 13.0" in smi("")[0]


def test_threads_and_host_compiler_are_replaced_and_options_for_other_tools_stay():
    arguments = ["--threads", "4", "-t8", "-ccbin=/host/gcc", "-Xlinker", "-t", "-O3"]
    assert nvcc_arguments(arguments, [], "g++") == ["-Xlinker", "-t", "-O3", "-ccbin", "g++"]


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        ({}, 16),
        ({"sys/fs/cgroup/job/cpu.max": "250000 100000"}, 3),
        ({"sys/fs/cgroup/job/memory.max": str(9 << 30), "sys/fs/cgroup/job/memory.stat": "anon 1000\n"}, 2),
        ({"sys/fs/cgroup/job/step/memory.max": "max", "sys/fs/cgroup/job/step/memory.stat": ""}, 16),
        (
            {
                "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "1000",
                "sys/fs/cgroup/memory/old/memory.stat": "",
            },
            1,
        ),
    ],
)
def test_jobs_fit_free_memory_and_every_cgroup_above(tmp_path, monkeypatch, files, jobs):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(72))
    machine = {
        "proc/meminfo": f"MemAvailable: {64 << 20} kB\n",
        "proc/self/cgroup": "0::/job/step\n4:memory:/old\n",
    }
    write_files(tmp_path, machine | files)
    assert jobs_for(4, tmp_path) == jobs
