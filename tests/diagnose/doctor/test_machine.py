import json
import os
import subprocess
import sys

import pytest

from envkit.in_image.common.layout import IMAGE_INFO
from envkit.model.image_info import ImageInfo
from envkit.model.platforms import host_cpu
from tests.helpers import envkit, envkit_json, require
from tests.helpers.libcuda import install_libcuda, shared_library


def doctor_under(*options, **variables):
    """The findings of the real command, on this machine as bubblewrap's `options` change it."""
    command = [
        require("bwrap"),
        "--unshare-user",
        "--dev-bind",
        "/",
        "/",
        *options,
        sys.executable,
        "-m",
        "envkit",
    ]
    environment = os.environ | {"PATH": ""} | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([*command, "doctor", "--json"], env=environment, capture_output=True, text=True)
    findings = {found["cause"]: found for found in json.loads(done.stdout)["findings"]}
    assert done.returncode == any(found["severity"] == "error" for found in findings.values())
    return findings


def test_user_namespaces_that_are_switched_off():
    assert "fakeroot-or-userns-unavailable" not in doctor_under()
    assert doctor_under("--disable-userns")["fakeroot-or-userns-unavailable"]["severity"] == "error"


def test_a_small_temporary_folder_for_apptainer_or_the_cache(tmp_path):
    findings = doctor_under(
        "--size", "50000000", "--tmpfs", tmp_path, APPTAINER_TMPDIR=tmp_path, ENVKIT_CACHE_DIR=tmp_path / "c"
    )
    assert f"{tmp_path}, has 50 MB free" in findings["apptainer-tmp-out-of-space"]["message"]
    assert f"{tmp_path}/c, has 50 MB free" in findings["cache-out-of-space"]["message"]


@pytest.mark.parametrize(
    ("variable", "severity"), [("TRITON_CACHE_DIR", "error"), ("ENVKIT_JIT_DIR", "warning")]
)
def test_a_read_only_place_for_kernel_caches(tmp_path, variable, severity):
    found = doctor_under("--ro-bind", tmp_path, tmp_path, **{variable: tmp_path / "jit"})[
        "jit-cache-unwritable"
    ]
    assert found["severity"] == severity
    assert "Read-only file system" in found["message"]


def test_kernel_caches_on_a_network_file_system(node):
    node.driver()
    (node.top / "proc/self").mkdir()
    (node.top / "proc/self/mounts").write_text(
        f"/dev/sda / ext4 rw 0 0\nmds:/home {node.top}/all\\040homes lustre rw 0 0\n"
        f"tmpfs {node.top}/all\\040homes/local tmpfs rw 0 0\n"
    )
    (node.top / "link").symlink_to("all homes")
    shared = [("jit-cache-on-shared-filesystem", "warning")]
    for folder, expected in {"link/me": shared, "all homes/local/me": [], "all homes2": []}.items():
        node.patch.setenv("ENVKIT_JIT_DIR", str(node.top / folder))
        assert node.findings() == expected


def needing_glibc(path, version):
    script = path.with_name("versions")
    script.write_text(f"GLIBC_{version} {{ global: g; }};")
    libc = shared_library(
        path.with_name("c.so"), "void g(void) {}", f"-Wl,-soname,libc.so.6,--version-script={script}"
    )
    shared_library(path, "void g(void); void f(void) { g(); }", libc)


def test_host_libraries_that_need_a_newer_glibc_than_the_image(node):
    folder = node.driver()
    needing_glibc(folder / "libGLdispatch.so.0", "2.38")
    assert node.findings(node.stack()) == []
    node.program("apptainer")
    assert node.findings(node.stack()) == [("host-libs-need-newer-glibc", "warning")]
    needing_glibc(folder / "libnvidia-ml.so.1", "2.38")
    assert node.findings(node.stack())[0] == ("host-libs-need-newer-glibc", "error")
    assert node.findings(node.stack(more='debian = "trixie"')) == []


def test_nix_cannot_see_a_driver_outside_its_own_folder(node):
    folder = node.driver(folder="usr/lib")
    node.patch.delenv("LD_LIBRARY_PATH")
    assert node.findings() == []
    node.program("nix")
    assert node.findings() == [("nix-driver-not-visible", "warning")]
    (node.top / "run/opengl-driver").mkdir(parents=True)
    (node.top / "run/opengl-driver/lib").symlink_to(folder)
    assert node.findings() == []


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "CUDA_HOME", "APPTAINERENV_CUDNN_HOME"])
def test_a_second_cuda_runtime_that_a_variable_leads_to(node, variable):
    node.driver(folder="usr/lib")
    node.patch.setenv(variable, str(node.top / "toolkit"))
    assert node.findings() == []
    shared_library(node.top / "toolkit/lib64/libcudart.so.12", "void cudaFree(void) {}")
    assert node.findings() == [("multiple-cuda-runtimes-visible", "warning")]


def test_variables_that_would_leak(node):
    node.driver()
    node.patch.setenv("PYTHONPATH", "/apps/python")
    node.patch.setenv("CC", "nvc")
    assert node.findings() == [
        ("jit-needs-c-compiler", "warning"),
        ("host-python-leaks-into-container", "warning"),
    ]


def test_the_command_judges_a_definition_without_locking_it(node):
    stack = node.stack()
    variables = {"ENVKIT_CACHE_DIR": node.top / "cache", "PATH": ""}
    variables["LD_LIBRARY_PATH"] = install_libcuda(node.top / "new")
    report = envkit_json("doctor", stack, env=variables)
    assert (report["host"]["cpu"], report["host"]["page_size"]) == (host_cpu(), os.sysconf("SC_PAGE_SIZE"))
    assert report["variants"]["nvidia"]["sm_arch"] == ["90_real", "90_virtual"]
    variables["LD_LIBRARY_PATH"] = install_libcuda(node.top / "old", "550.54.15", 12040)
    shown = envkit("doctor", stack, env=variables, status=1).stdout
    assert "1 x NVIDIA H100 80GB HBM3, sm_90, 80 GiB" in shown
    assert "error [driver-too-old]: CUDA 13.0 needs driver 580 or later" in shown
    assert not (node.top / "stack.lock").exists()
    assert not (node.top / "cache").exists()


def test_an_image_is_judged_by_what_it_says_of_itself(node):
    node.driver()
    info = ImageInfo(
        id="0" * 12,
        lock_digest="0",
        platform=host_cpu(),
        python="3.12.0",
        cuda="13.0",
        gpus=("sm_100",),
        compiled=("ext",),
    )
    path = node.top / f"image{IMAGE_INFO}"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(info.plain()))
    assert node.findings(str(node.top / "image")) == [("no-kernel-image", "error")]


def test_an_unknown_stack_is_bad_input():
    assert "no shipped stack" in envkit_json("doctor", "nonesuch", status=2)["error"]["message"]
