import re
import subprocess
import sys
from pathlib import Path

import pytest

import envkit
from envkit.cli import COMMANDS

PAGE = (Path(__file__).parents[2] / "docs/reference/api.md").read_text()


def test_the_examples_run_in_order(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) >= 3
    (tmp_path / "examples.py").write_text("\n".join(examples))
    done = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(rf"{tmp_path}/images/mystack-\w+\.sif sha256:[0-9a-f]{{64}}\n", done.stdout)


def test_every_command_has_a_call_and_every_call_exists():
    rows = re.findall(r"(?m)^\| (`.*?) \| (.*?) \|", PAGE)
    assert set(COMMANDS) - {name for row in rows for name in re.findall(r"`([\w-]+)", row[0])} == {
        "completion"
    }
    owners = {"envkit": envkit, "stack": envkit.Stack, "old": envkit.Stack, "image": envkit.Image}
    calls = re.findall(r"`(envkit|stack|old|image)\.(\w+)\(", PAGE)
    assert [call for call in calls if not hasattr(owners[call[0]], call[1])] == []
    assert all(hasattr(envkit, name) for name in envkit.__all__)


def test_a_misspelt_keyword_or_a_command_in_one_string_is_refused():
    image = envkit.Image.open("hello-cuda-slim")
    with pytest.raises(TypeError, match="bind"):
        image.run(["true"], bind=["/tmp"])
    with pytest.raises(TypeError, match="list of words"):
        image.run("python train.py")


def test_help_imports_nothing_heavy():
    code = "import sys; sys.argv[1:] = ['--help']; from envkit.cli import main; main(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "envkit.cli" in loaded
    assert not {"typer", "pydantic", "envkit.api"} & set(loaded)
