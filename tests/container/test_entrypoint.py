"""`entrypoint`, in each format and from each kind of build file."""

import ast

import pytest

from envkit.model.platforms import host_cpu
from tests.helpers import engines, envkit, envkit_json
from tests.helpers.jobs import run_under_pbs
from tests.helpers.rendered import run
from tests.helpers.stacks import define

TEXT = 'it\'s "$HOME" `id` \\ {{ x }}\n%post'
SHOW = "import os, sys; print([os.getcwd(), *sys.argv[1:]])"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    keys = {"entrypoint": ["python", "-c", SHOW, TEXT], "command": ["--help"], "workdir": "/app"}
    return define(tmp_path_factory.mktemp("entrypoint"), **keys)


def build(stack, folder, format, engine=None, env=None):
    options = ["--engine", engine] if engine else []
    return envkit_json("build", stack, "--format", format, "--out", folder, *options, env=env)["images"][0][
        "path"
    ]


def assert_keeps_arguments(start, env):
    assert ast.literal_eval(run(start, env).splitlines()[0]) == ["/app", TEXT, "--help"]
    assert ast.literal_eval(run([*start, "a b", "-x"], env).splitlines()[0]) == ["/app", TEXT, "a b", "-x"]


@pytest.mark.parametrize("engine", [None, pytest.param("podman", marks=pytest.mark.slow)])
def test_podman_run_puts_it_before_the_arguments(stack, tmp_path, engine):
    with engines.podman() as env:
        build(stack, tmp_path, "oci", engine, env)
        image = run(["podman", "pull", "--quiet", f"oci:stack-{host_cpu()}.oci"], env, cwd=tmp_path).strip()
        start = ["podman", "run", "--rm", "--network=none"]
        assert_keeps_arguments([*start, image], env)
        # As a job under podman-hpc starts it.
        assert run([*start, "--entrypoint=", image, "echo", "mine"], env) == "mine\n"


@pytest.mark.parametrize(
    ("format", "engine"),
    [
        ("sif", None),
        pytest.param("squashfs", None, marks=pytest.mark.slow),
        pytest.param("sif", "apptainer", marks=pytest.mark.slow),
    ],
)
def test_apptainer_run_does_too(stack, tmp_path, format, engine):
    with engines.apptainer() as env:
        image = build(stack, tmp_path, format, engine, env)
        assert_keeps_arguments(["apptainer", "run", "--userns", image], env)


def test_a_command_that_envkit_is_given_replaces_it(stack, tmp_path):
    assert ast.literal_eval(envkit("run", stack).stdout) == ["/app", TEXT, "--help"]
    assert envkit("run", stack, "--", "echo", "mine").stdout == "mine\n"
    with engines.apptainer() as env:
        done = run_under_pbs(tmp_path, build(stack, tmp_path, "sif"), [], [], env, hosts=["only"])
    assert ast.literal_eval(done.stdout) == ["/app", TEXT, "--help"]
