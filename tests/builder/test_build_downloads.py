"""Sources with no recipe that download as they build, or that leave out their kernels, on stand-ins."""

import hashlib
import re

import pytest

from envkit.model.lock import Use
from envkit.model.lock_file import read_lock
from tests.helpers import envkit, envkit_json
from tests.helpers.git import commit, git, git_daemon
from tests.helpers.index import running_index, sdist
from tests.helpers.stacks import configured, define, write_files

PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "sums"
version = "1"
"""
CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(sums CXX)
option(SUMS_USE_CUDA "" OFF)
set(RELEASE "1" CACHE STRING "")
file(DOWNLOAD https://files.example.org/files/digit-${RELEASE}.cmake ${CMAKE_BINARY_DIR}/digit.cmake)
include(${CMAKE_BINARY_DIR}/digit.cmake)
include(FetchContent)
FetchContent_Declare(tens GIT_REPOSITORY https://git.example.org/tens.git GIT_TAG v1 GIT_SHALLOW ON)
FetchContent_Declare(hundreds URL https://files.example.org/files/hundreds-1.tar.gz URL_HASH SHA256=@SHA256@)
FetchContent_MakeAvailable(tens hundreds)
string(TOLOWER THOUSANDS computed)
include(ExternalProject)
ExternalProject_Add(thousands GIT_REPOSITORY https://git.example.org/${computed} GIT_TAG @COMMIT@
  SOURCE_DIR ${CMAKE_BINARY_DIR}/thousands CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")
add_library(sums SHARED sum.cpp)
add_dependencies(sums thousands)
target_compile_options(sums PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-march=native>)
target_compile_definitions(sums PRIVATE DIGIT=${DIGIT})
target_include_directories(sums PRIVATE ${tens_SOURCE_DIR} ${hundreds_SOURCE_DIR}
  ${CMAKE_BINARY_DIR}/thousands)
if(SUMS_USE_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES native)
  enable_language(CUDA)
  target_sources(sums PRIVATE kernel.cu)
  set_target_properties(sums PROPERTIES CUDA_ARCHITECTURES native)
endif()
install(TARGETS sums DESTINATION sums)
"""
SUM = """
#include "tens.h"
#include "hundreds.h"
#include "thousands.h"
#if defined(__AVX512F__) || !(defined(__AVX2__) || defined(__ARM_FEATURE_DOTPROD))
#error "not the fixed CPU"
#endif
extern "C" int sum() { return DIGIT + TENS + HUNDREDS + THOUSANDS; }
"""
CALL = "import ctypes, sums; print(ctypes.CDLL(sums.__path__[0] + '/libsums.so').sum())"


def printed_lines(done):
    return re.search(r"\[build\]\n *(\S+ = .*)\n", done.stderr)[1]


@pytest.mark.slow
def test_cmake_gets_its_downloads_and_its_switch_by_the_lines_that_envkit_prints(tmp_path):
    served, recipe = tmp_path / "served", "packages/sums/recipe.toml"
    commit(served / "tens.git", {"tens.h": "#define TENS 20\n"})
    git(served / "tens.git", "tag", "v1")
    head = commit(served / "thousands", {"thousands.h": "#define THOUSANDS 4000\n"})
    commit(served / "thousands", {"thousands.h": "#error the commit is too new\n"})
    hundreds = sdist("hundreds", "1", {"hundreds.h": "#define HUNDREDS 300\n"})
    cmake = CMAKE.replace("@SHA256@", hashlib.sha256(hundreds[1]).hexdigest()).replace("@COMMIT@", head)
    files = {"pyproject.toml": PYPROJECT, "CMakeLists.txt": cmake, "sum.cpp": SUM, "sums/__init__.py": ""}
    write_files(tmp_path / "sums", files | {"kernel.cu": "__global__ void clear(int *x) { *x = 0; }"})
    path = define(tmp_path, dependencies=["sums"], sources={"sums": {"path": "sums"}})
    with running_index() as server, git_daemon(served) as url:
        server.add(hundreds, ("digit-1.cmake", b"set(DIGIT 1)"))
        mirrors = {
            "https://git.example.org": url,
            "https://files.example.org": server.url.removesuffix("/simple"),
        }
        env = configured(tmp_path, mirrors=mirrors)
        switch = printed_lines(envkit("lock", path, env=env))
        assert len(read_lock(path.with_suffix(".lock")).select(Use.downloads("sums"))) == 3
        downloads = printed_lines(envkit("build", path, "--compile-only", "sums", env=env, status=1))
        write_files(tmp_path, {recipe: f"[build]\n{downloads}\n"})
        envkit("lock", path, env=env)
        refusal = envkit("build", path, "--out", tmp_path, env=env, status=1)
        assert "built-without-kernels:sums" in refusal.stderr and printed_lines(refusal) == switch
        write_files(tmp_path, {recipe: f"[build]\n{downloads}\n{switch}\n"})
        envkit("lock", path, env=env)
        envkit("render", path, "--out", tmp_path / "rendered", env=env)
    assert envkit("run", path, "--", "python", "-c", CALL, env=env).stdout == "4321\n"
    exported = [it for it in read_lock(path.with_suffix(".lock")).packages if it.origin == "git"]
    assert len(exported) == 2
    assert all((tmp_path / "rendered/plans/toolchain-sums" / it.sha256).exists() for it in exported)


CRATE = {
    "Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n',
    "src/lib.rs": "pub const ANSWER: i32 = 42;",
}
RUSTY = {
    "pyproject.toml": """
[build-system]
requires = ["maturin"]
build-backend = "maturin"
[project]
name = "rusty"
version = "1.0.0"
[tool.maturin]
bindings = "bin"
""",
    "Cargo.toml": '[package]\nname = "rusty"\nversion = "1.0.0"\n[dependencies]\nanswer = "1"\n',
    "src/main.rs": 'fn main() { println!("{}", answer::ANSWER); }',
}
CARGO_LOCK = """version = 4
[[package]]
name = "answer"
version = "1.0.0"
source = "registry+https://github.com/rust-lang/crates.io-index"
checksum = "{}"
[[package]]
name = "rusty"
version = "1.0.0"
dependencies = ["answer"]
"""


@pytest.mark.slow
def test_rust_and_its_crates_are_locked_and_compile_offline(tmp_path):
    crate = sdist("answer", "1.0.0", CRATE)[1]
    (tmp_path / "crates/answer").mkdir(parents=True)
    (tmp_path / "crates/answer/answer-1.0.0.crate").write_bytes(crate)
    env = configured(tmp_path, mirrors={"crates": (tmp_path / "crates").as_uri()})
    path = define(tmp_path, dependencies=["rusty"], sources={"rusty": {"path": "rusty"}})
    write_files(tmp_path / "rusty", RUSTY | {"Cargo.lock": CARGO_LOCK.format("0" * 64)})
    assert envkit_json("lock", path, env=env, status=1)["error"]["cause"] == "hash-mismatch"
    write_files(tmp_path / "rusty", {"Cargo.lock": CARGO_LOCK.format(hashlib.sha256(crate).hexdigest())})
    envkit("build", path, "--fetch-only", env=env)
    envkit("build", path, "--offline", "--compile-only", "rusty", env=env)
    assert envkit("run", path, "--", "rusty", env=env).stdout == "42\n"
