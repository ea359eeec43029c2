import contextlib
import logging
import os
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from envkit.diagnose.refusals.review import review, review_definition
from envkit.model.definition import Definition
from envkit.model.lock import Lock, Package, Settings, Source, Use
from envkit.model.locked import Locked
from envkit.model.recipe import Recipe, Rule
from envkit.model.stack import read_recipe
from envkit.store.downloads import Downloader
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.files import sha256_file


def torch_files(cuda="13.0", codes="sm_80 sm_90 sm_100"):
    flags = ";".join(f"-gencode;arch=compute_1,code={code}" for code in codes.split())
    return {
        "torch/version.py": f"cuda: Optional[str] = {cuda!r}\n",
        "torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{flags}"\n',
    }


class Stack:
    """A lock of real wheels in a folder, with the shipped recipes."""

    def __init__(self, folder, cache):
        self.folder, self.cache, self.packages, self.sources, self.recipes = folder, cache, [], [], {}

    def _recipe(self, name):
        if (path := shipped.DEFINITIONS / "packages" / name / "recipe.toml").exists():
            self.recipes[name] = read_recipe(path)

    def wheel(self, name, version="1.0", files=None, url="", requires=()):
        path = self.folder / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for member, content in ((files or {}) | {f"{name}-{version}.dist-info/RECORD": ""}).items():
                archive.writestr(member, content)
        place = (
            {"origin": "url", "path": f"{url}/{path.name}"} if url else {"origin": "local", "path": path.name}
        )
        file = {"size": path.stat().st_size, "sha256": sha256_file(path), "requires": requires, **place}
        self.packages.append(Package(name=name, version=version, uses=(Use.image("aarch64"),), **file))
        self._recipe(name)

    def source(self, name, version):
        self.sources.append(Source(name=name, version=version, platforms=("aarch64",), toolchain="cuda"))
        self._recipe(name)

    def review(self, cuda="13.0", gpus=("sm_90",), allow=()):
        system = {"python": "3.12.1", "debian": "bookworm", "debian_snapshot": "0", "platforms": ("aarch64",)}
        settings = Settings(cuda=cuda, gpus=gpus, allow=allow, **system)
        parts = {"packages": self.packages, "sources": self.sources, "recipes": self.recipes}
        lock = Lock(definition="0" * 64, stack=settings, **parts)
        return review(lock, Downloader.of(self.cache, Locked("stack", lock, self.folder / "stack.lock")))

    def refusal(self, **settings):
        with pytest.raises(InputError) as caught:
            self.review(**settings)
        return caught.value


@pytest.fixture
def stack(tmp_path, cache):
    return Stack(tmp_path, cache)


@pytest.mark.parametrize(
    ("settings", "cause", "change"),
    [
        ({"cuda": "12.6", "gpus": ["b200"]}, "nvcc-too-old-for-target", 'cuda = "12.8"'),
        ({"cuda": "12.8", "gpus": ["sm_100f"]}, "nvcc-too-old-for-target", 'cuda = "12.9"'),
        ({"cuda": "13.0", "gpus": ["v100", "h100"]}, "nvcc-too-old-for-target", 'cuda = "12.9"'),
        ({"cuda": "13.0", "gpus": ["v100", "thor"]}, "nvcc-too-old-for-target", "two stacks"),
        ({"cuda": "12.6", "debian": "trixie"}, "unsupported-host-compiler", '"bookworm"` or `cuda = "12.8"'),
    ],
)
def test_a_toolchain_that_cannot_work_is_refused_with_the_nearest_change(settings, cause, change):
    with pytest.raises(InputError) as caught:
        review_definition(Definition(**settings))
    assert (caught.value.cause, caught.value.exit_status) == (cause, 2)
    assert change in caught.value.remedy


def test_an_allowed_cause_is_a_warning_and_a_misspelt_one_is_pointed_out(caplog):
    allow = ["unsupported-host-compiler", "no-kernel-imag"]
    with caplog.at_level(logging.WARNING):
        review_definition(Definition(cuda="12.6", debian="trixie", gpus=["h100"], allow=allow))
    assert "gcc 14" in caplog.text
    assert "Did you mean 'no-kernel-image'?" in caplog.text


