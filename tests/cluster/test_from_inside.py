"""Slurm's commands in a container, on a real Slurm. The image has none of its own."""

import json
import signal

import pytest

from tests.cluster.test_slurm import AWKWARD, ask, until
from tests.helpers import envkit
from tests.helpers.hello import hello_image
from tests.helpers.libraries import write
from tests.helpers.slurm import slurm

REPORT = """
import json, os, sys
json.dump({"argv": sys.argv[2:], "prefix": sys.prefix, **os.environ}, open(sys.argv[1] + ".part", "w"))
os.rename(sys.argv[1] + ".part", sys.argv[1] + ".json")
"""


@pytest.fixture(scope="module")
def cluster(apptainer):
    """A requeued job waits until its credential has expired, which takes two minutes by default."""
    with slurm(more="AuthInfo=cred_expire=15") as env:
        yield env | apptainer


def run(cluster, folder, script, *options, **keywords):
    arguments = ("run", hello_image("sif"), *options, "--", "bash", "-c", script, "bash", *AWKWARD)
    return envkit(*arguments, env=cluster, cwd=folder, **keywords)


def report(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_a_handler_requeues_its_own_job_as_lightning_does(cluster, tmp_path):
    code = """
import os, signal, subprocess, time
if os.environ.get("SLURM_RESTART_COUNT"):
    open("second", "w").close()
else:
    job = os.environ["SLURM_JOB_ID"]
    signal.signal(signal.SIGUSR1, lambda *_: subprocess.call(["scontrol", "requeue", job]))
    open("first", "w").close()
    time.sleep(600)
"""
    arguments = ("job", hello_image("sif"), "--submit", "--", "python", "-c", code)
    job = envkit(*arguments, env=cluster | {"ENVKIT_JIT_DIR": tmp_path}, cwd=tmp_path).stdout.strip()
    until((tmp_path / "first").exists)
    (relay,) = tmp_path.glob("envkit-slurm.*")
    assert relay.stat().st_mode & 0o777 == 0o700
    ask(cluster, "scancel", "--signal=USR1", job)
    until((tmp_path / "second").exists)
    until(lambda: not ask(cluster, "squeue", "--noheader"))
    assert not list(tmp_path.glob("envkit-slurm.*"))


def test_queries_have_the_hosts_output_and_status(cluster, tmp_path):
    script = """
job=$(sbatch --parsable --hold --wrap true)
squeue --noheader --format='%j %T' --job "$job"; scancel "$job"
scontrol show hostnames 'n[1-3]' | head -n 1
scontrol show job 99999; echo "scontrol $?"
sacct --version
echo 'echo no interpreter' | sbatch; echo "sbatch $?"
"""
    done = run(cluster, tmp_path, script)
    version = ask(cluster, "sacct", "--version").strip()
    assert done.stdout.splitlines() == ["wrap PENDING", "n1", "scontrol 1", version, "sbatch 1"]
    assert "Invalid job id" in done.stderr
    assert "does not look like a batch script" in done.stderr


def test_a_script_and_its_steps_run_in_the_same_image_with_the_callers_variables(cluster, tmp_path):
    write(tmp_path / "report.py", REPORT)
    write(
        tmp_path / "my job.sh",
        """#!/usr/bin/env bash
#SBATCH --nodes=2

#SBATCH --comment=directive
python report.py batch "$@"
export NNODES=mine
srun -N 2 --label --ntasks-per-n 1 sh -c 'python report.py "task$SLURM_PROCID"'
echo input | srun -n1 -N1 cat >echoed
srun -n 1 -N 1 sh -c 'exit 7'
""",
    )
    script = """
export ADDED=1 GIVEN=changed PYTHONPATH=/mine; unset REMOVED
python -c 'import os, sys; os.execvp("sbatch", sys.argv[1:])' sbatch --wait -t 5 'my job.sh' "$@"
"""
    env = cluster | {"REMOVED": "1", "CUDNN_HOME": "/host"}
    run(env, tmp_path, script, "--env=GIVEN=first", "--env=KEPT=1", status=7)
    batch, *tasks = (report(tmp_path, name) for name in ("batch", "task0", "task1"))
    assert (batch["argv"], batch["SLURM_JOB_NAME"]) == (AWKWARD, "my job.sh")
    assert [(task["SLURMD_NODENAME"], task["NNODES"]) for task in tasks] == [
        ("node1", "mine"),
        ("node2", "mine"),
    ]
    expected = {"prefix": "/opt/venv", "ADDED": "1", "GIVEN": "changed", "KEPT": "1", "PYTHONPATH": "/mine"}
    for seen in (batch, *tasks):
        assert expected.items() <= seen.items()
        assert not {"REMOVED", "CUDNN_HOME", "RANK"} & seen.keys()
        assert "/cuda_cache_path-" in seen["CUDA_CACHE_PATH"], "it is not the cache that jobs keep"
    assert (tmp_path / "echoed").read_text() == "input\n"


def test_a_task_starts_a_step_and_a_job_that_take_none_of_its_sizes(cluster, tmp_path):
    write(tmp_path / "report.py", REPORT)
    script = """
[ "$RANK" = 1 ] || exit 0
srun --nodes=1 --ntasks=2 sh -c 'python report.py "step$SLURM_PROCID"' || exit
sbatch --wrap='python report.py next'
"""
    envkit("job", hello_image("sif"), "-N2", "--wait", "--", "sh", "-c", script, env=cluster, cwd=tmp_path)
    until((tmp_path / "next.json").exists)
    step, later = report(tmp_path, "step1"), report(tmp_path, "next")
    assert step["ENVKIT_IMAGE_ID"] == later["ENVKIT_IMAGE_ID"]
    assert (later["prefix"], later["SLURM_NNODES"]) == ("/opt/venv", "1")
    assert not {"SLURM_NTASKS", "SLURM_CPUS_PER_TASK", "MASTER_ADDR", "RANK", "PET_NNODES"} & later.keys()


def test_a_signal_for_the_batch_script_reaches_it_and_an_ended_srun_ends_its_step(cluster, tmp_path):
    script = """#!/bin/bash
trap 'kill -s KILL $step; touch warned' USR1
srun sh -c 'touch ready; exec sleep 600' & step=$!
wait
while squeue --noheader --steps --format=%j | grep -qx sh; do sleep 0.5; done
touch finished
"""
    job = run(cluster, tmp_path, "sbatch --parsable", input=script).stdout.strip()
    until((tmp_path / "ready").exists)
    ask(cluster, "scancel", "--batch", f"--signal={signal.SIGUSR1.name}", job)
    until((tmp_path / "finished").exists)
    assert (tmp_path / "warned").exists()


def test_a_script_that_starts_its_own_containers_is_submitted_as_it_is(cluster, tmp_path):
    arguments = ("job", hello_image("sif"), "--out=job.sh", "--", "sh", "-c", "echo $RANK >rank")
    envkit(*arguments, env=cluster, cwd=tmp_path)
    run(cluster, tmp_path, "sbatch --wait job.sh")
    assert (tmp_path / "rank").read_text() == "0\n"


@pytest.mark.slow
def test_submitit_runs_a_function_on_two_nodes_and_requeues_at_its_signal(cluster, tmp_path):
    code = """
import os, signal, subprocess, sys, time, submitit

class Work(submitit.helpers.Checkpointable):
    def __call__(self):
        here = submitit.JobEnvironment()
        if not os.environ.get("SLURM_RESTART_COUNT"):
            open(f"ready{here.global_rank}", "w").close()
            time.sleep(600)
        return sys.prefix, os.environ["SLURMD_NODENAME"], os.environ["ENVKIT_IMAGE_ID"]

executor = submitit.AutoExecutor("logs")
assert executor.cluster == "slurm"
executor.update_parameters(nodes=2, timeout_min=30)
job = executor.submit(Work())
while not (os.path.exists("ready0") and os.path.exists("ready1")):
    time.sleep(0.2)
subprocess.check_call(["scancel", "--signal=USR2", job.job_id])
image = os.environ["ENVKIT_IMAGE_ID"]
assert job.results() == [("/opt/venv", node, image) for node in ("node1", "node2")]
"""
    arguments = ("run", hello_image("sif"), "--with=submitit", "--", "python", "-c", code)
    envkit(*arguments, env=cluster, cwd=tmp_path, timeout=900)
