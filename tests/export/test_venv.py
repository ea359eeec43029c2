import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from envkit import Stack
from envkit.export.venv import _relocated
from envkit.images.origins import LockAlone
from envkit.model.lock import Package, Use
from envkit.model.locked import Locked
from envkit.model.platforms import host_cpu
from envkit.model.recipe import Recipe
from envkit.support.errors import BuildError
from envkit.support.files import sha256_file
from tests.export.conftest import locked_wheel, make_wheel
from tests.helpers import envkit, require
from tests.helpers.stacks import write_files


def python(folder, expression, **env):
    code = f"import ctypes, json, os, platform, ssl, sys, hello_cuda; print(json.dumps({expression}))"
    return json.loads(subprocess.check_output([folder / "bin/python", "-c", code], env=env))


def test_it_runs_the_locked_python_the_extension_and_scripts(environment, stack):
    folder, _ = environment
    found = python(folder, "[platform.python_version(), sys.base_prefix, hello_cuda.targets()]")
    assert found == [stack.lock.stack.python, str(folder / "python"), ["sm_90"]]
    activated = ["bash", "-c", '. "$1/bin/activate" && plain', "-", folder]
    assert subprocess.check_output(activated, text=True) == "ran\n"


def test_recipes_files_and_variables_apply_without_activation(environment, stack, tmp_path):
    folder, done = environment
    env = python(folder, "dict(os.environ)", TMPDIR=str(tmp_path))
    assert env["FAKE_INCLUDE"] == str(folder / "cuda/include") and (folder / "cuda/include/fake.h").is_file()
    assert env["GREETING"] == stack.lock.stack.env["GREETING"]
    assert env["PLAIN_CACHE"].startswith(str(tmp_path))
    assert python(folder, "os.environ['GREETING']", GREETING="mine", TMPDIR=str(tmp_path)) == "mine"
    assert list(folder.glob("lib/*/site-packages/plain_data/Makefile"))
    assert "LD_PRELOAD" in done.stderr and "make" in done.stdout


def test_nvidias_libraries_load_by_name(environment):
    assert python(environment[0], "bool(ctypes.CDLL('libenvkitfake.so.1'))")


def test_only_a_virtual_environment_is_replaced_and_only_with_force(stack, environment, tmp_path):
    assert "--force" in envkit("env", stack.path, environment[0], status=2).stderr
    (tmp_path / "thesis.tex").touch()
    assert "no virtual environment" in envkit("env", stack.path, tmp_path, "--force", status=2).stderr
    assert (tmp_path / "thesis.tex").exists()


def test_a_failure_leaves_the_old_environment(hello, warm_cache, tmp_path):
    (wheel := tmp_path / "bad-1.0-py3-none-any.whl").write_text("no zip")
    facts = {"name": "bad", "version": "1.0", "uses": (Use.image(host_cpu()),), "size": 6}
    bad = Package(**facts, origin="local", path=wheel.name, sha256=sha256_file(wheel))
    lock = hello.model_copy(update={"packages": (*hello.packages, bad)})
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").write_text("old")
    with pytest.raises(BuildError, match="Installing the wheels failed"):
        Stack(LockAlone(Locked("x", lock, tmp_path / "x.lock")), warm_cache).venv(
            tmp_path / "env", force=True
        )
    assert sorted(path.name for path in tmp_path.rglob("*")) == [wheel.name, "env", "pyvenv.cfg"]


def test_the_old_environment_stands_until_the_new_one_is_complete(stack, tmp_path):
    write_files(folder := tmp_path / "my env", {"pyvenv.cfg": "old", "thesis/main.tex": "mine"})
    command = [sys.executable, "-m", "envkit", "env", stack.path, folder, "--force"]
    with subprocess.Popen(command, env=os.environ | {k: str(v) for k, v in stack.env.items()}) as child:
        while child.poll() is None and not list(tmp_path.glob(".envkit.*/*/python")):
            time.sleep(0.02)
        child.kill()
    assert (folder / "pyvenv.cfg").read_text() == "old"
    envkit("env", stack.path, folder, "--force", env=stack.env)
    assert list(tmp_path.iterdir()) == [folder] and (folder / "thesis/main.tex").read_text() == "mine"
    assert subprocess.check_output([folder / "bin/plain"], text=True) == "ran\n"
    assert subprocess.run(["grep", "-rIlF", ".envkit.", folder]).returncode == 1


def test_of_two_wheels_with_one_file_the_locks_choice_is_kept(hello, warm_cache, tmp_path):
    # Each wheel wins one file, so no order of installing gives this result.
    first = make_wheel(tmp_path, "first", "1.0", {"a.py": "first", "b.py": "first"})
    second = make_wheel(
        tmp_path, "second", "1.0", {"a.py": "second", "second-1.0.data/purelib/b.py": "second"}
    )
    added = [
        locked_wheel(path, "local").model_copy(update={"omit": (lost,)})
        for path, lost in ((first, "b.py"), (second, "a.py"))
    ]
    lock = hello.model_copy(update={"packages": (*hello.packages, *added)})
    stack = Stack(LockAlone(Locked("x", lock, tmp_path / "x.lock")), warm_cache)
    [site] = stack.venv(tmp_path / "env").folder.glob("lib/*/site-packages")
    assert [(site / name).read_text() for name in ("a.py", "b.py")] == ["first", "second"]

    stack.export("requirements", tmp_path / "out/requirements.txt")
    wheels = [zipfile.ZipFile(next(tmp_path.glob(f"out/wheels/{name}-*"))) for name in ("first", "second")]
    assert [[it[-4:] for it in wheel.namelist() if it.endswith(".py")] for wheel in wheels] == [
        ["a.py"],
        ["b.py"],
    ]


@pytest.mark.slow
def test_a_recipe_that_compiles_at_run_time_gets_the_locked_nvcc(hello, warm_cache, tmp_path):
    require("g++")
    recipe = Recipe.parse(hello.recipes["hello-cuda"].plain() | {"runtime": {"nvcc": True}}, "test")
    lock = hello.model_copy(update={"recipes": {"hello-cuda": recipe}})
    made = Stack(LockAlone(Locked("x", lock, tmp_path / "x.lock")), warm_cache).venv(tmp_path / "env")
    assert python(made.folder, "os.environ['CUDA_HOME']") == str(made.folder / "cuda")
    (tmp_path / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    subprocess.run([made.folder / "bin/nvcc", "-cubin", "-arch=sm_90a", "k.cu"], cwd=tmp_path, check=True)
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("text", "moved"),
    [
        ("/opt/venv", "/my/env"),
        ("#!/opt/venv/bin/python\n", "#!/my/env/bin/python\n"),
        (
            "-I/usr/local/cuda/include -Wl,-rpath,/opt/python/lib",
            "-I/my/env/cuda/include -Wl,-rpath,/my/env/python/lib",
        ),
        ("/opt/venvs/a:/opt/venv:/opt/venv.old", "/opt/venvs/a:/my/env:/opt/venv.old"),
        ("/data/opt/venv $HOME/opt/venv ${A}/opt/python /usr/local/cuda-12.8", None),
    ],
)
def test_only_the_images_own_paths_move_into_the_environment(text, moved):
    assert _relocated(text, Path("/my/env")) == (moved or text)
