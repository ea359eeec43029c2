"""What jobs do at run time, done in a real image."""

import os
import stat

from tests.helpers.libcuda import install_libcuda

# Triton's own steps: find libcuda, then compile and import a module that links to it.
LAUNCHER = r"""
import os, shutil, subprocess, sys, sysconfig, tempfile
listed = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True).splitlines()
folders = [os.path.dirname(line.split()[-1]) for line in listed if "libcuda.so.1" in line]
folders += [it for it in os.environ["LD_LIBRARY_PATH"].split(":") if os.path.exists(f"{it}/libcuda.so.1")]
source = '''#include <Python.h>
int cuInit(unsigned);
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
PyMODINIT_FUNC PyInit_launcher(void) { return cuInit(0) ? NULL : PyModule_Create(&module); }'''
with tempfile.TemporaryDirectory() as out:
    flags = ["-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", f"-L{folders[0]}"]
    flags += ["-o", f"{out}/launcher.so"]
    compiler = os.environ.get("CC") or shutil.which("gcc")
    subprocess.run([compiler, *flags, "-xc", "-", "-lcuda"], input=source, text=True, check=True)
    sys.path.append(out)
    result = __import__("launcher").__name__
"""


def test_a_launcher_compiles_against_python_and_the_driver_whatever_cc_the_host_sets(python, tmp_path):
    assert python(LAUNCHER, LD_LIBRARY_PATH=install_libcuda(tmp_path), CC="/apps/bin/icx") == "launcher"


def test_the_hosts_python_packages_stay_out(python, tmp_path):
    for folder in ("path", ".local/lib/python3.12/site-packages"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "careless.py").write_text("raise SystemExit('from the host')")
    code = "import careless, os; result = careless.__file__, os.listdir(os.environ['HOME'])"
    file, home = python(code, HOME=tmp_path, PYTHONPATH=tmp_path / "path")
    assert file.startswith("/opt/venv/")
    assert ".local" in home


def test_kernel_caches_are_writable_when_the_place_asked_for_is_not(python):
    code = "import os; result = os.environ['CARELESS_CACHE']; open(f'{result}/kernel', 'w').close()"
    assert python(code, ENVKIT_JIT_DIR="/opt/venv/jit").startswith("/tmp/")


def test_a_library_of_an_nvidia_wheel_loads_by_its_name_alone(python):
    code = "import ctypes; ctypes.CDLL('libcudart.so.13'); result = open('/proc/self/maps').read()"
    assert "/site-packages/nvidia/cu13/lib/libcudart.so.13" in python(code)


def test_any_user_can_reach_the_interpreter(python, image):
    real = python("import os, sys; result = os.path.realpath(sys.executable)")
    assert not real.startswith(("/root", "/home"))
    path = image / real.lstrip("/")
    for part in (path, *(folder for folder in path.parents if image in folder.parents)):
        assert os.stat(part).st_mode & stat.S_IXOTH, part
