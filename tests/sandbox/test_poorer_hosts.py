"""Hosts that lack something that this one has. A seccomp filter takes it from the test's own processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from envkit.container import host
from envkit.sandbox.cures import host_cure
from tests.helpers import envkit, envkit_json, old_hosts, require
from tests.helpers.opening import open_image
from tests.helpers.stacks import write_files

IN_A_COMPILES_SANDBOX = """
import sys
from pathlib import Path
from envkit.model.config import Config
from envkit.sandbox.runner import Sandbox
from envkit.sandbox.select import select_runner
from envkit.store.cache import Cache
from tests.container.test_runners import SYSTEM
folder = Path(sys.argv[1])
(folder / "root").mkdir()
runner = select_runner(Cache(Config(cache_dir=folder / "cache")))
print(runner.name, flush=True)
sys.exit(runner.run(Sandbox(folder / "root", ("/bin/bash", "-c", sys.argv[2]), {}, SYSTEM)))
"""


@pytest.fixture
def no_engines(tmp_path):
    """Variables with which envkit finds only bubblewrap, and a Docker client that has no daemon."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(require("bwrap"))
    (tmp_path / "bin/docker").symlink_to(require("false"))
    return {"PATH": str(tmp_path / "bin"), "DOCKER_HOST": f"unix://{tmp_path}/absent"}


def test_a_kernel_without_openat2_builds_the_same_image_and_runs_it(first, no_engines, tmp_path):
    (tmp_path / "bin/bwrap").unlink()
    user = first.clone(without=("wheels", "assembled"))
    built = user.build(env=no_engines, preexec_fn=old_hosts.linux_4_18)
    assert (built["compiled"], built["digest"]) == (["tiny"], first.digest)
    command = ("run", user.lock, "--", "python", "-c", "import tiny; print(tiny.__name__)")
    assert user.envkit(*command, env=no_engines, preexec_fn=old_hosts.linux_4_18).stdout == "tiny\n"


def test_without_network_namespaces_a_compile_still_reaches_no_server(no_engines, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        subprocess.run(["bash", "-c", connect], check=True)
        done = subprocess.run(
            [sys.executable, "-c", IN_A_COMPILES_SANDBOX, tmp_path, connect],
            env=os.environ | no_engines,
            cwd=Path(__file__).parents[2],
            preexec_fn=old_hosts.no_network_namespaces,
            capture_output=True,
            text=True,
        )
    assert (done.stdout, done.returncode) == ("builtin\n", 1)
    assert "Network is unreachable" in done.stderr


def test_a_build_that_could_not_compile_stops_before_it_downloads(no_engines, tmp_path):
    env = no_engines | {"ENVKIT_CACHE_DIR": tmp_path / "cache"}
    options = {"env": env, "preexec_fn": old_hosts.no_user_namespaces, "status": 1}
    error = envkit_json("build", "hello-cuda-slim", **options)["error"]
    assert error["cause"] == "fakeroot-or-userns-unavailable"
    assert "wheel-caches" in error["remedy"]
    assert not list(tmp_path.glob("cache/*/blobs/*"))


def test_a_caller_with_no_home_and_no_passwd_entry_gets_an_empty_home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 1_999_999_999)
    home = host.home_bind(tmp_path)
    assert (home.host, home.writable, os.listdir(home.inside)) == (tmp_path / "home", True, [])


def test_where_nothing_works_one_error_gives_every_reason_and_the_cure(warm_cache, no_engines, tmp_path):
    root = open_image("hello-cuda", warm_cache).root
    env = no_engines | {"ENVKIT_CACHE_DIR": tmp_path / "cache"}
    said = envkit(
        "run", root, "--", "true", env=env, preexec_fn=old_hosts.no_user_namespaces, status=1
    ).stderr
    for text in (
        "[fakeroot-or-userns-unavailable]",
        "bubblewrap: bwrap: ",
        "builtin: envkit: cannot make a namespace",
        "apptainer is not on PATH",
        "podman is not on PATH",
        "docker: Docker",
        "setuid Apptainer",
    ):
        assert text in said
    assert not list(tmp_path.glob("cache/*/blobs/*"))


@pytest.mark.parametrize(
    ("files", "cure"),
    [
        ({"sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, "apparmor_parser -r"),
        ({"sys/user/max_user_namespaces": "0\n"}, "sysctl -w user.max_user_namespaces"),
        ({"sys/kernel/unprivileged_userns_clone": "0\n"}, "sysctl -w kernel.unprivileged_userns_clone"),
        ({"self/status": "Name:\tpython\nSeccomp:\t2\n"}, "seccomp filter"),
        ({"sys/user/max_user_namespaces": "63000\n"}, "Ask an administrator"),
    ],
)
def test_the_cure_is_the_one_for_this_host(files, cure, tmp_path):
    write_files(tmp_path, files)
    assert cure in host_cure(tmp_path)
