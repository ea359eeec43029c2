"""`--editable` on a `path` source with compiled code, and `shell --build`."""

import json
import random
import shutil

import pytest

from envkit.model.lock_file import read_lock
from tests.helpers import envkit
from tests.helpers.stacks import define, write_files

PROJECT = {
    "pyproject.toml": '[project]\nname = "answers"\nversion = "1"\n',
    "setup.py": "from setuptools import Extension, setup\n"
    'setup(packages=["answers"], ext_modules=[Extension("answers.native", ["module.c", "number.c"])])\n',
    "answers/__init__.py": "from answers.native import number\nword = 'locked'\n",
    "number.c": "long number(void) { return 1; }\n",
    "module.c": """#include <Python.h>
long number(void);
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "number", number());
    return module;
}
""",
}
ASK = ("--", "python", "-c", "import answers; print(answers.word, answers.number)")


@pytest.fixture(scope="module")
def locked_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    write_files(folder / "project", PROJECT)
    keys = {"dependencies": ["answers"], "sources": {"answers": {"path": "project"}}}
    stack = define(folder, **keys, command=ASK[1:])
    assert envkit("run", stack).stdout == "locked 1\n"
    return folder


@pytest.fixture
def stack(locked_folder, tmp_path):
    shutil.copytree(locked_folder, tmp_path, dirs_exist_ok=True)
    return tmp_path / "stack.toml"


def new_number(project):
    """One that no earlier run of the tests has left in the cache."""
    number = random.SystemRandom().randrange(2, 1 << 40)
    (project / "number.c").write_text(f"long number(void) {{ return {number}; }}\n")
    return number


def compiled_files(stack):
    done = envkit("shell", stack.with_suffix(".lock"), "--build", "answers", "--", "ccache", "--print-stats")
    return int(dict(line.split() for line in done.stdout.splitlines())["cache_miss"])


def test_edited_python_is_used_at_once_and_only_edited_c_is_compiled_again(stack):
    project, lock = stack.parent / "project", stack.with_suffix(".lock").read_bytes()
    (project / "answers/__init__.py").write_text("from answers.native import number\nword = 'edited'\n")
    assert "--editable DIR" in envkit("run", stack, *ASK, status=2).stderr
    done = envkit("run", stack, "--editable", project, *ASK)
    assert (done.stdout, done.stderr) == ("edited 1\n", "")

    before, number = compiled_files(stack), new_number(project)
    done = envkit("run", stack, "--editable", project, *ASK)
    assert done.stdout == f"edited {number}\n"
    assert "differs from the image in number.c" in done.stderr
    assert compiled_files(stack) == before + 1
    done = envkit("run", stack, "--editable", project, *ASK)
    assert (done.stdout, done.stderr) == (f"edited {number}\n", "")
    assert stack.with_suffix(".lock").read_bytes() == lock
    assert not list(project.rglob("*.so"))


def test_a_compile_error_stops_the_run_and_the_definition_must_still_match(stack):
    project = stack.parent / "project"
    (project / "number.c").write_text("long number(void) { return missing; }\n")
    done = envkit("run", stack, "--editable", project, *ASK, status=1)
    assert not done.stdout
    assert "number.c:1" in done.stderr
    done = envkit("shell", stack, "--build", "answers", "--editable", project, "--", "cat", "number.c")
    assert "missing" in done.stdout
    assert "last failed compile" in done.stderr
    stack.write_text(stack.read_text() + 'env = { A = "1" }\n')
    assert "stale" in envkit("run", stack, "--editable", project, *ASK, status=2).stderr


@pytest.mark.slow
def test_a_copy_of_the_source_is_compiled_for_an_image_file(stack, tmp_path):
    built = json.loads(envkit("build", stack, "--format", "squashfs", "--out", tmp_path, "--json").stdout)
    (stack.parent / "project").rename(clone := tmp_path / "clone")
    number = new_number(clone)
    assert envkit("run", built["images"][0]["path"], "--editable", clone, *ASK).stdout == f"locked {number}\n"


@pytest.mark.slow
def test_a_source_that_was_edited_before_its_first_build_here_still_runs(stack, warm_cache):
    project = stack.parent / "project"
    new_number(project)
    envkit("lock", stack)
    (source,) = read_lock(stack.with_suffix(".lock")).sources
    (warm_cache.root / "blobs" / source.archive.sha256).unlink()  # As for a colleague who got the lock.
    number = new_number(project)
    assert envkit("run", stack, "--editable", project, *ASK).stdout == f"locked {number}\n"
    (project / "answers/__init__.py").write_text("from answers.native import number\nword = 'edited'\n")
    done = envkit("run", stack, "--editable", project, *ASK)
    assert (done.stdout, done.stderr) == (f"edited {number}\n", "")


@pytest.mark.parametrize("runner", ["bubblewrap", "builtin"])
def test_the_build_shell_reads_input_and_has_the_compiles_variables(stack, runner):
    script = "echo $PWD $CC $(cat /proc/sys/kernel/hostname) *.c; exit 6"
    done = envkit("shell", stack, "--build", "answers", "--runner", runner, input=script, status=6)
    assert done.stdout == "/build/source gcc envkit module.c number.c\n"


def test_the_build_shell_takes_nothing_of_the_host(stack):
    assert "only --runner" in envkit("shell", stack, "--build", "answers", "--env", "A=1", status=2).stderr
