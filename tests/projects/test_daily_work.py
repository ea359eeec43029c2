"""A src-layout project with a CUDA extension, a script and a dev group."""

import json
import random
import shutil
import subprocess

import pytest

from envkit import Image
from envkit.support import shipped
from tests.helpers import engines, envkit, envkit_json
from tests.helpers.git import commit, git
from tests.helpers.projects import pyproject, replace_in, write_project
from tests.helpers.slurm import slurm
from tests.helpers.stacks import write_files

MAIN = """
def main():
    import importlib.metadata, six
    from lab import hello_cuda
    print("first", hello_cuda.targets()[-1], six.__version__, importlib.metadata.version("lab"))
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my lab"
    shutil.copytree(shipped.DEFINITIONS / "packages/hello-cuda/source", folder)
    replace_in(folder / "setup.py", 'Extension("hello_cuda"', 'Extension("lab.hello_cuda"')
    more = 'scripts.lab = "lab.cli:main"\n[dependency-groups]\ndev = ["pytest"]'
    files = {"pyproject.toml": pyproject("lab", ["six==1.16.0"], more), "src/lab/__init__.py": ""}
    test = "from lab import hello_cuda\ndef test_it(): assert hello_cuda.targets() == ['sm_90']\n"
    write_files(folder, files | {"src/lab/cli.py": MAIN, "tests/test_lab.py": test})
    envkit("init", "--cuda=13.0", cwd=folder)
    with (folder / "pyproject.toml").open("a") as table:
        table.write('profile = "minimal"\nexclude-newer = "2026-04-01"\n')
    envkit("lock", cwd=folder)
    commit(folder, {".gitignore": ".pytest_cache\n__pycache__\n"})
    return folder


def test_lock_says_that_a_changed_recipe_recompiles_the_project(project):
    write_files(project, {"packages/lab/recipe.toml": '[build.env]\nFAST = "1"\n'})
    said = envkit("lock", cwd=project).stdout
    assert "lab   x86_64  recipe changed" in said.partition("Will recompile")[2]


@pytest.mark.slow
def test_runs_and_jobs_see_each_edit_and_only_a_pin_touches_the_lock(project):
    locked, inside = (project / "envkit.lock").read_bytes(), project / "tests"
    assert "1 passed" in envkit("run", "pytest", "-q", cwd=inside).stdout

    replace_in(project / "src/lab/cli.py", "first", "second")
    done = envkit("run", "lab", cwd=inside)
    assert (done.stdout, done.stderr) == ("second sm_90 1.16.0 0.1\n", "")

    number = random.SystemRandom().randrange(1 << 20)
    replace_in(project / "silu.cu", "{__CUDA_ARCH_LIST__}", f"{{{number}0}}")
    done = envkit("run", "lab", cwd=inside)
    assert done.stdout == f"second sm_{number} 1.16.0 0.1\n"
    assert "Assembled" not in done.stderr
    assert (project / "envkit.lock").read_bytes() == locked

    replace_in(project / "pyproject.toml", "1.16.0", "1.17.0")
    assert "six==1.16.0 to six==1.17.0" in envkit("run", "lab", cwd=inside, status=2).stderr
    envkit("lock", cwd=inside)
    assert locked != (locked := (project / "envkit.lock").read_bytes())

    with engines.apptainer() as apptainer, slurm(nodes=1) as cluster:
        for old, new in (("second", "third"), ("third", "fourth")):
            replace_in(project / "src/lab/cli.py", old, new)
            job = envkit("job", "--wait", "lab", cwd=project, env=apptainer | cluster).stdout.strip()
            assert f"{new} sm_{number} 1.17.0 0.1\n" in (project / f"slurm-{job}.out").read_text()
    assert (project / "envkit.lock").read_bytes() == locked

    git(project, "commit", "-qam", "Work")
    for branch, name in (("left", "src/lab/left.py"), ("right", "silu.h")):
        git(project, "checkout", "-qb", branch, "main")
        with (project / name).open("a") as file:
            file.write("\n")
        envkit("lock", cwd=project)
        git(project, "add", name, "envkit.lock")
        git(project, "commit", "-qm", "Edit")
    git(project, "merge", "-q", "--no-edit", "left")
    envkit("lock", "--check", cwd=project)


@pytest.mark.slow
def test_two_clones_of_one_commit_build_one_digest_that_verifies(project, tmp_path):
    def build(folder):
        (image,) = envkit_json("build", "--out=out", cwd=folder)["images"]
        blob = folder / image["path"] / "blobs" / image["digest"].replace(":", "/")
        return image, [layer["digest"] for layer in json.loads(blob.read_text())["layers"]]

    git(tmp_path, "clone", "-q", project, clone := tmp_path / "clone")
    write_files(project, {"slurm-23.out": "loss", "checkpoints/1.pt": "weights"})
    (ours, layers), (theirs, _) = build(project), build(clone)
    assert ours["digest"] == theirs["digest"]
    assert Image.open(ours["path"]).info.labels["envkit.project.commit"] == git(clone, "rev-parse", "HEAD")
    envkit("verify", ours["path"], cwd=clone)
    envkit("render", "--out=deploy", cwd=project)
    git(project, "add", "deploy")
    git(project, "commit", "-qm", "Render")
    envkit("render", "--check", "--out=deploy", cwd=project)

    replace_in(clone / "src/lab/cli.py", "first", "second")
    assert envkit("run", theirs["path"], "lab", cwd=clone).stdout.startswith("first sm_90")
    edited, new_layers = build(clone)
    assert Image.open(edited["path"]).info.labels["envkit.project.commit"].endswith("-dirty")
    assert len(set(new_layers) - set(layers)) == 2  # The project's, and the one with the lock.
    assert envkit("run", edited["path"], "lab", cwd=tmp_path).stdout.startswith("second sm_90")


def test_a_python_project_is_editable_in_a_run_and_in_a_virtual_environment(tmp_path):
    generate = "import setuptools\nopen('python/lab/made.py', 'w').write('n = 7')\nsetuptools.setup()\n"
    more = 'scripts.lab = "lab.cli:main"\n[tool.setuptools.packages.find]\nwhere = ["python"]'
    write_project(tmp_path, more=more)
    cli = "from lab.made import n\ndef main(): print('first', n)\n"
    files = {"python/lab/__init__.py": "", "python/lab/cli.py": cli, "python/lab/old.py": ""}
    write_files(tmp_path, files | {"setup.py": generate})
    assert envkit("run", "lab", cwd=tmp_path / "python").stdout == "first 7\n"
    envkit("env", ".venv", cwd=tmp_path)

    write_files(tmp_path, {"python/lab/new.py": "word = 'new'", "results.json": "{}"})
    (tmp_path / "python/lab/old.py").unlink()
    replace_in(tmp_path / "python/lab/cli.py", "'first'", "__import__('lab.new').new.word")
    done = envkit("run", "sh", "-c", "lab && ! python -c 'import lab.old' 2>&-", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("new 7\n", "")
    assert subprocess.check_output([tmp_path / ".venv/bin/lab"], text=True) == "new 7\n"
    write_files(tmp_path, {"python/lab/__init__.py": "import absent"})
    assert "import lab" in envkit("check", "--no-gpu", cwd=tmp_path, status=1).stdout
