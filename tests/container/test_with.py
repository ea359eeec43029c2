"""`--with`, against an index on loopback."""

import pytest

from envkit.container.options import RunOptions
from envkit.in_image.common import layout
from envkit.overlays.binds import with_overlays
from envkit.store.overlays import Overlay
from tests.helpers import envkit
from tests.helpers.index import running_index, sdist, wheel
from tests.helpers.stacks import define, write_files

GREETER = {
    "greeter/__init__.py": "import pinned, helper\ndef main(): print(pinned.version, helper.version)\n",
    "greeter-1.dist-info/entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
    "greeter.pth": "import os; os.environ['FROM_PTH'] = 'yes'\n",
    "shared/added.py": "",
}
FROM_SOURCE = {
    "setup.py": "from setuptools import Extension, setup\n"
    'setup(name="native", version="1", ext_modules=[Extension("native", ["module.c"])])\n',
    "module.c": '#include <Python.h>\nstatic PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};\n'
    "PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }\n",
}


@pytest.fixture(scope="module")
def index():
    with running_index() as index:
        index.add(wheel("pinned", "1", files={"pinned.py": "version = '1'", "shared/__init__.py": ""}))
        yield index


@pytest.fixture(scope="module")
def stack(index, tmp_path_factory):
    keys = {"dependencies": ["pinned"], "index": [{"name": "own", "url": index.url}]}
    stack = define(tmp_path_factory.mktemp("stack"), **keys)
    envkit("lock", stack)
    index.add(wheel("pinned", "2"), wheel("helper", "3"), wheel("demanding", "1", ["pinned>=2"]))
    index.add(wheel("greeter", "1", ["pinned", "helper"], files=GREETER), sdist("native", "1", FROM_SOURCE))
    return stack


def test_a_package_is_added_as_if_installed_and_the_pins_stay(stack, index):
    lock = stack.with_suffix(".lock").read_bytes()
    code = "import os, shared.added, importlib.metadata as m; "
    code += "print(m.version('greeter'), os.environ['FROM_PTH'])"
    command = ("run", stack, "--with", "greeter", "--", "sh", "-c", f'greet && python -I -c "{code}"')
    done = envkit(*command)
    assert done.stdout == "1 3\n1 yes\n"
    assert "Added greeter 1, helper 3" in done.stderr
    asked = len(index.requests)
    again = envkit(*command)
    assert again.stdout == done.stdout and "Added greeter 1, helper 3" in again.stderr
    assert "greeter==1 helper==3" in envkit("job", stack, "--with", "greeter", "--", "true").stdout
    assert len(index.requests) == asked
    envkit("run", stack, "--", "python", "-c", "import greeter", status=1)
    assert stack.with_suffix(".lock").read_bytes() == lock


@pytest.mark.parametrize("requirement", ["pinned==2", "demanding"])
def test_a_pin_is_never_moved(stack, requirement):
    done = envkit("run", stack, "--with", requirement, "--", "echo", "ran", status=2)
    assert "pinned" in done.stderr
    assert not done.stdout


@pytest.mark.parametrize(
    ("text", "said"), [("a b", "cannot read the requirement"), ("gone-1-py3-none-any.whl", "no such file")]
)
def test_a_bad_requirement_is_refused_before_anything_is_built(stack, text, said):
    assert said in envkit("run", stack, "--with", text, "--", "true", status=2).stderr


@pytest.mark.slow
def test_a_source_is_compiled(stack):
    done = envkit(
        "run", stack, "--with", "native", "--", "python", "-c", "import native; print(native.__file__)"
    )
    assert done.stdout.startswith(f"{layout.site_packages('3.12')}/native.cpython-312")


def test_each_engine_lays_a_wheel_file_over_its_own_form_of_the_image(engine, image, tmp_path):
    filename, data = wheel("local", "1")
    (tmp_path / filename).write_bytes(data)
    code = "import local, hello_cuda; print(local.version)"
    assert (
        envkit("run", image, "--with", tmp_path / filename, "--", "python", "-c", code, env=engine).stdout
        == "1\n"
    )


def test_a_file_of_the_image_stays_unless_it_was_compiled_again(tmp_path, caplog):
    write_files(tmp_path / "image", {"site/pkg/lib.so": "old", "site/other.py": ""})
    write_files(tmp_path / "over", {"site/pkg/lib.so": "new", "site/new/a.py": "", "site/new/b.py": ""})

    def bound(replaces):
        options = with_overlays(RunOptions(), [Overlay(tmp_path / "over", {}, replaces)], tmp_path / "image")
        return [bind.inside for bind in options.binds if not bind.writable]

    assert bound(replaces=True) == ["/site/new", "/site/pkg/lib.so"]
    assert not caplog.text
    assert bound(replaces=False) == ["/site/new"]
    assert "/site/pkg/lib.so" in caplog.text
