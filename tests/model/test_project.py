"""A pyproject.toml as a definition."""

import pytest

from envkit import InputError, Stack
from envkit.model.lock_inputs import changed_inputs
from envkit.model.stack import load_stack
from envkit.model.uv_lock import uv_pins
from tests.helpers.projects import pyproject, replace_in, write_project
from tests.helpers.stacks import define, write_files

LISTS = """
optional-dependencies = { serve = ["vllm", "lab[fast]; platform_machine == 'x86_64'"], fast = ["kernels"] }
[dependency-groups]
lint = ["ruff"]
Dev = ["pytest", { include-group = "lint" }]
"""


def definition(path, environment=None):
    return load_stack(str(path), environment).definition


def test_the_chosen_extras_and_groups_are_installed_and_an_environment_chooses_anew(tmp_path):
    table = 'groups = ["dev"]\n[tool.envkit.environments.serve]\nextras = ["serve"]\ngroups = []\n'
    path = write_project(tmp_path, ["torch"], LISTS, table)
    assert definition(path).dependencies == ("lab", "pytest", "ruff", "torch")
    kernels = 'kernels; platform_machine == "x86_64"'
    assert definition(path, "Serve").dependencies == (kernels, "lab", "torch", "vllm")


def test_the_tables_requirement_holds_beside_the_projects_and_an_environments_replaces_it(tmp_path):
    table = 'dependencies = ["torch<3"]\n[tool.envkit.environments.old]\ndependencies = ["torch==2.9"]\n'
    path = write_project(tmp_path, ["torch>=2.11"], table=table)
    assert definition(path).dependencies == ("lab", "torch<3", "torch>=2.11")
    assert definition(path, "old").dependencies == ("lab", "torch==2.9")


def test_as_in_uv_a_project_with_no_build_system_is_not_installed(tmp_path):
    stack = load_stack(str(write_project(tmp_path, ["six"], build="")))
    assert (stack.definition.dependencies, stack.projects) == (("six",), ())


def test_requirements_are_read_from_the_file_that_setuptools_is_given(tmp_path):
    path = write_project(tmp_path, more='[tool.setuptools.dynamic]\ndependencies = { file = "needs.txt" }')
    replace_in(path, "dependencies = []", 'dynamic = ["dependencies"]')
    write_files(tmp_path, {"needs.txt": "six  # why\n\nidna>3\n"})
    assert definition(path).dependencies == ("idna>3", "lab", "six")


def test_a_source_follows_the_extra_that_it_is_for(tmp_path):
    more = """optional-dependencies = { old = ["torch"], new = ["torch"] }
[tool.uv]
index = [{ name = "a", url = "https://a.test", explicit = true }, { name = "b", url = "https://b.test", explicit = true }]
sources.torch = [{ index = "a", extra = "old" }, { index = "b", extra = "new" }]
"""  # noqa: E501
    path = write_project(tmp_path, [], more, 'extras = ["new"]\nenvironments.old.extras = ["old"]\n')
    for environment, index in ((None, "b"), ("old", "a")):
        found = definition(path, environment)
        assert (found.sources["torch"].index, [it.name for it in found.index]) == (index, [index])


def test_a_member_takes_its_workspaces_settings_and_siblings(tmp_path):
    root = '[tool.uv]\nconstraint-dependencies = ["six<2"]\nworkspace.members = ["parts/*"]\n'
    root += "sources.core = { workspace = true }\n"
    write_files(tmp_path, {"pyproject.toml": root, "parts/core/pyproject.toml": pyproject("core", ["six"])})
    stack = load_stack(str(write_project(tmp_path / "parts/lab", ["core>=9"])))
    assert (stack.definition.dependencies, stack.definition.constraint_dependencies) == (
        ("core", "lab"),
        ("six<2",),
    )
    assert [(it.name, it.requires_dist) for it in stack.projects] == [("core", ("six",)), ("lab", ("core",))]


