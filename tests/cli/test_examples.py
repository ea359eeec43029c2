"""Every example of the manual is run, but for those under a line such as `<!-- needs a GPU -->`.

`<!-- needs a cluster for "--submit" -->` excuses only the lines with that text.
Small stacks stand in for those that the pages name.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from envkit.cli.dispatch import load
from envkit.cli.stack_argument import with_stack
from envkit.model.config import Config
from envkit.model.definition import Definition
from envkit.model.platforms import host_cpu
from envkit.model.recipe import Recipe
from envkit.support.errors import InputError
from tests.helpers import envkit
from tests.helpers.manual import ROOT, examples
from tests.helpers.registry import running_registry
from tests.helpers.stacks import write_files

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
EXAMPLES = [example for page in PAGES for example in examples(page)]
SHELL, OUTPUT = ("sh", "console"), ("text", "")

OWN_TESTS = {
    "docs/start/install.md": "cli/test_install.py",
    "docs/start/tutorial.md": "cli/test_install.py",
    "docs/guides/extras.md": "render/engines/test_docs_example.py",
    "docs/guides/upkeep.md": "upkeep/test_upkeep.py",
    "docs/reference/api.md": "api/test_docs.py",
}
"""These tests read their page."""

SAME_STEPS = {
    r"^(docker|apptainer|nix) build (?!.*explain)|--engine ": "render/engines/test_builds.py",
    r"envkit\.lib\.fromLock": "render/test_flakes.py",
    r"^(oras|cosign) ": "share/registry/test_attachments.py",
    r"^module |^torchrun ": "export/test_module.py",
    r"^FROM ": "importers/test_dockerfile.py",
    r"^uv tool install |^scripts/(setup|test)": "cli/test_install.py",
}
"""Lines that need another program set up, and the test that takes the same step with it."""

FOR_CONTRIBUTORS = r"^(scripts/test|\.ci/run|python -m benchmarks|uv pip compile)"
"""These start the tests themselves, or change the repository."""

FILES = {
    "mystack.toml": f"""
        extends = "hello-cuda-slim"
        platforms = ["{host_cpu()}"]
        dependencies = ["pytest", "kernels"]
        sources.kernels.path = "kernels"
        command = ["true"]
    """,
    "kernels/pyproject.toml": '[project]\nname = "kernels"\nversion = "1"\n',
    "kernels/test_kernels.py": "def test_it(): pass\n",
    "Dockerfile": "FROM python:3.12\nRUN pip install six\n",
    "slurm-4711.out": "RuntimeError: CUDA error: no kernel image is available for execution on the device\n",
    "slurm-4712.out": "Traceback (most recent call last):\nKeyError: 'labels'\n",
    **dict.fromkeys(("train.py", "report.py"), "import hello_cuda\n"),
}
STAND_INS = {
    r"--only mamba-ssm": "--no-gpu --only hello-cuda",
    r"torch==2.11.0 causal-conv1d==1.5.3.post1": "six",
    r"vllm serve": "python -V",
    r"\b(mamba|vllm|hello-cuda(?!-slim| --junit))\b": "hello-cuda-slim",
    r"\bmine\.toml\b": "mystack.toml",
    r"-x86_64\.": f"-{host_cpu()}.",
    r"/project/": "project/",
    r"envkit cache": "envkit --cache-dir other cache",
    # These two lines are alternatives, and the first writes the same file.
    r"envkit init mystack.toml": r"\g<0> --force",
    r"envkit init --gpu h100": r"\g<0> && cat tables >> pyproject.toml",
}
SIF = "envkit build hello-cuda-slim --format sif --out . && cp hello-cuda-slim-*.sif"
PROJECT = r"""
    printf '[project]\nname = "lab"\nversion = "1"\ndependencies = ["pytest"]\n' > pyproject.toml
    printf 'profile = "minimal"\nenvironments = { serve = {}, gh200.platforms = ["aarch64"] }\n' > tables
