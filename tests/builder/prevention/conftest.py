import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from envkit.model.platforms import host_cpu
from tests.helpers import envkit, require
from tests.helpers.opening import open_image

RECIPE = """
[build]
memory-per-job = 4096
[runtime]
jit-caches = ["CARELESS_CACHE"]
"""


def commit(folder):
    git = [require("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "add", "."], check=True)
    subprocess.run([*git, "commit", "-qm", "Start"], check=True)


@pytest.fixture(scope="session")
def release_server():
    """Stands for the server from which a setup.py fetches a prebuilt wheel."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture(scope="session")
def image(tmp_path_factory, warm_cache, release_server):
    """The root of an image with the careless source, which is locked from a repository with a submodule."""
    top = tmp_path_factory.mktemp("prevention")
    source, vendored = (
        shutil.copytree(Path(__file__).with_name("careless"), top / "careless"),
        top / "vendored",
    )
    for folder in (source, vendored):
        subprocess.run([require("git"), "init", "-q", folder], check=True)
    (vendored / "vendored.h").write_text("#pragma once\n")
    commit(vendored)
    (source / "port").write_text(str(release_server.getsockname()[1]))
    add = [
        "git",
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "-q",
        "add",
        "../vendored",
        "third_party/vendored",
    ]
    subprocess.run(add, cwd=source, check=True)
    commit(source)
    (top / "packages/careless").mkdir(parents=True)
    (top / "packages/careless/recipe.toml").write_text(RECIPE)
    (top / "stack.toml").write_text(
        f'extends = "hello-cuda"\nplatforms = ["{host_cpu()}"]\n'
        f'dependencies = ["careless @ git+{source.as_uri()}", "nvidia-cuda-runtime==13.0.*"]\n'
        'allow = ["built-without-kernels:careless"]\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ENVKIT_JOBS", raising=False)
        return open_image(str(top / "stack.toml"), warm_cache).root


@pytest.fixture(scope="session")
def python(image):
    """Runs code in the image, and gives the value of its `result`."""

    def run(code, **variables):
        program = f"{code}\nimport json; print(json.dumps(result))"
        return json.loads(envkit("run", image, "--", "python", "-c", program, env=variables).stdout)

    return run