@pytest.mark.parametrize(
    ("version", "files", "cause", "change"),
    [
        ("2.10.0", torch_files(None), "cpu-only-torch-on-aarch64", "torch>=2.11"),
        ("2.12.0+cpu", {}, "cpu-only-torch-on-aarch64", "cu130 index"),
        ("2.10.0", torch_files("12.8"), "nvcc-torch-cuda-mismatch", 'cuda = "12.8"'),
        ("2.13.0+cu132", {}, "nvcc-torch-cuda-mismatch", 'cuda = "13.2"'),
        ("2.11.0", torch_files(codes="sm_100 sm_120 compute_120"), "no-kernel-image", "Remove sm_90"),
    ],
)
def test_a_torch_that_does_not_fit_is_refused_unless_allowed(stack, version, files, cause, change):
    stack.wheel("torch", version, files)
    error = stack.refusal()
    assert error.cause == cause
    assert change in error.remedy
    stack.review(allow=(cause,))


def test_torch_serves_a_gpu_by_its_major_or_by_ptx(stack):
    stack.wheel("torch", "2.11.0", torch_files(codes="sm_80 compute_90"))
    stack.review(gpus=("sm_89", "sm_90a", "sm_120"))
    assert stack.refusal(gpus=("sm_75",)).cause == "no-kernel-image"


@pytest.mark.parametrize(
    ("name", "version", "cause"),
    [
        ("nvidia-nccl-cu12", "2.27.5", "mixed-nvidia-wheel-families"),
        ("nvidia-cudnn-cu12", "9.10.2", "mixed-nvidia-wheel-families"),
        ("nvidia-cuda-runtime-cu12", "12.8.90", "multiple-cuda-runtimes-visible"),
        ("cupy-cuda12x", "13.6.0", "wheel-built-for-other-cuda-major"),
        ("kernels", "1.0+cu128", "wheel-built-for-other-cuda-major"),
        ("kernels", "1.0+cu13torch2.1cxx11abitrue", "torch-abi-mismatch"),
        ("kernels", "1.0+pt28cu130", "torch-abi-mismatch"),
        ("torchcodec", "0.7.0", "torch-abi-mismatch"),
    ],
)
def test_a_package_for_another_cuda_or_torch_is_refused(stack, name, version, cause):
    stack.wheel("torch", "2.11.0", torch_files())
    stack.wheel("nvidia-cuda-runtime", "13.0.96")
    stack.wheel("nvidia-nccl-cu13", "2.28.9")
    stack.wheel("nvidia-cudnn-cu13", "9.19.0")
    stack.wheel("nvidia-ml-py", "12.575.51")
    stack.wheel("fitting", "1.0+cu130torch2.11")
    stack.review()
    stack.wheel(name, version)
    error = stack.refusal()
    assert error.cause == cause
    assert name in error.message


@pytest.mark.parametrize("second", ["cv/core.py", "headless-1.0.data/platlib/cv/core.py"])
def test_two_packages_may_share_a_file_only_if_it_is_the_same_or_unused(stack, second):
    stack.wheel("full", files={"cv/core.py": "1", "cv/same.py": "1", "tests/__init__.py": "1"})
    stack.wheel("polite", files={"cv/same.py": "1", "tests/__init__.py": "2"})
    stack.review()
    stack.wheel("headless", files={second: "2"})
    error = stack.refusal()
    assert "full and headless both install cv/core.py" in error.message
    assert "exclude-dependencies" in error.remedy


def omitted(lock):
    return {package.name: package.omit for package in lock.packages if package.omit}


def package_files(name):
    return {f"{name}/part{number}.py": "" for number in range(12)}


@pytest.mark.parametrize("stray", ["build_backend.py", "helpers.py", "tests/__init__.py"])
def test_a_stray_file_that_nothing_imports_goes_to_the_last_name_with_a_note(stack, caplog, stray):
    stack.wheel("zebra", files=package_files("zebra") | {stray: "1"})
    stack.wheel("aardvark", files=package_files("aardvark") | {stray: "2"})
    with caplog.at_level(logging.INFO):
        assert omitted(stack.review()) == {"aardvark": (stray,)}
    assert "The image has zebra's" in caplog.text


