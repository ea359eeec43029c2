import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.helpers import envkit, envkit_json
from tests.helpers.hello import hello_image
from tests.helpers.slurm import slurm

AWKWARD = ["two words", "", "$(touch injected)", "it's\r\n#SBATCH --nodes=9", "naïve \\ `id`"]


def ask(cluster, *argv):
    return subprocess.run(argv, env=os.environ | cluster, capture_output=True, text=True, check=True).stdout


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_two_node_job_gets_its_rendezvous_and_words_and_returns_its_status(cluster, tmp_path):
    code = """
import json, os, sys, time
json.dump({"argv": sys.argv[1:], "prefix": sys.prefix, **os.environ}, open(os.environ["RANK"] + ".part", "w"))
os.rename(os.environ["RANK"] + ".part", os.environ["RANK"] + ".json")
while not (os.path.exists("0.json") and os.path.exists("1.json")):
    time.sleep(0.1)
if os.environ["RANK"] == "0":
    time.sleep(600)
sys.exit(3)
"""
    work = tmp_path / "my work, v2"
    work.mkdir()
    arguments = ("job", hello_image("sif"), "--nodes=2", "--wait", "--env", f"NOTE={AWKWARD[3]}", "--")
    env = cluster | {"CUDNN_HOME": "/host", "KEPT": "yes"}
    job = envkit(*arguments, "python", "-c", code, *AWKWARD, env=env, cwd=work, status=3).stdout.strip()
    for rank in "01":
        seen = json.loads((work / f"{rank}.json").read_text())
        assert (seen["argv"], seen["NOTE"], seen["prefix"]) == (AWKWARD, AWKWARD[3], "/opt/venv")
        assert (seen["PET_NODE_RANK"], seen["PET_NNODES"], seen["PET_MASTER_ADDR"]) == (
            rank,
            "2",
            "127.0.0.1",
        )
        assert (seen["SLURM_JOB_ID"], seen["SLURMD_NODENAME"]) == (job, f"node{int(rank) + 1}")
        assert (seen["ENVKIT_JIT_DIR"], seen["KEPT"], seen.get("CUDNN_HOME")) == ("/tmp", "yes", None)
    assert not (work / "injected").exists()


def test_the_first_failure_gives_the_status_even_if_another_task_is_killed_outright(cluster, tmp_path):
    code = """
import os, signal, sys, time
if os.environ["RANK"] == "0":
    signal.signal(signal.SIGTERM, lambda *_: (os.kill(os.getppid(), signal.SIGKILL), os._exit(0)))
    open("ready", "w").close()
    time.sleep(600)
while not os.path.exists("ready"):
    time.sleep(0.1)
sys.exit(3)
"""
    arguments = ("job", hello_image("sif"), "--nodes=2", "--wait", "--", "python", "-c", code)
    envkit(*arguments, env=cluster, cwd=tmp_path, status=3)
    assert not list(tmp_path.glob(".envkit-*"))


COUNT_SIGNALS = """
import os, signal, sys, time
# Python runs a handler once for two signals that come together, but it writes each one here.
count = os.open("signals-" + os.environ["RANK"], os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK)
signal.set_wakeup_fd(count)
ended = []
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
    signal.signal(number, lambda *_: None)
signal.signal(signal.SIGTERM, lambda *_: ended.append(True))
open("ready-" + os.environ["RANK"], "w").close()
while not ended:
    time.sleep(0.05)
time.sleep(2)
open("saved-" + os.environ["RANK"], "w").close()
"""


def test_each_signal_reaches_every_node_once_however_slurm_sends_it(cluster, tmp_path):
    arguments = ("job", hello_image("sif"), "-N2", "--submit", "--", "python", "-c", COUNT_SIGNALS)
    job = envkit(*arguments, env=cluster, cwd=tmp_path).stdout.strip()
    until(lambda: len(list(tmp_path.glob("ready-*"))) == 2)

    def received():
        return [list((tmp_path / f"signals-{rank}").read_bytes()) for rank in "01"]

    ways = [(signal.SIGUSR1, ["--batch"]), (signal.SIGUSR2, ["--full"]), (signal.SIGHUP, [])]
    for number, options in ways:
        ask(cluster, "scancel", *options, f"--signal={number.name}", job)
        until(lambda number=number: all(number in numbers for numbers in received()))
    ask(cluster, "scancel", job)
    until(lambda: not ask(cluster, "squeue", "--noheader"))
    assert received() == [[*(number for number, _ in ways), signal.SIGTERM]] * 2
    assert len(list(tmp_path.glob("saved-*"))) == 2


