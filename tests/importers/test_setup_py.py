import pytest

from envkit.support.errors import InputError

SETUP = """\
import setuptools
BASE = ["torch==2.8.0", "six  # for old code"]
needs = BASE + ["rich"]
if cuda():
    needs.append("cupy")
open("ran", "w")
setuptools.setup(
    name="Lab",
    python_requires=">=3.9,<3.12",
    install_requires=needs,
    extras_require={"dev": ["pyflakes"], ":sys_platform == 'linux'": ["triton"], "all": gather()},
)
"""


def test_literals_are_read_without_running_the_file_and_code_is_named_by_line(imported, tmp_path):
    result = imported({"setup.py": SETUP})
    assert result.dependencies == ("rich", "six", "torch==2.8.0", 'triton; sys_platform == "linux"')
    assert (result.python, result.cuda) == ("3.11", None)
    assert result.left_out["changes to install_requires"] == "setup.py:10"
    assert result.left_out["extra all"] == "setup.py:11"
    assert "pyflakes" in imported({"setup.py": SETUP}, extras=["dev"]).dependencies
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "setup(**dict(name='p', install_requires=['six']))"},
        {"setup.py": "setup(install_requires=load('base.txt'))", "requirements/base.txt": "six"},
        {
            "setup.py": "with open('requirements.txt') as f:\n  r = f.readlines()\nsetup(install_requires=r)",
            "requirements.txt": "six",
        },
        {"setup.cfg": "[metadata]\nname = p\n[options]\ninstall_requires =\n    six\n"},
        {
            "pyproject.toml": '[project]\nname = "p"\ndynamic = ["dependencies"]',
            "setup.py": "setup(install_requires=['six'])",
        },
    ],
    ids=["unpacked", "helper", "opened", "cfg", "dynamic"],
)
def test_the_usual_ways_to_state_requirements_are_read(imported, files):
    assert imported(files).dependencies == ("six",)


def test_requirements_that_only_code_knows_make_the_project_a_source(imported):
    result = imported({"setup.py": "setup(name='p', install_requires=compute())"})
    assert (result.dependencies, result.sources["p"].path) == (("p",), "../project")


def test_lists_that_double_without_end_are_not_expanded(imported):
    doubling = "".join(f"a{n + 1} = a{n} + a{n}\n" for n in range(60))
    assert imported({"setup.py": f"a0 = ['six']\n{doubling}setup(name='p', install_requires=a60)"}).sources


def test_a_setup_py_that_is_not_python_is_refused_by_line(imported):
    with pytest.raises(InputError, match="line 2 is not valid Python"):
        imported({"setup.py": "import os\nsetup(]"})
