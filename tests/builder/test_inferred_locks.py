"""Whole locks of sources and wheels that have no recipe."""

import pytest

from envkit.model.lock import Use
from envkit.model.lock_file import read_lock
from envkit.model.platforms import host_cpu
from envkit.plan import make_plan
from tests.helpers import envkit
from tests.helpers.index import running_index, sdist, wheel
from tests.helpers.stacks import define, write_files
from tests.helpers.tiny import write_source

pytestmark = pytest.mark.slow


def locked(folder, **keys):
    envkit("lock", path := define(folder, **keys))
    return read_lock(path.with_suffix(".lock"))


def test_a_source_has_one_key_however_its_lock_came_to_be(tmp_path):
    def key(lock):
        return make_plan(lock, host_cpu(), host_cpu()).compiles[0].key

    keys = {
        "dependencies": ["tiny"],
        "sources": {"tiny": {"path": str(write_source(tmp_path / "tiny", "tiny"))}},
    }
    locked(tmp_path / "grown")
    assert key(locked(tmp_path / "grown", **keys)) == key(locked(tmp_path / "fresh", **keys))


def test_uncompiled_kernels_keep_the_compilers_and_a_forced_source_goes_back_to_its_wheel(tmp_path):
    with running_index() as index:
        index.add(wheel("jit", "1", files={"jit/__init__.py": "run('nvcc')", "jit/kernel.cu": ""}))
        index.add(wheel("both", "1"), sdist("both", "1", {"setup.py": "setup(name='both')"}))
        keys = {
            "dependencies": ["jit", "both"],
            "index": [{"name": "ours", "url": index.url, "explicit": True}],
            "sources": {"jit": {"index": "ours"}, "both": {"index": "ours"}},
        }
        lock = locked(tmp_path, no_binary_package=["both"], **keys)
        assert lock.keeps_compilers(host_cpu()) and lock.select(Use.nvcc(host_cpu()))
        assert [source.name for source in lock.sources] == ["both"]
        write_files(tmp_path, {"packages/jit/recipe.toml": "runtime.nvcc = false"})
        lock = locked(tmp_path, **keys)
    assert not lock.sources and not lock.keeps_compilers(host_cpu())


@pytest.mark.parametrize("cuda", ["12.0", "12.1"])
def test_the_first_toolkits_of_cuda_12_compile(tmp_path, cuda):
    path = define(tmp_path, extends="hello-cuda-slim", cuda=cuda, platforms=["x86_64"])
    assert envkit("build", path, "--compile-only", "hello-cuda").stdout.strip().endswith(".whl")
