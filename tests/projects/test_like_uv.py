"""A project laid out as Megatron-Bridge is: a submodule by path, with sources and ranges of its own."""

import os
import subprocess
import sys
import tomllib

import uv

from envkit import Stack
from envkit.model.platforms import host_cpu
from envkit.upkeep.adopt import adopt
from tests.helpers.git import commit, git
from tests.helpers.index import wheel
from tests.helpers.projects import pyproject
from tests.helpers.stacks import write_files

BRIDGE = """
requires-python = ">=3.11"
[dependency-groups]
dev = ["tester"]
[tool.uv]
override-dependencies = ["torch; sys_platform == 'never'", "engine[pytorch] @ git+{url}/engine@{engine}"]
[tool.uv.sources]
core = {{ path = "3rdparty/Megatron-LM/", editable = true }}
resiliency = {{ git = "{url}/resiliency", branch = "main" }}
unasked = {{ git = "{url}/missing" }}
"""
CORE = """
[project.optional-dependencies]
dev = ["engine>=0.0.1,<0.1", "optimizers>=9", "resiliency", "energon"]
lts = ["absent"]
[tool.uv]
override-dependencies = ["energon==1"]
[tool.uv.sources]
engine = {{ git = "{url}/engine", branch = "main" }}
optimizers = {{ git = "{url}/optimizers", rev = "v0.1.0" }}
absent = {{ git = "{url}/missing" }}
"""


def test_it_locks_the_sources_and_pins_that_uv_locked(index, tmp_path):
    names = ("engine", "resiliency", "optimizers", "core", "unasked", "tester", "torch")
    index.add(
        *(wheel(name, "5") for name in names), wheel("energon", "1"), wheel("energon", "2", ["unasked"])
    )
    url = (served := tmp_path / "served").as_uri()
    more = "optional-dependencies.pytorch = ['torch']"
    first = {
        name: commit(served / name, {"pyproject.toml": pyproject(name, more=more)}) for name in names[:3]
    }
    git(served / "optimizers", "tag", "v0.1.0")
    for name in ("engine", "optimizers"):
        commit(served / name, {"later.py": ""})
    bridge = pyproject("bridge", ["core[dev]>=0.15", "engine", "resiliency"], BRIDGE.format(url=url, **first))
    core = pyproject("core", ["torch"], CORE.format(url=url))
    write_files(
        folder := tmp_path / "bridge",
        {"pyproject.toml": bridge, "3rdparty/Megatron-LM/pyproject.toml": core},
    )
    env = {
        "PATH": os.environ["PATH"],
        "UV_DEFAULT_INDEX": index.url,
        "UV_CACHE_DIR": str(tmp_path / "uv"),
    }
    command = [uv.find_uv_bin(), "lock", "--no-python-downloads", "--python", sys.executable]
    subprocess.run(command, cwd=folder, env=env, check=True)

    index.add(wheel("energon", "3"), wheel("tester", "6"))
    commit(served / "resiliency", {"later.py": ""})
    before = (folder / "pyproject.toml").read_text()
    assert "switch off torch" in adopt(folder / "pyproject.toml", cuda="13.0").notes[-1]
    assert (folder / "pyproject.toml").read_text().startswith(f"{before}\n[tool.envkit]\n")
    lock = Stack.open(folder).lock()

    theirs = [
        it for it in tomllib.loads((folder / "uv.lock").read_text())["package"] if it["name"] != "torch"
    ]
    assert lock.python_versions(host_cpu()) == {it["name"]: it["version"] for it in theirs}
    commits = {it["name"]: it["source"]["git"].partition("#")[2] for it in theirs if "git" in it["source"]}
    assert {it.name: it.git.commit for it in lock.sources if it.git} == commits == first
    folders = {
        it["name"]: f"project:{it['source']['editable']}" for it in theirs if "editable" in it["source"]
    }
    assert {it.name: it.archive.path for it in lock.sources if it.archive} == folders
