import re

PIXI = """\
[workspace]
channels = ["conda-forge", "bioconda"]
platforms = ["linux-64", "linux-aarch64", "osx-arm64"]

[dependencies]
python = "3.11.*"
tqdm = ">=4.66.*,<5"
ffmpeg = "7.*"

[pypi-dependencies]
tuner = { path = ".", editable = true }
kernels = { git = "https://git.example/k", rev = "v1" }

[target.linux-64.pypi-dependencies]
simd = "==1.0"

[target.osx-arm64.dependencies]
mlx = "*"

[activation.env]
MODE = "fast"
PATH = "/opt/tools/bin:$PATH"
DATA = "$PIXI_PROJECT_ROOT/data"

[feature.gpu.pypi-dependencies]
torch = { version = "==2.9.1", index = "https://download.pytorch.org/whl/cu129" }

[feature.lint.dependencies]
ruff = "*"

[environments]
default = ["gpu"]
check = { features = ["lint"], no-default-feature = true }

[tasks]
tune = "python tune.py"
"""
DEPENDENCIES = ("kernels", 'simd==1.0; platform_machine == "x86_64"', "torch==2.9.1", "tqdm<5,>=4.66")


def test_the_default_environment_is_carried_and_the_rest_is_named_by_line(imported):
    result = imported({"pixi.toml": PIXI}, platforms=())
    assert (result.python, result.cuda, result.platforms) == ("3.11", "12.9", ("aarch64", "x86_64"))
    assert (result.dependencies, result.conda_packages) == (DEPENDENCIES, ("ffmpeg 7.*",))
    assert (result.env, result.prepend_env) == ({"MODE": "fast"}, {"PATH": ("/opt/tools/bin",)})
    assert {item: int(place.partition(":")[2]) for item, place in result.left_out.items()} == {
        "channel bioconda": 2,
        "tuner itself": 11,
        "target.osx-arm64": 17,
        "variable DATA": 23,
        "groups check, lint": 25,
        "tasks": 35,
    }


def test_a_group_names_a_feature_or_an_environment(imported):
    assert {"ruff", "kernels", "torch==2.9.1"} < set(
        imported({"pixi.toml": PIXI}, groups=["lint"]).dependencies
    )
    assert imported({"pixi.toml": PIXI}, groups=["check"]).dependencies == ("ruff",)


def test_pixis_tables_in_a_pyproject_add_to_the_projects_own(imported):
    text = '[project]\nname = "tuner"\ndependencies = ["six"]\n' + re.sub(r"(?m)^\[", "[tool.pixi.", PIXI)
    result = imported({"pyproject.toml": text}, platforms=())
    assert (set(result.dependencies), result.cuda) == ({*DEPENDENCIES, "six"}, "12.9")
    assert result.left_out["tasks"] == "pyproject.toml:38"


def test_a_targets_entry_replaces_the_wider_one(imported):
    text = """
    pypi-dependencies = { a = "==1", b = "==1" }
    target.linux-aarch64.pypi-dependencies.a = "==3"
    target.linux.pypi-dependencies = { a = "==2", b = "==2" }
    """
    assert imported({"pixi.toml": text}).dependencies == ("a==2", "b==2")
    both = imported({"pixi.toml": text}, platforms=["x86_64", "aarch64"]).dependencies
    assert both == ('a==2; platform_machine == "x86_64"', 'a==3; platform_machine == "aarch64"', "b==2")