def test_a_job_has_its_nodes_cpus_and_keeps_the_driver_beside_what_a_site_sets(cluster, tmp_path):
    (tmp_path / "config.toml").write_text('[sites.default]\nenv = { LD_LIBRARY_PATH = "/profile/lib" }\n')
    module = {
        "APPTAINERENV_LD_LIBRARY_PATH": "/module/lib",
        "APPTAINERENV_PREPEND_PATH": "/module/bin",
        "APPTAINERENV_NCCL_HOME": "/module/nccl",
        "APPTAINERENV_CUDA_HOME": "/module/cuda",
    }
    env = cluster | module | {"ENVKIT_CONFIG": tmp_path / "config.toml", "LD_LIBRARY_PATH": "/host/lib"}
    envkit("job", hello_image("sif"), "--wait", "--", "bash", "-c", "env -0 > env", env=env, cwd=tmp_path)
    seen = dict(pair.split("=", 1) for pair in (tmp_path / "env").read_text().split("\0")[:-1])
    folders = seen["LD_LIBRARY_PATH"].split(":")
    assert folders[:2] == ["/profile/lib", "/module/lib"]
    assert {"/.singularity.d/libs", "/usr/local/nvidia/lib64"} <= set(folders)
    assert "/host/lib" not in folders
    assert seen["PATH"].startswith("/module/bin:/opt/venv/bin:")
    assert (seen["NCCL_HOME"], seen["CUDA_HOME"]) == ("/module/nccl", "/module/cuda")
    assert seen["SLURM_CPUS_PER_TASK"] == "2"


def test_waiting_for_a_failed_job_explains_it(cluster, tmp_path):
    code = "raise RuntimeError('CUDA error: no kernel image is available for execution on the device')"
    arguments = ("job", hello_image("sif"), "--wait", "--json", "--", "python", "-c", code)
    done = envkit(*arguments, env=cluster, cwd=tmp_path, status=1)
    result = json.loads(done.stdout)
    assert [found["cause"] for found in result["diagnosis"]["causes"]] == ["no-kernel-image"]
    assert result["log"] == str(tmp_path / f"slurm-{result['job']}.out")
    assert "cause: no-kernel-image" in done.stderr


@pytest.mark.slow
def test_a_job_gets_the_packages_that_are_added_to_it(cluster, tmp_path):
    code = "import six; open('ran', 'w').write(six.__version__)"
    arguments = ("job", hello_image("sif"), "--with=six==1.16.0", "--wait", "--", "python", "-c", code)
    envkit(*arguments, env=cluster, cwd=tmp_path)
    assert (tmp_path / "ran").read_text() == "1.16.0"


@pytest.mark.slow
def test_a_job_that_was_queued_before_a_relock_runs_the_old_pins(cluster, tmp_path):
    source_package(tmp_path, "mine", setup=f"# {time.time()}")
    stack = tmp_path / "stack.toml"
    stack.write_text(
        f'python = "3.12"\ncuda = "13.0"\ngpus = ["sm_90"]\nplatforms = ["{os.uname().machine}"]\n'
        'profile = "minimal"\ndependencies = ["mine", "six==1.16.0"]\n[sources]\nmine = { path = "mine" }\n'
    )
    code = "import mine, six; print(mine.NAME, six.__version__, file=open('ran', 'w'))"
    envkit("job", stack, "--out=job.sh", "--", "python", "-c", code, env=cluster, cwd=tmp_path)
    job = ask(cluster, "sbatch", "--parsable", "--hold", f"--chdir={tmp_path}", tmp_path / "job.sh").strip()
    stack.write_text(stack.read_text().replace("1.16.0", "1.17.0"))
    (tmp_path / "mine/mine.py").write_text("NAME = 'edited'\n")
    envkit("lock", stack)
    ask(cluster, "scontrol", "release", job)
    while ask(cluster, "squeue", "--noheader"):
        time.sleep(1)
    assert (tmp_path / "ran").read_text() == "mine 1.16.0\n"


@pytest.mark.parametrize("command", [("job", "--submit", "--", "true"), ("check", "--slurm")])
def test_a_refused_job_gives_slurms_reason(cluster, command):
    name, *rest = command
    done = envkit(name, hello_image("sif"), "--gpus-per-node=4", *rest, env=cluster, status=1)
    assert "[job-refused]" in done.stderr
    assert "Invalid generic resource" in done.stderr


