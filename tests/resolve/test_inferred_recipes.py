"""What `lock` reads from a package's own files, in place of a recipe."""

import pytest

from envkit.resolve.build_cmake import Project
from envkit.resolve.build_survey import survey
from tests.helpers.index import sdist, wheel
from tests.helpers.stacks import write_files

EXTENSION = {
    "setup.py": "from setuptools import setup\nsetup(ext_modules=extensions())",
    "kernel.cu": "#include <cublas_v2.h>\n#include <curand_kernel.h>\n",
    "tests/fft.cu": "#include <cufft.h>\n",
}
UNCOMPILED = {"jit/__init__.py": "", "jit/kernel.cu": ""}


def names(lock):
    return sorted(package.name for package in lock.packages), [source.name for source in lock.sources]


def test_a_source_gets_the_libraries_that_it_loads_into_its_image(index, resolve):
    index.add(sdist("gemm", "1", EXTENSION), wheel("nvidia-cublas", "13.0.0.19"))
    assert names(resolve(dependencies=["gemm"])) == (["nvidia-cublas"], ["gemm"])


def test_a_wheel_with_uncompiled_kernels_gives_way_to_a_source_that_compiles_them(index, resolve, tmp_path):
    index.add(wheel("jit", "1", files=UNCOMPILED), sdist("jit", "1", EXTENSION | {"kernel.cu": ""}))
    assert names(old := resolve(dependencies=["jit"])) == ([], ["jit"])
    assert resolve(old, dependencies=["jit"]) == old
    write_files(tmp_path, {"packages/jit/recipe.toml": "runtime.nvcc = false"})
    assert names(resolve(dependencies=["jit"])) == (["jit"], [])


def test_one_kernel_in_a_large_indirect_dependency_is_optional(index, resolve):
    files = UNCOMPILED | {f"jit/{number}.py": "" for number in range(60)}
    index.add(wheel("top", "1", ["jit"]), wheel("jit", "1", files=files), sdist("jit", "1", EXTENSION))
    assert names(resolve(dependencies=["top"])) == (["jit", "top"], [])


def test_no_binary_package_takes_the_source(index, resolve):
    index.add(wheel("both", "1"), sdist("both", "1", {"setup.py": "setup(name='both')"}), wheel("only", "1"))
    old = resolve(dependencies=["both"])
    assert names(old := resolve(old, dependencies=["both"], no_binary_package=["Both"])) == ([], ["both"])
    assert names(resolve(old, dependencies=["both"])) == (["both"], [])
    with pytest.raises(Exception, match="no source archive to build"):
        resolve(dependencies=["only"], no_binary_package=["only"])


def test_a_placeholder_is_named_and_a_package_of_requirements_is_not(index, resolve, caplog):
    empty = {"empty-0.dist-info/top_level.txt": ""}
    index.add(
        wheel("empty", "0", files=empty), wheel("meta", "1", ["empty"], files={"meta-1.dist-info/x": ""})
    )
    resolve(dependencies=["meta"])
    assert [text.split()[0] for text in caplog.messages if "placeholder" in text] == ["empty"]


def test_tools_switches_and_headers_are_read_from_the_build_files(tmp_path):
    setup = """import os, psutil
if os.getenv("FAST_FORCE_BUILD", "FALSE") == "TRUE" and os.environ.get("FAST_NO_CUDA"):
    run(["cmake", "-DFAST_WITH_CUDA=ON"])
"""
    cmake = """cmake_minimum_required(VERSION 2.8)
option(FAST_WITH_CUDA "" OFF)
if(NOT TARGET inner)
  option(INNER_CUDA "Use CUDA" OFF)
endif()
target_link_libraries(fast CUDA::cufft)
"""
    files = {
        "setup.py": setup,
        "CMakeLists.txt": cmake,
        "a.pyx": "",
        "nvml.h": "",
        "a.cu": '#include "nvml.h"',
    }
    write_files(tmp_path, files)
    found = survey(tmp_path, "", {})
    assert {"psutil", "Cython"} <= set(found.modules)
    assert found.uses_cmake and found.needs_cmake_3
    assert found.variables == {"FAST_FORCE_BUILD": "TRUE"}
    assert found.cuda_switches == ["-DINNER_CUDA=ON"]
    assert "cufft" in found.names and "nvml.h" not in found.names


CMAKE = """
set(VERSION "1.2" CACHE STRING "")
option(TESTS "(the tests)" OFF)
include(cmake/cpm.cmake)
FetchContent_Declare(fmt GIT_REPOSITORY https://example.org/fmt.git GIT_TAG v${VERSION})  # GIT_TAG other
FetchContent_Declare(check URL https://example.org/check.zip)
FetchContent_MakeAvailable(fmt)
if(TESTS AND NOT WIN32)
  FetchContent_MakeAvailable(check)
elseif(WIN32)
  ExternalProject_Add(dll URL https://example.org/dll.zip)
else()
  CPMAddPackage("gh:some/json@3.1")
endif()
if(NOT Eigen_FOUND)
  ExternalProject_Add(eigen URL https://example.org/eigen.zip)
endif()
ExternalProject_Add(computed URL https://example.org/${COMPUTED}.zip)
"""
CPM = """
if(NOT (EXISTS ${CMAKE_BINARY_DIR}/CPM.cmake))
  file(DOWNLOAD https://example.org/v${VERSION}/CPM.cmake ${CMAKE_BINARY_DIR}/CPM.cmake)
endif()
"""


@pytest.mark.parametrize(
    ("defines", "last"),
    [
        ({}, {"git": "https://github.com/some/json.git", "rev": "v3.1"}),
        ({"TESTS": "ON"}, {"url": "https://example.org/check.zip"}),
    ],
)
def test_only_what_cmake_is_certain_to_download_is_found(tmp_path, defines, last):
    write_files(tmp_path, {"CMakeLists.txt": CMAKE, "cmake/cpm.cmake": CPM})
    assert Project(tmp_path, tmp_path, defines).downloads == [
        {"url": "https://example.org/v1.2/CPM.cmake"},
        {"git": "https://example.org/fmt.git", "rev": "v1.2"},
        last,
    ]
