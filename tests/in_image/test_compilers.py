import pytest

from envkit.in_image.common.resources import jobs_for
from envkit.in_image.compiling.compilers import nvcc_arguments
from tests.helpers.stacks import write_files


@pytest.mark.parametrize(
    ("asked", "gpus", "expected"),
    [
        ("-gencode arch=compute_53,code=sm_53 -gencode=arch=compute_120,code=sm_120", "sm_90", "sm_90"),
        ("", "sm_80+ptx sm_90", "sm_80 compute_80 sm_90"),
        ("--generate-code arch=compute_90a,code=sm_90a", "sm_80 sm_90", "sm_80 sm_90a"),
        ("-arch=sm_100f -gencode arch=compute_100a,code=sm_100a", "sm_103", "sm_100f"),
        ("-gencode arch=compute_100f,code=sm_100f", "sm_90 sm_120", "sm_90 sm_120"),
        ("-arch native", "sm_90a", "sm_90a"),
        ("-ptx", "sm_80 sm_90", "sm_80"),
    ],
)
def test_the_stacks_gpus_replace_the_packages_list(asked, gpus, expected):
    arguments = nvcc_arguments([*asked.split(), "-c", "a.cu"], gpus.split(), "g++")
    assert [word.partition(",code=")[2] for word in arguments if "code=" in word] == expected.split()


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
