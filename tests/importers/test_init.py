import re

import pytest

from envkit.model.stack import load_stack
from envkit.support.errors import InputError
from tests.helpers import envkit, envkit_json


def test_a_plain_definition_loads_also_with_its_examples_switched_on(tmp_path):
    envkit("init", "mine", "--gpu", "A100", "--cuda", "12.8", cwd=tmp_path)
    path = tmp_path / "mine.toml"
    definition = load_stack(str(path)).definition
    assert (definition.gpus, definition.dependencies) == (("sm_80",), ("numpy", "torch"))
    text = re.sub(r"(?m)^# (?=\[|[\w-]+ = )", "", path.read_text())
    path.write_text(text.replace("../my-extension", "."))
    assert load_stack(str(path)).definition.env == {"NCCL_DEBUG": "WARN"}


def test_a_file_is_replaced_only_with_force_and_the_projects_own_never(tmp_path):
    (path := tmp_path / "mine.toml").write_text("[project]")
    assert "--force" in envkit("init", path, status=2).stderr
    envkit("init", path, "--from", path, "--force", status=2)
    assert path.read_text() == "[project]"
    envkit("init", path, "--force")
    assert load_stack(str(path)).definition.dependencies


def test_what_is_left_out_is_on_the_terminal_in_json_and_in_the_file(project, tmp_path):
    origin = project({"requirements.txt": "--no-binary six\nsix==1.17.0\n"})
    assert "--no-binary six" in envkit("init", tmp_path / "a.toml", "--from", origin).stdout
    assert "#   - requirements.txt:1: --no-binary six" in (tmp_path / "a.toml").read_text()
    result = envkit_json("init", tmp_path / "b.toml", "--from", origin)
    assert [(note["item"], note["file"], note["lines"]) for note in result["not_carried"]] == [
        ("--no-binary six", "requirements.txt", [1])
    ]


def test_in_a_project_init_adds_only_its_table(project):
    text = '[project]\nname = "p"\nversion = "1"\ndependencies = ["six"]\n'
    folder = project({"pyproject.toml": text, "src/a.py": ""})
    assert "Added [tool.envkit]" in envkit("init", "--gpu", "a100", cwd=folder / "src").stdout
    assert (folder / "pyproject.toml").read_text().startswith(f"{text}\n[tool.envkit]\n")
    definition = load_stack(str(folder / "pyproject.toml")).definition
    assert (definition.gpus, definition.dependencies) == (("sm_80",), ("six",))


def test_a_projects_text_cannot_leave_its_comment(imported):
    text = '[project]\nname = "p"\n[tool.uv]\n"x\\nbase = \\"evil\\"\\u0000" = 1'
    assert imported({"pyproject.toml": text}).base is None


SAMPLES = {
    "requirements.txt": "--pre\ntorch==2.10.0+cu129\nflash_kernels[fast]>=1.0rc1\n",
    "pyproject.toml": '[project]\nname = "p"\ndependencies = ["torch"]\n[tool.uv]\nprerelease = "allow"\n',
    "environment.yml": "dependencies:\n  - python=3.11\n  - pytorch=2.5.1\n  - pip:\n    - einops\n",
    "pylock.toml": 'lock-version = "1.0"\n[[packages]]\nname = "six"\nversion = "1.17.0"\n',
    "pixi.toml": '[workspace]\nchannels = []\n[dependencies]\npython = "3.11.*"\nsix = "*"\n',
    "setup.cfg": "[options]\ninstall_requires =\n    six\n",
    "spec.txt": "# platform: linux-64\npython=3.11.9=h1_0\nsix=1.17.0=pypi_0\n",
}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "upper": lambda text: text.upper().encode(),
    "blank": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("way", SAVED)
def test_the_way_a_file_was_saved_changes_nothing(imported, name, way):
    expected = imported({name: SAMPLES[name]})
    result = imported({name.upper(): SAVED[way](SAMPLES[name])})
    assert (result.definition, result.notes) == (expected.definition, expected.notes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Cargo.toml", '[package]\nname = "a"\n[workspace]\n[dependencies]\nserde = "1"'),
        ("Cargo.lock", 'version = 3\n[[package]]\nname = "serde"'),
        ("package.json", '{"dependencies": {"left-pad": "1"}}'),
        ("docker-compose.yml", "services:\n  train:\n    build: ."),
        ("config.yaml", "rate: 0.1"),
        ("Pipfile", '[packages]\nsix = "*"'),
        ("pixi.lock", "version: 6\nenvironments: {}"),
        ("packages.txt", "ffmpeg\ngit\n"),
        (".python-version", "3.12\n"),
        ("Makefile", "all:\n\tpip install six\n"),
        ("train.py", "from torch import nn\n"),
        ("other.toml", 'python = "3.12"\ndependencies = ["six"]'),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_of_an_unknown_kind_is_never_read_as_another(imported, name, text):
    with pytest.raises(InputError, match=r"no project or lock|does not read|no conda environment"):
        imported({name: text})


@pytest.mark.parametrize(
    "text",
    [
        "six==1.17.0\n",
        "Package Version\n------- -------\npip 25.0\nsix 1.17.0\n",
        "six=1.17.0=pyhd8ed1ab_0\n",
        "dependencies:\n  - six=1.17.0\n",
        "FROM python:3.12\nRUN pip install six==1.17.0\n",
        "Bootstrap: docker\nFrom: python:3.12\n%post\npip install six==1.17.0\n",
    ],
    ids=["pip", "pip-list", "conda-list", "conda", "docker", "apptainer"],
)
@pytest.mark.parametrize("name", ["saved", "saved.txt"])
def test_a_file_is_known_by_its_content_under_any_name(imported, name, text):
    assert imported({name: text}).dependencies == ("six==1.17.0",)


def test_a_pip_file_that_kept_condas_heading_is_still_pips(imported):
    assert imported({"r.txt": "# platform: linux-64\n--pre\nlibfoo==1.0\n"}).dependencies == ("libfoo==1.0",)


def test_a_list_may_come_through_a_pipe(tmp_path):
    result = envkit_json(
        "init", tmp_path / "a", "--from", "/dev/stdin", input="dependencies:\n- six=1.17.0\n"
    )
    assert result["definition"]["dependencies"] == ["six==1.17.0"]


def test_in_a_folder_a_file_that_names_no_packages_is_passed_over_and_others_are_named(imported):
    files = {"pyproject.toml": "[tool.ruff]", "requirements.txt": "six==1.17.0", "Dockerfile": "FROM a"}
    result = imported(files, ".")
    assert result.dependencies == ("six==1.17.0",)
    assert result.left_out == {"Dockerfile": ""}