"""
BEFORE = {
    "README.md": f"""{PROJECT} printf '[tool.envkit]\\nextends = "mystack.toml"\\n' >> pyproject.toml""",
    "audit.md": "envkit env mystack.toml .venv",
    "daily-loop.md": f"{SIF} hello-cuda-slim.sif",
    "exporting.md": "envkit env mystack.toml .venv",
    "images.md": f"{SIF} theirs.sif && cp theirs.sif torch-{host_cpu()}.sif && "
    "envkit build hello-cuda-slim --format sif --compression zstd --out images",
    "importing.md": "rm mystack.*",
    "projects.md": PROJECT,
    "running.md": """printf '[tool.envkit]\\nextends = "mystack.toml"\\n' > pyproject.toml""",
}
"""What a page takes for granted."""


def lines_of(example):
    text = example.text.replace("\\\n", "")
    lines = re.findall(r"(?m)^\$ (.*)", text) if example.language == "console" else text.splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def is_excused(example, line):
    only = re.findall(r'"([^"]+)"', example.needs)
    return bool(example.needs) and (not only or any(text in line for text in only))


def has_same_step(text):
    return any(re.search(pattern, text, re.MULTILINE) for pattern in SAME_STEPS)


def script(example):
    if example.language not in SHELL or example.page in OWN_TESTS:
        return ""
    lines = (it for it in lines_of(example) if not re.match(FOR_CONTRIBUTORS, it))
    return "\n".join(it for it in lines if not is_excused(example, it) and not has_same_step(it))


def test_no_example_is_left_out():
    assert {it.needs.partition(" for ")[0] for it in EXAMPLES} <= {"", "a GPU", "a cluster"}
    assert [
        it for it in [*OWN_TESTS.values(), *SAME_STEPS.values()] if not (ROOT / "tests" / it).exists()
    ] == []
    assert sum(page.count("```") for page in map(Path.read_text, map(ROOT.joinpath, PAGES))) == 2 * len(
        EXAMPLES
    )
    # Unmarked, these would go to the scheduler of the machine that runs the tests.
    assert [
        it for it in EXAMPLES if re.search(r"--submit|--wait|--slurm|\b(srun|sbatch|qsub)\b", script(it))
    ] == []
    others = [it for it in EXAMPLES if it.language not in (*SHELL, "toml", *OUTPUT)]
    assert [it for it in others if not (it.needs or it.page in OWN_TESTS or has_same_step(it.text))] == []


def test_every_toml_example_is_a_valid_definition_recipe_or_config():
    for example in (it for it in EXAMPLES if it.language == "toml"):
        data, faults = tomllib.loads(example.text), []
        if data.keys() & {"project", "tool"}:
            data = data.get("tool", {}).get("envkit", {})
        for model in (Definition, Recipe, Config):
            try:
                model.parse(data, f"{example.page}, as a {model.__name__}")
            except InputError as error:
                faults.append(error.message)
        assert len(faults) < 3, "\n".join(faults)


def test_every_command_line_parses_even_if_it_needs_a_gpu_or_a_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [line for it in EXAMPLES if it.language in SHELL for line in lines_of(it)]
    found = [text for line in lines for text in re.findall(r"\benvkit ([a-z][^|&]*)", line.removesuffix(")"))]
    assert len(found) > 50
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "pyproject.toml").write_text("[tool.envkit]\n")
    for text in found:
        name, *words = shlex.split(re.sub(r"\.sif\b", ".lock", text), comments=True)
        command = load(name).commands[words.pop(0)] if name == "cache" else load(name)
        command.make_context(text, with_stack(command, words))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    write_files(folder, FILES)
    envkit("lock", folder / "mystack.toml")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({it.page for it in EXAMPLES if script(it)}))
def test_the_commands_of_a_page_work(page, prepared, tmp_path):
    folder = shutil.copytree(prepared, tmp_path / "reader")
    scripts = [script(it) for it in examples(page)]
    env = os.environ | {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= {"HF_TOKEN": "a", "CC": "cc", "COMMIT": "1", "DOCKER_HOST": f"unix://{tmp_path}/none"}
    env["SLURM_CONF"] = os.devnull
    stand_ins = dict(STAND_INS)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        if "registry.example.org" in "".join(scripts):
            registry = stack.enter_context(running_registry())
            env, stand_ins["registry.example.org"] = env | registry.env, registry.host
        for pattern, replacement in stand_ins.items():
            scripts = [re.sub(pattern, replacement, text) for text in scripts]
        for text in filter(None, [BEFORE.get(Path(page).name), *scripts]):
            done = subprocess.run(
                ["bash", "-exc", text], cwd=folder, env=env, input="", capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
