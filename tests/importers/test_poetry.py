import pytest

from envkit.support.errors import InputError

POETRY = """\
[tool.poetry]
name = "tuner"

[tool.poetry.dependencies]
python = "~3.11"
torch = { version = "2.8.0", source = "gpu" }
numpy = "^1.26"
rich = { version = "~13.7", extras = ["jupyter"], platform = "linux" }
kernels = { git = "git@git.example:team/kernels.git", tag = "v1" }
plots = { version = "*", optional = true }

[tool.poetry.extras]
show = ["plots"]

[tool.poetry.group.test.dependencies]
pytest = "^7 || ^9"

[[tool.poetry.source]]
name = "gpu"
url = "https://download.pytorch.org/whl/cu129"
priority = "supplemental"
"""
LOCK = f"""\
[[package]]
name = "rich"
version = "13.7.1"
dependencies = {{ Pygments = ">=2" }}

[[package]]
name = "pygments"
version = "2.19.0"

[[package]]
name = "pytest"
version = "9.0.0"

[[package]]
name = "kernels"
version = "1.0"
source = {{ type = "git", url = "https://git.example/k", resolved_reference = "{"a" * 40}" }}

[metadata]
python-versions = "~3.11"
content-hash = "0"
"""


def test_poetrys_ranges_sources_and_python_are_carried(imported):
    result = imported({"pyproject.toml": POETRY})
    assert (result.python, result.cuda) == ("3.11", "12.9")
    assert result.dependencies == (
        "kernels",
        "numpy<2.0,>=1.26",
        'rich[jupyter]<13.8,>=13.7; sys_platform == "linux"',
        "torch==2.8.0",
    )
    assert {name: source.plain() for name, source in result.sources.items()} == {
        "kernels": {"git": "ssh://git@git.example/team/kernels.git", "tag": "v1"},
        "torch": {"index": "gpu"},
    }
    assert result.left_out["groups test"] == "pyproject.toml:15"


def test_poetrys_extras_and_groups_are_included_on_request(imported):
    result = imported({"pyproject.toml": POETRY}, extras=["show"], groups=["test"])
    assert {"plots", "pytest<10,>=9"} < set(result.dependencies)
    assert "pip has no form for ||" in result.notes


def test_beside_a_project_table_poetry_only_refines_its_requirements(imported):
    result = imported({"pyproject.toml": '[project]\ndependencies = ["torch (>=2)"]\n' + POETRY})
    assert (result.dependencies, result.constraint_dependencies) == (("torch>=2",), ("torch==2.8.0",))
    assert (result.sources["torch"].index, result.cuda) == ("gpu", "12.9")


def test_a_poetry_lock_pins_what_the_project_reaches(imported):
    result = imported({"poetry.lock": LOCK, "pyproject.toml": POETRY})
    assert result.constraint_dependencies == ("pygments==2.19.0", "rich==13.7.1")
    assert result.sources["kernels"].rev == "a" * 40


def test_a_poetry_lock_needs_its_project(imported):
    with pytest.raises(InputError, match=r"pyproject\.toml is missing"):
        imported({"poetry.lock": LOCK})


def test_sources_keep_the_order_in_which_poetry_searches_them(imported):
    text = """
    [tool.poetry]
    dependencies.six = "*"
    source = [
        { name = "spare", url = "https://spare.example/simple", priority = "supplemental" },
        { name = "ours", url = "https://ours.example/simple" },
        { name = "PyPI" },
        { name = "late", url = "https://late.example/simple" },
    ]
    """
    result = imported({"pyproject.toml": text})
    assert [index.name for index in result.index] == ["ours", "late", "spare"]
    assert [name in result.notes for name in ("ours", "late", "spare")] == [False, True, True]