def test_check_covers_every_node_and_the_network_and_frees_the_nodes(cluster):
    report = envkit_json("check", hello_image("sif"), "--slurm", "--nodes=2", "--no-gpu", env=cluster)
    passed = {
        (check["node"], check["name"].split()[0]) for check in report["checks"] if check["status"] == "passed"
    }
    assert passed >= {(node, name) for node in ("node1", "node2") for name in ("import", "all-reduce")}
    assert (report["network"]["expected"], report["network"]["used"]) == ("tcp", "tcp")
    until(lambda: not ask(cluster, "squeue", "--noheader"))


def faulty(tmp_path, node, fault):
    """A PATH on which Apptainer first runs `fault` if it is on that node."""
    (tmp_path / "apptainer").write_text(
        f"#!/bin/bash\nif [[ $SLURMD_NODENAME == {node} ]]; then {fault}; fi\n"
        f'exec {shutil.which("apptainer")} "$@"'
    )
    (tmp_path / "apptainer").chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}


def test_inside_an_allocation_check_names_the_node_that_cannot_start_the_image(cluster, tmp_path):
    env = os.environ | cluster | faulty(tmp_path, "node2", "echo 'FATAL: stale file handle' >&2; exit 255")
    argv = [
        "salloc",
        "-N2",
        sys.executable,
        "-m",
        "envkit",
        "check",
        hello_image("sif"),
        "--slurm",
        "--no-gpu",
    ]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "Bad nodes: node2\n" in done.stdout
    assert "stale file handle" in done.stdout


@pytest.mark.slow
def test_check_finds_the_node_that_works_alone_but_cannot_reach_the_others(apptainer, tmp_path):
    env = apptainer | faulty(
        tmp_path, "node3", "((NNODES > 1)) && [[ $* == *all-reduce* ]] && exec sleep 600"
    )
    with slurm(nodes=4) as cluster:
        arguments = ("check", hello_image("sif"), "--slurm", "-N4", "--no-gpu", "--timeout=8")
        assert envkit_json(*arguments, env=env | cluster, status=1)["bad_nodes"] == ["node3"]


@pytest.mark.slow
def test_torchrun_on_two_nodes_runs_an_all_reduce(cluster, tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "total = torch.tensor(dist.get_rank() + 1)\n"
        "dist.all_reduce(total)\n"
        "open(f'sum-{dist.get_rank()}', 'w').write(str(total.item()))\n"
        "dist.destroy_process_group()\n"
    )
    arguments = ("job", "mamba", "-N2", "--env", "NPROC_PER_NODE=2", "--wait", "--", "torchrun", "train.py")
    envkit(*arguments, env=cluster, cwd=tmp_path)
    assert [path.read_text() for path in tmp_path.glob("sum-*")] == ["10"] * 4


def source_package(folder, name, requires=(), setup=""):
    (folder / name).mkdir()
    (folder / name / f"{name}.py").write_text(f"NAME = {name!r}\n")
    (folder / name / "setup.py").write_text(f"{setup}\nimport setuptools\nsetuptools.setup()\n")
    (folder / name / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1"\n[tool.setuptools]\npy-modules = ["{name}"]\n'
        f'[build-system]\nrequires = {["setuptools", *requires]}\nbuild-backend = "setuptools.build_meta"\n'
    )


def test_build_compiles_in_jobs_that_wait_for_what_they_need_and_reports_a_failure(cluster, tmp_path):
    # The time makes these sources new to the cache.
    source_package(tmp_path, "first", setup=f"# {time.time()}")
    source_package(tmp_path, "second", requires=["first"], setup="import first")
    source_package(tmp_path, "broken", setup="raise RuntimeError('no such kernel')")
    sources = "".join(f'{name} = {{ path = "{name}" }}\n' for name in ("first", "second", "broken"))
    stack = tmp_path / "stack.toml"
    stack.write_text(
        f'python = "3.12"\ncuda = "13.0"\ngpus = ["sm_90"]\nplatforms = ["{os.uname().machine}"]\n'
        f'profile = "minimal"\ndependencies = ["first", "second", "broken"]\n[sources]\n{sources}'
    )
    failed = envkit("build", stack, "--slurm", "--time=47", env=cluster, cwd=tmp_path, status=1).stderr
    assert ask(cluster, "scontrol", "show", "job").count("TimeLimit=00:47:00") == 3
    assert failed.count("Submitted job") == 3
    assert "for broken ended as FAILED" in failed
    assert "no such kernel" in failed
    assert "for second" not in failed
    stack.write_text(
        stack.read_text().replace(', "broken"]', "]").replace('broken = { path = "broken" }', "")
    )
    envkit("lock", stack)
    done = envkit("build", stack, "--slurm", "--json", "--out", tmp_path / "out", env=cluster)
    assert "Submitted job" not in done.stderr
    assert json.loads(done.stdout)["compiled"] == []
