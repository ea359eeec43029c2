"""Nodes that share a cache, each with locks and a `tmp-dir` of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from envkit.model.lock_file import read_lock, write_lock
from tests.builder.faults.harness import start, wait_until
from tests.helpers import require

IMPORT = ("--", "python", "-c", "import tiny, decimal; print(tiny.__name__)")
WAITING = "import sys; print('started', flush=True); sys.stdin.read(); import tiny, decimal; print('whole')"


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "node.so"
    source = Path(__file__).with_name("node.c")
    subprocess.run([require("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def node(shim, tmp_path):
    def variables(number, own_tmp=True):
        tmp = {"ENVKIT_TMP_DIR": str(tmp_path / f"node{number}")} if own_tmp else {}
        return {"LD_PRELOAD": str(shim), "NODE": str(number), **tmp}

    return variables


def test_the_shim_s_locks_hold_only_within_a_node(node, tmp_path):
    def lock(number, then="pass"):
        code = f"import fcntl, sys; fcntl.flock(f := open(sys.argv[1], 'w'), 6); print(flush=True); {then}"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", code, tmp_path / "file"], env=node(number), **pipes)

    with lock(1, "sys.stdin.read()") as holder:
        holder.stdout.readline()
        for number, status in ((1, 1), (2, 0)):
            with lock(number) as other:
                assert other.wait() == status


def test_a_new_node_packs_and_starts_with_no_trees(first, node, tmp_path):
    user = first.clone()
    user.build("--format", "sif")
    user.forget("blobs", "stamps")
    user.build("--format", "squashfs,oci", "--offline", env=node(1))
    assert user.envkit("run", user.lock, *IMPORT, env=node(2) | {"ENVKIT_OFFLINE": "1"}).stdout == "tiny\n"
    assert len(list(user.root.glob("images/*/*.sif"))) == 1
    assert not list(tmp_path.glob("node*/*/trees/*"))


@pytest.mark.slow
def test_a_new_node_builds_a_changed_lock_from_the_compressed_parts(first, node):
    user = first.clone()
    user.build("--format", "sif")
    changed = read_lock(user.lock).model_copy(update={"definition": "0" * 64})
    write_lock(changed, lock := user.folder / "tiny.lock")
    user.lock, other = lock, first.clone()
    other.lock = lock
    user.forget("blobs")
    assert (
        user.build("--format", "sif", "--offline", env=node(1))["digest"]
        == other.build("--format", "sif")["digest"]
    )


@pytest.mark.slow
def test_a_prune_on_another_node_spares_a_running_command(first, node):
    user = first.clone(own_trees=True)
    command = [sys.executable, "-m", "envkit", "run", user.lock, "--", "python", "-c", WAITING]
    options = {"env": {"PATH": "/usr/bin:/bin"} | user.env | node(1, own_tmp=False), "text": True}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as job:
        assert job.stdout.readline() == "started\n"
        assert user.json("cache", "prune", "--all", env=node(0, own_tmp=False))["in_use"]
        assert job.communicate("")[0] == "whole\n"
    assert user.json("cache", "prune", "--all", env=node(0, own_tmp=False))["size"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("own_tmp", [True, False], ids=["tmp-dir on each node", "tmp-dir in the cache"])
def test_32_tasks_start_an_unbuilt_stack_while_prune_runs(first, node, own_tmp):
    user = first.clone(only=("blobs",))
    tasks = [start(user, "run", user.lock, *IMPORT, env=node(1 + n % 4, own_tmp)) for n in range(32)]
    wait_until(lambda: any(user.root.glob("in-use/*")), tasks[0])
    prunes = 0
    while any(task.poll() is None for task in tasks):
        user.envkit("cache", "prune", "--all", env=node(0, own_tmp))
        prunes += 1
    results = [(*task.communicate(), task.returncode) for task in tasks]
    assert [errors for output, errors, status in results if (output, status) != ("tiny\n", 0)] == []
    assert prunes > 1 and not user.leftovers()