@pytest.mark.parametrize(
    "use", ["import helpers", "import os, helpers", "from helpers import x", "load('helpers')"]
)
def test_a_shared_module_goes_to_the_package_that_imports_it_and_two_such_are_refused(stack, use):
    stack.wheel("zebra", files=package_files("zebra") | {"helpers.py": "1"})
    stack.wheel("first", files=package_files("first") | {"helpers.py": "2", "first/main.py": use})
    assert omitted(stack.review()) == {"zebra": ("helpers.py",)}
    stack.wheel("second", files=package_files("second") | {"helpers.py": "3", "second/main.py": use})
    assert "first and second both install helpers.py" in stack.refusal().message


@pytest.mark.parametrize(
    ("first", "last", "loser"),
    [
        ("SCALE = 1", "SCALE = 1000", None),
        ("SCALE = 1", "", "zz"),
        ("SCALE = 1", "__path__ = __import__('pkgutil').extend_path(__path__, __name__)", "zz"),
        ("# A licence\n__version__ = '1'", "SCALE = 1", "aa"),
        ("SCALE = 1", "'Its purpose.'\nSCALE  =  1", "aa"),
    ],
)
def test_a_shared_init_file_is_a_clash_only_if_both_have_code_of_their_own(stack, first, last, loser):
    stack.wheel("aa", files={"utils/__init__.py": first, "utils/a/__init__.py": ""})
    stack.wheel("zz", files={"utils/__init__.py": last, "utils/z/__init__.py": ""})
    if loser:
        assert omitted(stack.review()) == {loser: ("utils/__init__.py",)}
    else:
        assert "aa and zz both install utils/__init__.py" in stack.refusal().message


def test_a_folder_such_as_tools_is_no_clash_until_both_packages_import_theirs(stack):
    stack.wheel("zz", files={"tools/convert.py": "A = 1", "zz.py": "key = 'tools'"})
    stack.wheel("aa", files={"tools/convert.py": "A = 2", "aa.py": "from tools import convert"})
    assert omitted(stack.review()) == {"zz": ("tools/convert.py",)}
    stack.wheel("bb", files={"tools/convert.py": "A = 3", "bb.py": "import tools.convert"})
    assert "aa and bb both install tools/convert.py" in stack.refusal().message


def test_a_wheel_may_go_over_one_that_it_requires_or_can_stand_in_for(stack):
    stack.wheel("dsl-libs", "4.5", {"dsl/ir.so": "1"})
    stack.wheel("dsl-cu13", "4.5", {"dsl/ir.so": "2"}, requires=["dsl-libs"])
    stack.wheel("opencv-python", "4.12", {"cv2/cv2.abi3.so": "1"})
    stack.wheel("opencv-python-headless", "4.13", {"cv2/cv2.abi3.so": "2"})
    assert omitted(stack.review()) == {"dsl-libs": ("dsl/ir.so",), "opencv-python": ("cv2/cv2.abi3.so",)}


def test_a_build_for_another_cuda_is_harmless_beside_the_right_one(stack):
    stack.wheel("nvidia-dsl-libs-cu12", files={"dsl/cu12/run.so": "libcudart.so.12"})
    assert stack.refusal().cause == "wheel-built-for-other-cuda-major"
    stack.wheel("nvidia-dsl-libs-cu13", files={"dsl/cu13/run.so": "libcudart.so.13"})
    stack.review()


def test_a_build_that_needs_no_cuda_library_runs_on_a_later_cuda_but_not_an_earlier_one(stack):
    stack.wheel("static-cu12", files={"static/run.so": "libcuda.so.1"})
    stack.review()
    stack.wheel("late-cu12", files={"late/run.so": "libcublas.so.%d cublasCreate_v2"})
    assert "late-cu12" in stack.refusal().message
    stack.wheel("newer-cu13", files={"newer/run.so": "libcuda.so.1"})
    assert "newer-cu13" in stack.refusal(cuda="12.9").message


def test_a_torch_of_an_earlier_minor_is_refused_only_if_something_is_compiled(stack, caplog):
    stack.wheel("torch", "2.11.0", torch_files("13.0"))
    stack.review(cuda="13.2")
    assert 'Set `cuda = "13.0"`' in caplog.text
    stack.source("kernels", "1.0")
    assert stack.refusal(cuda="13.2").cause == "nvcc-torch-cuda-mismatch"


