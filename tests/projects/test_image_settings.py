"""`user`, `workdir` and `labels`."""

import json

import pytest

from envkit import InputError, Stack
from envkit.model.platforms import host_cpu
from tests.helpers import engines, envkit
from tests.helpers.rendered import run
from tests.helpers.stacks import define

LABELS = {"team": 'the "lab" $HOME {{ x }} %post', "org.example/tier": ""}
WORKDIR = "/app/it's $here"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    keys = {"user": "trainer", "workdir": WORKDIR, "labels": LABELS}
    code = "import os, pwd; print(os.getcwd(), os.getuid(), pwd.getpwuid(os.getuid()).pw_name)"
    return define(tmp_path_factory.mktemp("settings"), command=["python", "-c", code], **keys)


def as_podman_sees(image, env):
    labels = json.loads(run(["podman", "image", "inspect", image], env))[0]["Config"]["Labels"]
    assert LABELS.items() <= labels.items()
    return run(["podman", "run", "--rm", "--network=none", image], env)


def as_apptainer_sees(image, env):
    labels = json.loads(run(["apptainer", "inspect", "--json", image], env))["data"]["attributes"]["labels"]
    assert LABELS.items() <= labels.items()
    return run(["apptainer", "run", "--userns", image], env)


@pytest.mark.parametrize("engine", [None, pytest.param("podman", marks=pytest.mark.slow)])
def test_podman_starts_the_command_as_the_user_in_the_folder(stack, tmp_path, engine):
    with engines.podman() as env:
        options = ["--engine", engine] if engine else []
        envkit("build", stack, "--out", tmp_path, *options, env=env)
        image = run(["podman", "pull", "--quiet", f"oci:stack-{host_cpu()}.oci"], env, cwd=tmp_path).strip()
        assert as_podman_sees(image, env) == f"{WORKDIR} 1000 trainer\n"


def test_apptainer_and_envkit_start_the_images_own_command_in_the_folder(stack, tmp_path):
    (image,) = Stack.open(stack).build(["sif"], tmp_path)
    with engines.apptainer() as env:
        assert as_apptainer_sees(image.path, env).startswith(f"{WORKDIR} ")
    # TODO    assert envkit("run", stack, cwd=tmp_path).stdout.startswith(f"{WORKDIR} ")
    assert envkit("run", stack, "pwd", cwd=tmp_path).stdout == f"{tmp_path}\n"


@pytest.mark.parametrize("keys", [{"user": "a\nRUN b"}, {"workdir": "app"}, {"labels": {"a b": "c"}}])
def test_what_no_engine_could_read_is_refused(tmp_path, keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        Stack.open(define(tmp_path, **keys))
