import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
import uv
from packaging.pylock import Pylock

from tests.helpers import envkit, envkit_json

NAMES = {"pylock": "pylock.toml", "requirements": "requirements.txt"}
PROBE = "import hello_cuda, plain, private, direct, mine; print(hello_cuda.targets())"


@pytest.fixture(scope="module")
def exported(stack, tmp_path_factory):
    """Moved after the export, as it would be when it is sent to someone."""
    folder = tmp_path_factory.mktemp("exported")
    for form, name in NAMES.items():
        envkit("export", stack.path, "--format", form, "--out", folder / "first" / name, env=stack.env)
    return (folder / "first").rename(folder / "moved")


def install(installer, file, stack, environment, folder):
    subprocess.run([environment[0] / "python/bin/python3", "-m", "venv", "--without-pip", folder], check=True)
    python = folder / "bin/python"
    commands = {
        "uv": [uv.find_uv_bin(), "pip", "sync", "--no-config", "--no-cache", "--python", python, file],
        "pip": [
            sys.executable,
            "-m",
            "pip",
            "--python",
            python,
            "install",
            "--no-cache-dir",
            "--no-deps",
            "-r",
            file,
        ],
    }
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    env |= {"PIP_INDEX_URL": stack.index, "UV_DEFAULT_INDEX": stack.index, "PIP_CONFIG_FILE": os.devnull}
    env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return subprocess.run(commands[installer], env=env, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("installer", ["uv", "pip"])
@pytest.mark.parametrize("form", NAMES)
def test_real_installers_get_the_locked_and_compiled_wheels(
    exported, stack, environment, tmp_path, form, installer
):
    done = install(installer, exported / NAMES[form], stack, environment, tmp_path)
    assert done.returncode == 0, done.stderr
    assert subprocess.check_output([tmp_path / "bin/python", "-c", PROBE], text=True) == "['sm_90']\n"


@pytest.mark.parametrize("form", NAMES)
def test_an_altered_wheel_is_not_installed(stack, environment, tmp_path, form):
    envkit("export", stack.path, "--format", form, "--out", tmp_path / NAMES[form], env=stack.env)
    with zipfile.ZipFile(next(tmp_path.glob("wheels/mine*")), "a") as wheel:
        wheel.writestr("extra.py", "")
    done = install("uv", tmp_path / NAMES[form], stack, environment, tmp_path / "env")
    assert done.returncode and re.search("Hash mismatch|but the lockfile records", done.stderr)


def test_an_export_into_a_folder_replaces_only_its_own_file(stack, tmp_path):
    export = ("export", stack.path, "--format", "requirements", "--out", tmp_path)
    for _ in range(2):
        envkit(*export, env=stack.env)
    (tmp_path / "requirements.txt").write_text("envkit\n")
    assert "did not write it" in envkit(*export, status=2, env=stack.env).stderr


def test_the_pylock_follows_its_standard_and_no_file_holds_credentials(exported):
    assert len(Pylock.from_dict(tomllib.loads((exported / "pylock.toml").read_text())).packages) == 6
    assert all("s3cret" not in (exported / name).read_text() for name in NAMES.values())


def test_wheels_are_exported_plain_or_as_variants(stack, tmp_path):
    (plain,) = envkit_json("export", stack.path, "--format", "wheels", "--out", tmp_path / "a")["files"]
    assert zipfile.is_zipfile(plain) and "hello_cuda-1.0.0" in plain
    wheel, listed = envkit_json("export", stack.path, "--format", "wheels", "--variants", "--out", tmp_path)[
        "files"
    ]
    (label,) = json.loads((tmp_path / listed).read_text())["variants"]
    assert wheel.endswith(f"-{label}.whl") and "sm90" in label


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "pylock", "--out", "deps.toml"], "pylock.NAME.toml"),
        (["--format", "pylock", "--out", "pylock.toml", "--offline"], "--offline"),
        (["--format", "cyclonedx", "--out", "b.json", "--variants"], "--format wheels"),
        (["--format", "wheels", "--out", __file__], "is a file"),
    ],
)
def test_an_export_that_cannot_work_is_refused_and_writes_nothing(stack, tmp_path, arguments, message):
    assert message in envkit("export", stack.path, *arguments, status=2, cwd=tmp_path, env=stack.env).stderr
    assert not list(tmp_path.iterdir())
