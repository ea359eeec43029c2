"""`accelerate launch` and `deepspeed` need no options for a job's nodes."""

import os
import subprocess
import sys

import pytest

from envkit.in_image.running.node_options import node_options
from tests.helpers import free_port, require
from tests.helpers.jobs import programs
from tests.helpers.libraries import write

PRINTS = '#!/bin/sh\nprintf "%s\\n" "$@"\ncase $1 in --hostfile=*) cat "${1#*=}" ;; esac\n'
ALL_REDUCE = """
import os, torch
torch.distributed.init_process_group("gloo")
total = torch.tensor(torch.distributed.get_rank() + 1)
torch.distributed.all_reduce(total)
open(f"rank{os.environ['RANK']}-node{os.environ['NODE_RANK']}", "w").write(str(total.item()))
"""


def variables(folder, rank=1, **more):
    job = {"NNODES": "2", "NODE_RANK": str(rank), "NPROC_PER_NODE": "2", "ENVKIT_NODES": "a b"}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "20001", "ENVKIT_JIT_DIR": str(folder)}
    return os.environ | job | more


@pytest.fixture
def words(tmp_path):
    """What the real program gets when a shell script calls it."""

    def of(line, **more):
        env = variables(tmp_path, **more) | programs(tmp_path / "bin", accelerate=PRINTS, deepspeed=PRINTS)
        with node_options(env):
            return subprocess.check_output(["sh", "-c", line], env=env, text=True).splitlines()

    return of


def test_the_users_own_options_come_last_and_so_win(words):
    got = words("accelerate launch --num_processes 2 'my train.py'")
    assert got[:4] == ["launch", "--num_machines=2", "--machine_rank=1", "--num_processes=4"]
    assert got[-3:] == ["--num_processes", "2", "my train.py"]


@pytest.mark.parametrize(
    ("line", "nodes"), [("env", "2"), ("launch --num_machines 1 x", "2"), ("launch x", "1")]
)
def test_a_command_that_is_not_for_the_jobs_nodes_is_left_as_it_is(words, line, nodes):
    assert words(f"accelerate {line}", NNODES=nodes) == line.split()


def test_deepspeed_keeps_to_the_gpus_that_the_job_was_given(words):
    got = words("deepspeed train.py", CUDA_VISIBLE_DEVICES="4,5,7", NPROC_PER_NODE="auto")
    assert got[-4:] == ["--include=a:0,1,2@b:4,5,7", "train.py", "a slots=3", "b slots=8"]
    assert "--include" not in " ".join(words("deepspeed --num_gpus 1 train.py", CUDA_VISIBLE_DEVICES="4,5"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "deepspeed train.py",
        "accelerate launch --multi_gpu train.py",
        "accelerate launch --use_deepspeed train.py",
    ],
)
def test_the_real_launchers_join_two_nodes_of_two_processes(tmp_path, line, launchers):
    write(tmp_path / "train.py", ALL_REDUCE)
    more = {
        "PATH": f"{launchers}:{os.environ['PATH']}",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    first, second = (variables(tmp_path, rank, **more) for rank in (0, 1))
    with node_options(first), node_options(second):
        nodes = [subprocess.Popen(line.split(), env=env, cwd=tmp_path) for env in (first, second)]
        assert [node.wait() for node in nodes] == [0, 0]
    found = {path.name: path.read_text() for path in tmp_path.glob("rank*")}
    assert found == {f"rank{rank}-node{rank // 2}": "10" for rank in range(4)}


@pytest.fixture(scope="module")
def launchers(warm_cache):
    """The programs of an environment with both, which is kept between runs."""
    venv = warm_cache.config.cache_dir / "test-launchers"
    if not (venv / "bin/deepspeed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        packages = ["torch==2.13.0", "accelerate==1.16.0", "deepspeed==0.20.3"]
        subprocess.run(
            [require("uv"), "pip", "install", "--python", venv / "bin/python", *packages], check=True
        )
    return venv / "bin"
