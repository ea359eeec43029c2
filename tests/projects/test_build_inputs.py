"""Which edits compile a checkout again, and which files are a project's."""

import pytest

from envkit.overlays.checkouts import compile_inputs
from envkit.support.project_files import commit_of, project_files
from tests.helpers.git import commit
from tests.helpers.stacks import write_files

SETUP = """
from torch.utils.cpp_extension import CUDAExtension
from tools import flags
run(["python", "scripts/generate.py"]); open("lab/__init__.py"); open("README.md")
"""
READ = {
    "setup.py": SETUP,
    "pyproject.toml": '[tool.ruff]\nexclude = ["train.py"]\n',
    "tools/__init__.py": "",
    "tools/flags.py": "from . import archs",
    "tools/archs.py": "",
    "scripts/generate.py": "import shapes",
    "scripts/shapes.py": "",
    "lab/__init__.py": "from lab import model",
    "README.md": "",
    "csrc/kernel.cu": '#include "table.def"',
    "csrc/table.def": "",
    "csrc/instances.py": "",
    "sizes.yaml": "",
}
UNREAD = ("lab/model.py", "lab/utils.py", "train.py", "tools/plot.py", "docs/guide.md", "run.log")


def test_all_that_a_build_may_read_counts_and_other_python_does_not(tmp_path):
    write_files(tmp_path, READ | dict.fromkeys(UNREAD, ""))
    before = compile_inputs(tmp_path)
    assert before.keys() == READ.keys()
    write_files(tmp_path, {"pyproject.toml": "[tool.ruff]\n[tool.envkit]\n"})
    assert compile_inputs(tmp_path) == before


def test_python_counts_when_the_build_compiles_it(tmp_path):
    write_files(tmp_path, {"setup.py": "cythonize('lab/*.py')", "lab/model.py": ""})
    assert "lab/model.py" in compile_inputs(tmp_path)


@pytest.mark.parametrize(
    ("name", "is_part"),
    [
        ("src/data.json", True),
        ("new/module.py", True),
        ("README.md", True),
        ("a [1].pt", False),
        ("runs/1/m.pt", False),
    ],
)
def test_an_untracked_file_is_part_of_the_project_unless_it_is_output(tmp_path, name, is_part):
    head = commit(tmp_path, {"pyproject.toml": 'project.readme = "README.md"', "src/lab.py": ""})
    write_files(tmp_path, {name: ""})
    assert (tmp_path / name in project_files(tmp_path)) == is_part
    assert commit_of(tmp_path) == head + "-dirty" * is_part
