"""Which libcuda a program loads, on a host whose /proc/driver and libcuda are stand-ins."""

import os
import subprocess
import sys

import pytest

from envkit.in_image.common import compat, layout
from envkit.model.platforms import host_cpu
from tests.helpers import engines, envkit, envkit_json, require
from tests.helpers.jobs import run_under_pbs
from tests.helpers.libcuda import H100, load_module, shared_library
from tests.helpers.rendered import run

ASK = (
    "import ctypes; "
    "print(*(ctypes.CDLL(f'lib{name}.so.1').branch() for name in ('cuda', 'nvidia-ptxjitcompiler')))"
)
# With -S nothing of envkit's runs, so this stands for a program that is not Python.
ANY_PROGRAM, PYTHON = ["python", "-S", "-c", ASK], ["python", "-c", ASK]
HOSTS = pytest.mark.parametrize(
    ("driver", "loaded"), [("565.57.01", "580 580\n"), ("590.44.01", "590 590\n")]
)


def host(top, version, gpu=H100):
    """Returns the folders to bind at /proc/driver and for the driver's libraries."""
    load_module(top, version, [gpu])
    source = f"const char large[200000] = {{1}}; int branch(void) {{ return {version[:3]}; }}"
    for name in ("libcuda.so", "libnvidia-ptxjitcompiler.so"):
        library = shared_library(top / f"lib/{name}.{version}", source, f"-Wl,-soname,{name}.1")
        (top / f"lib/{name}.1").symlink_to(library.name)
    return top / "proc/driver", top / "lib"


def envkit_on(top, version, *arguments, gpu=H100):
    proc, libraries = host(top, version, gpu)
    argv = [require("bwrap"), "--dev-bind", "/", "/", "--bind", proc, "/proc/driver", sys.executable]
    env = os.environ | {"LD_LIBRARY_PATH": str(libraries)}
    return subprocess.run([*argv, "-m", "envkit", *arguments], env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def images(for_565, channel):
    formats = ("--format", "sif", "--platform", host_cpu(), "--out", for_565.parent)
    built = envkit_json("build", for_565, *formats, env=channel)["images"]
    return {image["format"]: image["path"] for image in built}


@HOSTS
def test_run_uses_them_only_on_a_driver_that_needs_them(images, for_565, tmp_path, driver, loaded):
    done = envkit_on(tmp_path, driver, "run", for_565, "--", *ANY_PROGRAM)
    assert (done.stdout, "needs driver" in done.stderr) == (loaded, False), done.stderr


def test_a_consumers_gpu_keeps_its_own_driver_and_is_told_why(images, for_565, tmp_path):
    done = envkit_on(
        tmp_path, "565.57.01", "run", for_565, "--", *PYTHON, gpu=("NVIDIA GeForce RTX 4090", 8, 9)
    )
    assert done.stdout == "565 565\n"
    assert "serve only data-centre GPUs" in done.stderr


def test_the_audit_takes_them_for_no_fault(images):
    assert compat.PREFIX not in envkit("audit", images["sif"]).stdout


def like_nv(top, driver):
    """The options that bring in the stand-in driver as `--nv` would."""
    proc, libraries = host(top, driver)
    files = (f"--bind={path}:/.singularity.d/libs/{path.name}" for path in libraries.glob("*.so.1"))
    return [f"--bind={proc}:/proc/driver", *files]


def bare_apptainer(image, top, driver):
    with engines.apptainer() as env:
        return run(["apptainer", "exec", "--userns", *like_nv(top, driver), image, *ANY_PROGRAM], env)


@HOSTS
def test_a_bare_apptainer_exec_does_the_same(images, tmp_path, driver, loaded):
    assert bare_apptainer(images["sif"], tmp_path, driver) == loaded


@pytest.mark.parametrize(
    ("options", "loaded"), [([], "580 580\n"), ([f"--env={compat.DRIVERS}="], "565 565\n")], ids=["on", "off"]
)
def test_a_job_uses_them_unless_told_not_to(images, tmp_path, options, loaded):
    binds = [*like_nv(tmp_path, "565.57.01"), *options]
    with engines.apptainer() as env:
        done = run_under_pbs(tmp_path, images["sif"], binds, ANY_PROGRAM, env, hosts=["only"])
    assert done.stdout == loaded, done.stderr


@HOSTS
def test_python_loads_them_with_nothing_but_the_images_variables(images, for_565, tmp_path, driver, loaded):
    """As under Docker and Kubernetes, whose runc lets nothing be bound in /proc."""
    proc, _ = host(tmp_path / "inside", driver)
    plain = ["env", f"LD_LIBRARY_PATH={layout.DRIVER_LIBRARIES}", *PYTHON]
    done = envkit_on(tmp_path, driver, "run", for_565, f"--bind={proc}:/proc/driver", "--", *plain)
    assert done.stdout == loaded, done.stderr


@pytest.mark.slow
def test_build_files_make_an_image_that_does_the_same(for_565, channel, tmp_path):
    with engines.apptainer() as env:
        options = ("--engine", "apptainer", "--format", "sif", "--platform", host_cpu(), "--out", tmp_path)
        (image,) = envkit_json("build", for_565, *options, env=env | channel)["images"]
    assert bare_apptainer(image["path"], tmp_path / "old", "565.57.01") == "580 580\n"
    assert bare_apptainer(image["path"], tmp_path / "new", "590.44.01") == "590 590\n"
