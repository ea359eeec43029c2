import shutil
import uuid
import zipfile

import pytest

from envkit.model.platforms import host_cpu
from envkit.store import kinds
from envkit.support import shipped
from tests.helpers import envkit, envkit_json
from tests.helpers.stacks import define, write_files

ONLY_TEMPLATES = """
namespace { __device__ int zero; }
template <class T> __global__ void kernel(T* out) { *out = zero; }
template <class T> void launch(T* out) { kernel<<<1, 1>>>(out); }
template void launch<float>(float*);
"""
OTHER_PROCESS_IDS = "import os\nfor _ in range(os.urandom(1)[0]): os.system('')\n"


@pytest.mark.parametrize("cuda", ["13.0", "12.8"])
def test_one_edited_file_alone_is_recompiled_and_gives_a_cold_builds_wheel(cuda, tmp_path, warm_cache):
    if cuda == "12.8" and host_cpu() != "x86_64":
        pytest.skip("CUDA 12.8 is tested on x86_64")
    name, source = f"edited-{uuid.uuid4().hex[:8]}", tmp_path / "source"
    shutil.copytree(shipped.DEFINITIONS / "packages/hello-cuda/source", source)
    files = {
        "pyproject.toml": (source / "pyproject.toml").read_text().replace("hello-cuda", name),
        "setup.py": OTHER_PROCESS_IDS + (source / "setup.py").read_text(),
        "templates.cu": ONLY_TEMPLATES,
    }
    write_files(source, files)
    path = define(tmp_path, cuda=cuda, dependencies=[name], sources={name: {"path": "source"}})
    ccache = warm_cache.path(kinds.CCACHE) / f"{name}-{host_cpu()}"

    def compiled():
        """The wheel, and the objects that ccache holds. It writes one for each miss."""
        envkit("lock", path)
        wheel = warm_cache.root / envkit_json("build", path, "--compile-only", name)["wheels"][name]
        content = wheel.read_bytes()
        warm_cache.discard(wheel.parent)
        return content, {(it, it.stat().st_ino) for it in ccache.rglob("*R")}

    first, before = compiled()
    write_files(source, {"templates.cu": ONLY_TEMPLATES + "template void launch<int>(int*);\n"})
    edited, after = compiled()
    assert (len(before), len(after - before)) == (3, 1)
    warm_cache.discard(ccache)
    assert compiled()[0] == edited != first
    warm_cache.discard(ccache)


def test_flags_that_nvcc_takes_from_a_variable_reach_the_wheel(tmp_path, warm_cache):
    name, source = f"flags-{uuid.uuid4().hex[:8]}", tmp_path / "source"
    shutil.copytree(shipped.DEFINITIONS / "packages/hello-cuda/source", source)
    setup, project = (source / "setup.py").read_text(), (source / "pyproject.toml").read_text()
    files = {"pyproject.toml": project.replace("hello-cuda", name), "named.cu": "int NAME() { return 1; }"}
    write_files(source, files)
    path = define(tmp_path, dependencies=[name], sources={name: {"path": "source"}})
    for function in ("first_function", "second_function"):
        flags = f"import os\nos.environ['NVCC_APPEND_FLAGS'] = '-DNAME={function}'\n"
        write_files(source, {"setup.py": flags + setup})
        envkit("lock", path)
        wheel = warm_cache.root / envkit_json("build", path, "--compile-only", name)["wheels"][name]
        with zipfile.ZipFile(wheel) as archive:
            (library,) = (it for it in archive.namelist() if it.endswith(".so"))
            assert function.encode() in archive.read(library)
    warm_cache.discard(warm_cache.path(kinds.CCACHE) / f"{name}-{host_cpu()}")
