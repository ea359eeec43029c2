"""Each test looks at one habit of `careless/setup.py`, built with no GPU."""

import select

import pytest


@pytest.fixture(scope="module")
def met(python):
    return python("from careless import MET as result")


def test_the_usual_build_tools_are_there_undeclared(met):
    assert met["undeclared"] == [0, ""]


def test_setup_py_cannot_download(met, release_server):
    assert "Error" in met["download"]
    assert select.select([release_server], [], [], 0)[0] == []


def test_a_build_that_asks_for_this_machines_gpu_gets_the_stacks(met):
    assert met["native"] == [0, True, "9.0"]
    assert met["nvidia-smi"] == [0, "9.0\n"]


def test_a_test_program_that_links_cuda_starts(met):
    assert met["test program"] == [0, ""]


def test_cuda_home_holds_the_locked_nvcc(met):
    status, output = met["nvcc"]
    assert status == 0
    assert "release 13.0" in output


def test_the_host_compiler_finds_the_headers_that_cuda_13_moved(met):
    assert met["cuda header"] == [0, ""]


def test_the_build_finds_pythons_headers(met):
    assert met["python header"] == [0, ""]


def test_submodules_are_checked_out(met):
    assert met["submodule"] == [0, ""]


def test_compilers_too_large_to_share_the_memory_run_one_at_a_time(met):
    assert met["jobs"] == 1
