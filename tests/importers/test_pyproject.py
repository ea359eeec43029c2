import pytest

from envkit.support.errors import InputError

PYPROJECT = """
[project]
name = "Trainer"
requires-python = ">=3.10,<3.12"
dependencies = ["torch==2.8.0", "kernels", "member"]

[project.optional-dependencies]
cu126 = []
cu129 = []
Fast_IO = ["zarr"]
all = ["trainer[fast-io]; sys_platform == 'linux'", "rich"]

[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "test" }, "ruff"]

[tool.uv]
environments = ["sys_platform == 'linux' and platform_machine == 'aarch64'"]
constraint-dependencies = ["numpy<2"]
override-dependencies = ["pillow>=11"]
no-build-isolation-package = ["kernels"]
exclude-newer = "2026-04-01"
index-strategy = "unsafe-best-match"
extra-build-variables = { kernels = { TOKEN = "s3cret" } }
workspace = { members = ["libs/*"] }

[tool.uv.sources]
torch = [{ index = "a", extra = "cu126" }, { index = "b", extra = "cu129" }]
kernels = [
    { path = "mac", marker = "sys_platform == 'darwin'" },
    { git = "https://git.example/k", tag = "v1", marker = "sys_platform == 'linux'" },
]
member = { workspace = true }
zarr = { git = "https://git.example/zarr" }

[[tool.uv.index]]
name = "a"
url = "https://download.pytorch.org/whl/cu126"
explicit = true

[[tool.uv.index]]
name = "b"
url = "https://download.pytorch.org/whl/cu129"
explicit = true
"""
FILES = {"pyproject.toml": PYPROJECT, "libs/m/pyproject.toml": '[project]\nname = "member"'}


def test_uvs_settings_are_carried_or_listed(imported):
    result = imported(FILES, platforms=())
    assert (result.python, result.platforms, result.cuda) == ("3.11", ("aarch64",), None)
    assert result.dependencies == ("kernels", "member", "torch==2.8.0")
    assert (result.override_dependencies, result.constraint_dependencies) == (("pillow>=11",), ("numpy<2",))
    assert result.exclude_newer == "2026-04-02T00:00:00Z"
    assert {name: source.plain() for name, source in result.sources.items()} == {
        "kernels": {"git": "https://git.example/k", "tag": "v1"},
        "member": {"path": "../project/libs/m"},
    }
    for item in (
        "index-strategy",
        "extra-build-variables for kernels",
        "isolation for kernels",
        "groups dev, test",
    ):
        assert item in result.notes
    assert "s3cret" not in result.text


def test_an_extra_chooses_torchs_index_and_so_the_toolkit(imported):
    result = imported(FILES, extras=["cu129"])
    assert (result.cuda, result.sources["torch"].index, len(result.index)) == ("12.9", "b", 1)


def test_extras_and_groups_bring_what_they_refer_to(imported):
    added = set(imported(FILES, extras=["ALL"], groups=["dev"]).dependencies) - set(
        imported(FILES).dependencies
    )
    assert added == {'zarr; sys_platform == "linux"', "rich", "ruff", "pytest"}


def test_an_unknown_extra_is_refused_with_the_known_ones(imported):
    with pytest.raises(InputError, match="no extra 'gpu'") as caught:
        imported(FILES, extras=["gpu"])
    assert "fast-io" in caught.value.remedy


def test_the_project_itself_is_built_in_only_on_request(imported):
    assert "trainer" not in imported(FILES).sources
    assert imported(FILES, with_project=True).sources["trainer"].path == "../project"


DYNAMIC = '[project]\nname = "p"\ndynamic = ["dependencies", "optional-dependencies"]\n'


def test_dynamic_dependencies_come_from_the_named_file(imported):
    named = '[tool.setuptools.dynamic]\ndependencies = { file = ["deps.txt"] }'
    assert imported({"pyproject.toml": DYNAMIC + named, "deps.txt": "six==1.17.0"}).dependencies == (
        "six==1.17.0",
    )


def test_dynamic_dependencies_come_from_a_source_archives_metadata(imported):
    info = """\
    Name: p
    Requires-Dist: six
    Provides-Extra: a
    Requires-Dist: rich; python_version > "3.8" and extra == "a"
    Requires-Dist: zarr; extra == "b"
    """
    result = imported({"pyproject.toml": DYNAMIC, "PKG-INFO": info}, extras=["a"])
    assert result.dependencies == ('rich; python_version > "3.8"', "six")


def test_a_project_whose_build_decides_its_dependencies_becomes_a_source(imported):
    result = imported({"pyproject.toml": "[build-system]", "setup.py": "setup(\n  name='ext',\n)"})
    assert (result.dependencies, result.sources["ext"].path) == (("ext",), "../project")


def test_a_python_version_file_wins_over_the_range(imported):
    assert imported({**FILES, ".python-version": "3.11.9\n"}).python == "3.11.9"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[project]\ndependencies = "torch"', "project.dependencies"),
        ('[project]\ndependencies = ["torch=2"]', "torch=2"),
        ('[project]\nrequires-python = "3.11"', "no version range"),
        ('[tool.poetry.dependencies]\ntorch = "^^2"', "tool.poetry"),
        ("[tool.ruff]", "names no dependencies"),
        ("[project", "not valid TOML"),
    ],
)
def test_a_bad_pyproject_is_refused(imported, text, message):
    with pytest.raises(InputError, match=message):
        imported({"pyproject.toml": text})


def test_an_extra_that_two_references_reach_holds_wherever_either_does(imported):
    text = """
    [project]
    name = "p"
    [project.optional-dependencies]
    common = ["six"]
    arm = ["p[common]; platform_machine == 'aarch64'"]
    mac = ["p[common]"]
    all = ["p[mac]; sys_platform == 'darwin'", "p[arm]", "p[all,gpu]"]
    gpu = ["p[common]"]
    """
    result = imported({"pyproject.toml": text}, extras=["all"])
    assert "six" in result.dependencies
    assert result.left_out == {"p itself": ""}


def test_what_is_left_out_has_its_line(imported):
    lines = PYPROJECT.split("\n")
    left_out = imported(FILES).left_out
    for item, start in {
        "tool.uv.index-strategy": "index-strategy",
        "tool.uv.extra-build-variables for kernels": "extra-build",
    }.items():
        assert lines[int(left_out[item].removeprefix("pyproject.toml:")) - 1].startswith(start)


def test_a_group_that_includes_a_missing_one_is_refused(imported):
    with pytest.raises(InputError, match="'gone', which is no group"):
        imported({"pyproject.toml": '[dependency-groups]\na = [{ include-group = "gone" }]'}, groups=["a"])


def test_another_tools_sources_are_named(imported):
    text = '[project]\ndependencies = ["six"]\n[[tool.pdm.source]]\nurl = "https://example.org/simple"'
    assert imported({"pyproject.toml": text}).left_out == {"tool.pdm.source": "pyproject.toml:3"}
