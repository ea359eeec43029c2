"""All that a stack built from git needs, on stand-ins: a second index, submodules, git labels and CMake."""

import pytest

from envkit.model.lock_file import read_lock
from tests.helpers import envkit, envkit_json
from tests.helpers.git import commit, git, git_daemon
from tests.helpers.index import running_index, wheel
from tests.helpers.stacks import configured, define, write_files

KERNELS = {
    "python/pyproject.toml": """
[build-system]
requires = ["setuptools", "cmake>=3.31", "ninja"]
[project]
name = "kernels"
dynamic = ["version"]
dependencies = ["core"]
""",
    "python/setup.py": """
import subprocess
from setuptools import setup

def git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True).strip()

assert git("status", "--porcelain", "..", ":!../python") == ""
subprocess.run(["cmake", "-GNinja", "-S..", "-B/tmp/cmake", "-DCMAKE_INSTALL_PREFIX=kernels"], check=True)
subprocess.run(["cmake", "--build", "/tmp/cmake", "--target", "install"], check=True)
version = git("describe", "--tags")[1:] + "+g" + git("rev-parse", "--short", "HEAD")
setup(version=version, packages=["kernels"], package_data={"kernels": ["*.so"]})
""",
    "python/kernels/__init__.py": "patched = False\n",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.31)
set(CMAKE_CUDA_ARCHITECTURES 75 80)
project(kernels CXX CUDA)
find_package(CUDAToolkit REQUIRED)
add_library(kernels SHARED kernels.cu)
target_link_libraries(kernels CUDA::cudart_static)
add_library(links_to_the_driver SHARED driver.cpp)
target_link_libraries(links_to_the_driver CUDA::cuda_driver -Wl,--no-undefined)
install(TARGETS kernels DESTINATION .)
""",
    "driver.cpp": "#include <cuda.h>\nint start() { return cuInit(0); }\n",
    "kernels.cu": """
#include <cub/block/block_reduce.cuh>
#include "third_party/outer/inner/answer.h"
__global__ void kernel(int* out) { *out = ANSWER; }
extern "C" int answer() { return ANSWER * 1000 + __CUDA_ARCH_LIST__; }
""",
}
PATCH = """\
--- a/python/kernels/__init__.py
+++ b/python/kernels/__init__.py
@@ -1 +1 @@
-patched = False
+patched = True
"""
PROBE = """
import core, ctypes, importlib.metadata, kernels
answer = ctypes.CDLL(kernels.__path__[0] + "/libkernels.so").answer()
print(core.version, importlib.metadata.version("kernels"), kernels.patched, answer)
"""


@pytest.mark.parametrize("cpu", ["x86_64", pytest.param("aarch64", marks=pytest.mark.slow)])
def test_a_second_index_and_a_git_source_build_and_build_again_offline(tmp_path, cpu):
    served = tmp_path / "served"
    inner = commit(served / "inner", {"answer.h": "#define ANSWER 42\n"})
    outer = commit(served / "outer", {"README": ""}, {"inner": served / "inner"})
    # The commit is new in each run, so that it is really fetched and compiled.
    head = commit(
        served / "kernels", KERNELS | {"run": str(tmp_path)}, {"third_party/outer": served / "outer"}
    )
    git(served / "kernels", "tag", "-a", "-m", "Release", "v1.5")
    write_files(tmp_path, {"fix.patch": PATCH})
    with running_index() as index, git_daemon(served) as url:
        index.add(wheel("core", "2.10.0+cu130"))
        env = configured(tmp_path, mirrors={"https://git.example.org": url})
        path = define(
            tmp_path,
            platforms=[cpu],
            dependencies=["kernels", "core==2.10.0+cu130"],
            index=[{"name": "second", "url": index.url, "explicit": True}],
            sources={
                "core": {"index": "second"},
                "kernels": {
                    "git": "https://git.example.org/kernels",
                    "tag": "v1.5",
                    "subdirectory": "python",
                },
            },
            patches={"kernels": ["fix.patch"]},
        )
        envkit("build", path, "--fetch-only", env=env)
    (source,) = read_lock(path.with_suffix(".lock")).sources
    assert (source.version, source.git.commit) == ("1.5", head)
    assert source.git.submodules == {"third_party/outer": outer, "third_party/outer/inner": inner}
    assert envkit_json("build", path, "--offline", "--out", tmp_path, env=env)["compiled"] == ["kernels"]
    output = envkit("run", path, "--", "python", "-c", PROBE, env=env).stdout
    assert output.split() == ["2.10.0+cu130", f"1.5+g{head[:7]}", "True", "42900"]


def test_a_branch_is_locked_to_its_commit_until_it_is_upgraded(tmp_path):
    repository = tmp_path / "served/lib"
    first = commit(repository, {"pyproject.toml": '[project]\nname = "lib"\nversion = "1"\n'})

    def locked(*options, status=0, **revision):
        path = define(tmp_path, dependencies=["lib"], sources={"lib": {"git": f"{url}/lib", **revision}})
        envkit("lock", path, *options, status=status)
        return read_lock(path.with_suffix(".lock")).sources[0].git.commit

    with git_daemon(tmp_path / "served") as url:
        assert locked(branch="main") == first
        second = commit(repository, {"more": ""})
        assert locked(branch="main") == first
        assert locked("--upgrade-package", "lib", branch="main") == second
        assert locked(rev=first[:10]) == first
        assert locked(tag="absent", status=2) == first