@pytest.mark.parametrize(
    ("more", "table", "message"),
    [
        (LISTS, 'groups = ["dve"]', "Did you mean 'dev'"),
        (LISTS, 'extras = ["srve"]', "Did you mean 'serve'"),
        ("", "pyton = 1", "tool.envkit: unknown key 'pyton'"),
        ("", "environments.default = {}", "name of the top table"),
        ("", "environments.a.environments.b = {}", "cannot hold environments"),
        ('requires-python = ">=3.13"', "", "requires Python >=3.13"),
        ("[tool.uv.sources]\nsix = { workspace = true }", "", "no member of that name"),
        ('[tool.uv.sources]\nsix = { path = "gone" }', "", "gone does not exist"),
        ('[tool.uv.sources]\nsix = { index = "ours" }', "", "no simple index is named 'ours'"),
    ],
)
def test_a_fault_is_named(tmp_path, more, table, message):
    with pytest.raises(InputError, match=message):
        definition(write_project(tmp_path, ["six"], more, table))


def test_a_project_with_no_name_is_not_left_out_in_silence(tmp_path):
    replace_in(path := write_project(tmp_path), 'name = "lab"', "")
    with pytest.raises(InputError, match="needs a name"):
        definition(path)


def test_the_project_is_found_from_a_folder_in_it_past_a_member(tmp_path, monkeypatch):
    write_project(tmp_path, table="[tool.envkit.environments.serve]\n")
    write_files(tmp_path, {"part/pyproject.toml": pyproject("part"), "part/src/a.py": ""})
    monkeypatch.chdir(tmp_path / "part/src")
    stack = Stack.open(environment="serve")
    assert (stack.name, stack.lock_path) == ("lab-serve", tmp_path / "envkit.lock")
    assert Stack.open(tmp_path).name == "lab"
    with pytest.raises(InputError, match=r"no environment 'srve'\. Did you mean 'serve'"):
        Stack.open(environment="srve")


def test_only_a_changed_requirement_changes_the_digest_and_it_is_named(tmp_path):
    path = write_project(tmp_path, ["six==1.16.0"], LISTS)
    digest, inputs = load_stack(str(path)).digest(), load_stack(str(path)).described_inputs()
    write_files(tmp_path, {"src/lab/__init__.py": "x = 1", "slurm-23.out": "", "kernel.cu": ""})
    replace_in(path, "[tool.envkit]", "[tool.ruff]\nline-length = 90\n[tool.envkit]")
    assert load_stack(str(path)).digest() == digest
    replace_in(path, '"six==1.16.0"', '"six==1.17.0", "idna"')
    replace_in(path, "setuptools>=77", "setuptools>=80")
    assert list(changed_inputs(inputs, load_stack(str(path)).described_inputs()).values()) == [
        "idna in dependencies was added",
        "setuptools in lab's build requirements went from setuptools>=77 to setuptools>=80",
        "six in dependencies went from six==1.16.0 to six==1.17.0",
    ]


def test_a_plain_definition_has_environments_and_no_groups(tmp_path):
    arm = {"platforms": ["aarch64"], "dependencies": ["idna"]}
    found = definition(define(tmp_path, dependencies=["six"], environments={"arm": arm}), "arm")
    assert (found.platforms, found.dependencies) == (("aarch64",), ("idna", "six"))
    with pytest.raises(InputError, match="only a project has these"):
        definition(define(tmp_path, groups=["dev"]))


def test_of_uvs_forks_the_pin_for_this_platform_and_these_bounds_is_taken(tmp_path):
    def entry(name, version, marker):
        markers = f'resolution-markers = ["{marker}"]\n' if marker else ""
        return f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource.registry = "x"\n{markers}'

    forks = [("a", "1", "sys_platform == 'linux'"), ("a", "2", "sys_platform == 'darwin'")]
    (tmp_path / "uv.lock").write_text("".join(entry(*it) for it in [*forks, ("b", "1", ""), ("b", "2", "")]))
    assert uv_pins(tmp_path / "uv.lock", definition(write_project(tmp_path, ["b<2"]))).versions == {
        "a": "1",
        "b": "1",
    }