def test_a_refusal_names_the_chain_and_allow_waives_one_package(stack):
    cause = "wheel-built-for-other-cuda-major"
    stack.wheel("app", requires=["arrays"])
    stack.wheel("arrays", requires=["cupy-cuda12x"])
    stack.wheel("cupy-cuda12x")
    error = stack.refusal()
    assert "app -> arrays -> cupy-cuda12x" in error.message
    assert f'allow = ["{cause}:cupy-cuda12x"]' in error.remedy
    stack.review(allow=(f"{cause}:cupy_cuda12x",))
    assert stack.refusal(allow=("torch-abi-mismatch:cupy-cuda12x", f"{cause}:")).cause == cause
    stack.wheel("other-cu12")
    assert "other-cu12" in stack.refusal(allow=(f"{cause}:cupy-cuda12x",)).message
    stack.review(allow=(cause,))


def test_a_wheel_of_a_later_toolkit_names_the_driver_and_the_line_to_write(stack, caplog):
    stack.wheel("tiles", requires=["nvidia-cuda-nvcc"])
    stack.wheel("nvidia-cuda-nvcc", "13.2.86")
    stack.review()
    for expected in ("driver 595.45.04", "tiles -> nvidia-cuda-nvcc", 'Set `cuda = "13.2"`'):
        assert expected in caplog.text


def test_a_stack_that_is_all_for_another_major_is_told_which_cuda_to_set(stack):
    stack.wheel("plugin-cu12")
    assert 'Set `cuda = "12.9"`' in stack.refusal().remedy
    stack.wheel("nvidia-cublas-cu12", "12.8.4.1")
    assert 'Set `cuda = "12.8"`' in stack.refusal().remedy
    stack.review(cuda="12.8")


def test_a_second_nccl_inside_another_wheel_is_refused(stack):
    stack.wheel("nvidia-nccl-cu13", files={"nvidia/nccl/lib/libnccl.so.2": "1"})
    stack.wheel("comms", files={"comms/lib/libnccl.so.2": "2"})
    assert stack.refusal().cause == "mixed-nvidia-wheel-families"


def test_transformer_engines_meta_package_alone_is_refused_but_not_its_source(stack):
    stack.source("transformer-engine", "2.12.0")
    stack.review()
    stack.sources.clear()
    stack.wheel("transformer-engine", "2.12.0")
    error = stack.refusal()
    assert error.cause == "te-package-set-inconsistent"
    assert "transformer-engine-cu13" in error.remedy


def test_transformer_engines_parts_must_have_one_version(stack):
    stack.wheel("transformer-engine", "2.12.0")
    stack.wheel("transformer-engine-cu13", "2.12.0")
    stack.source("transformer-engine-torch", "2.12.0")
    stack.review()
    stack.sources.clear()
    stack.source("transformer-engine-torch", "2.11.0")
    assert stack.refusal().cause == "te-package-set-inconsistent"


def test_a_rule_binds_only_the_versions_and_toolkits_that_it_names(stack):
    cause = "undeclared-version-incompatibility"
    rule = Rule(cause=cause, reason="It broke.", when="<2", conflicts=("Other_Lib>=5",), cuda="<13")
    stack.recipes["ext"] = Recipe(rules=(rule,))
    stack.source("ext", "1.9")
    stack.review(cuda="12.8")
    assert 'Set `cuda = "12.9"`' in stack.refusal().remedy
    stack.wheel("other-lib", "5.1")
    error = stack.refusal(cuda="12.8")
    assert (error.cause, error.message) == (cause, "ext 1.9 conflicts with other-lib 5.1. It broke.")
    assert '"other-lib<5"' in error.remedy
    stack.sources.clear()
    stack.source("ext", "2.0")
    stack.review()


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_large_wheel_is_read_by_ranges_where_the_server_allows_and_only_once(stack, serves_ranges):
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = (stack.folder / self.path[1:]).read_bytes()
            span = self.headers.get("Range", "").removeprefix("bytes=") if serves_ranges else ""
            self.send_response(206 if span else 200)
            if span:
                self.send_header("Content-Range", f"bytes {span}/{len(body)}")
                first, last = map(int, span.split("-"))
                body = body[first : last + 1]
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            sent.append(len(body))
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            files = torch_files("12.8") | {"torch/lib/big": os.urandom(4 << 20)}
            stack.wheel("torch", "2.10.0", files, f"http://127.0.0.1:{server.server_port}")
            assert stack.refusal().cause == "nvcc-torch-cuda-mismatch"
        finally:
            server.shutdown()
    assert (sum(sent) < 1 << 18) == serves_ranges
    assert stack.refusal().cause == "nvcc-torch-cuda-mismatch"
