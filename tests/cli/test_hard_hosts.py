"""Machines and users that lack what envkit usually has. Each gets a result or a message, and no traceback."""

import errno
import os
import subprocess
import sys
import sysconfig
import threading

import pytest

from envkit.store import kinds
from envkit.store.prune import prune
from envkit.support import parallel, shipped
from tests.helpers import envkit, envkit_json, require
from tests.helpers.engines import short_folder

ALICE, BOB, GROUP = 54321, 54322, 54320


@pytest.fixture
def folder():
    with short_folder("users") as folder:
        os.chmod(folder, 0o777)
        yield folder


def as_user(uid, folder, *arguments, umask=0o022, processes=None, **env):
    """Runs envkit as a user who is not in /etc/passwd and has no HOME. Root's own Python may be private."""
    if os.geteuid():
        pytest.skip("only root can become another user")
    words = [require("setpriv"), f"--reuid={uid}", f"--regid={GROUP}", "--clear-groups"]
    python = f"/usr/bin/python{sysconfig.get_python_version()}"
    paths = [str(shipped.PACKAGE.parent), sysconfig.get_path("purelib")]
    if subprocess.run([*words, "ls", python, *paths], capture_output=True).returncode:
        pytest.skip("other users cannot read this checkout")
    limit = ["prlimit", f"--nproc={processes}"] if processes else []
    done = subprocess.run(
        [*words, *limit, python, "-m", "envkit", *map(str, arguments)],
        env={"PYTHONPATH": ":".join(paths), "PATH": os.defpath} | {name: str(it) for name, it in env.items()},
        cwd=folder,
        umask=umask,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


SBOM = ("export", "hello-cuda-slim", "--format", "cyclonedx", "--offline", "--out")


def test_a_user_with_no_home_is_told_so_and_needs_only_a_cache(folder):
    refused = as_user(ALICE, folder, *SBOM, "bom.json")
    assert refused.returncode and "no home folder" in refused.stderr and not os.listdir(folder)
    done = as_user(ALICE, folder, *SBOM, "bom.json", ENVKIT_CACHE_DIR=folder / "cache")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_a_second_user_of_one_cache_is_sent_to_wheel_caches(folder, umask):
    env = {"HOME": folder, "ENVKIT_CACHE_DIR": folder}
    assert as_user(ALICE, folder, *SBOM, "alice.json", umask=umask, **env).returncode == 0
    before = sorted(folder.rglob("*"))
    refused = as_user(BOB, folder, "build", "hello-cuda-slim", "--offline", umask=umask, **env)
    assert refused.returncode == 1 and "another user's" in refused.stderr and "wheel-caches" in refused.stderr
    assert sorted(folder.rglob("*")) == before


def test_a_user_who_may_start_no_process_gets_a_result_or_the_name_of_the_limit(folder):
    env = {"HOME": folder, "processes": 1}
    # A stack with no local source, for which envkit would ask git what to ignore.
    sbom = ("export", "mamba", "--format", "cyclonedx", "--offline", "--out", "bom.json")
    assert as_user(ALICE, folder, *sbom, **env).returncode == 0
    (folder / "stack.toml").write_text(
        'python = "3.12"\ncuda = "13.0"\ngpus = ["h100"]\nplatforms = ["x86_64"]'
    )
    (folder / "config.toml").write_text(f'[mirrors]\nconda-forge = "file://{folder}/none"')
    refused = as_user(ALICE, folder, "lock", "stack.toml", ENVKIT_CONFIG=folder / "config.toml", **env)
    assert refused.returncode == 1 and "ulimit -u" in refused.stderr, refused.stderr


def test_work_is_done_by_the_caller_when_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert parallel.each(str, range(3), 2) == ["0", "1", "2"]
    with pytest.raises(ZeroDivisionError):
        parallel.each(lambda number: 1 / number, range(3), 2)


def test_asking_for_more_threads_than_may_run_fails_and_leaves_none(monkeypatch):
    start, before = threading.Thread.start, threading.active_count()

    def start_two_at_most(thread):
        if threading.active_count() >= before + 2:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_two_at_most)
    parallel.require_threads(2)
    with pytest.raises(RuntimeError) as refusal:
        parallel.require_threads(3)
    assert parallel.is_out_of_threads(refusal.value) and threading.active_count() == before


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_with_no_locks_works(number, cache, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    with cache.in_use(), cache.lock("kind", "key"), cache.lock("kind", "key"), cache.scratch("a") as scratch:
        entry = cache.entry(kinds.LOGS, "key", lambda staged: staged.write_text("whole"))
        prune(cache, max_size=0)
        assert entry.read_text() == "whole" and scratch.exists()


@pytest.mark.parametrize(
    "words", ["--help", "list", "list --json", "schema", "lock --json", "nonsense --json"]
)
def test_a_closed_pipe_ends_the_command_quietly(words):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = [sys.executable, "-m", "envkit", *words.split()]
        done = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr and "Broken" not in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lock", "No stack was named"),
        ("build x --fromat sif", "--fromat"),
        ("export x --out y --format zip", "zip"),
    ],
)
def test_a_usage_error_under_json_prints_json(words, message):
    error = envkit_json(*words.split(), status=2)["error"]
    assert error["cause"] == "bad-input" and message in error["message"]
    assert envkit(*words.split(), status=2).stdout == ""
