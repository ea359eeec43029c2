"""A job does what was submitted, and `launch` does the same in an allocation."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from envkit.cluster.schedulers import job_is_active
from envkit.formats.image_files import read_image_info
from tests.cluster.test_slurm import ask, until
from tests.helpers import envkit, envkit_json
from tests.helpers.hello import hello_image
from tests.helpers.libraries import write
from tests.helpers.projects import write_project
from tests.helpers.slurm import slurm

ENVKIT = (sys.executable, "-m", "envkit")


def held(cluster, folder, image, *words):
    return envkit(
        "job", image, "--directive=--hold", "--submit", *words, env=cluster, cwd=folder
    ).stdout.strip()


def release(cluster, folder, job):
    """Returns the log, once the job has ended."""
    ask(cluster, "scontrol", "release", job)
    until(lambda: not ask(cluster, "squeue", "--noheader"))
    return (folder / f"slurm-{job}.out").read_text()


def commit_all(folder):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def test_waiting_for_an_array_gives_the_status_and_log_of_the_task_that_failed(cluster, tmp_path):
    code = "echo task $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID == 1 ? 5 : 0))"
    arguments = ("job", hello_image("sif"), "--directive=--array=0-2%1", "--wait", "--json", "--")
    done = envkit(*arguments, "bash", "-c", code, env=cluster, cwd=tmp_path, status=5)
    result = json.loads(done.stdout)
    assert result["log"] == f"{tmp_path}/slurm-{result['job']}_1.out"
    assert len(list(tmp_path.glob("slurm-*.out"))) == 3
    assert "1 of the array's 3 tasks failed: 1." in done.stderr


def test_waiting_shows_why_a_job_is_pending_and_outlasts_a_requeue(cluster, tmp_path):
    code = "if [[ $SLURM_RESTART_COUNT ]]; then exit 6; fi; touch started; sleep 600"
    argv = [*ENVKIT, "job", hello_image("sif"), "--directive=--hold", "--wait", "--", "bash", "-c", code]
    with subprocess.Popen(
        argv, env=os.environ | cluster, cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as child:

        def line_with(text):
            return next(line for line in child.stderr if text in line)

        job = re.search(r"Job (\d+)", line_with("is pending: JobHeldUser"))[1]
        ask(cluster, "scontrol", "release", job)
        assert f"{tmp_path}/slurm-{job}.out" in line_with("is running")
        until((tmp_path / "started").exists)
        ask(cluster, "scontrol", "requeue", job)
        line_with("is pending")
        # Slurm itself waits two minutes, so that nothing of the first run can reach the second.
        ask(cluster, "scontrol", "update", f"JobId={job}", "StartTime=now+5")
        assert child.wait(180) == 6, child.stderr.read()


def test_a_queued_job_outlives_a_rebuild_and_a_prune_and_says_what_it_runs(cluster, tmp_path, monkeypatch):
    env = cluster | {"ENVKIT_CACHE_DIR": tmp_path / "cache"}
    commit = commit_all(write(tmp_path / "work/notes").parent)
    image = shutil.copy(hello_image("sif"), tmp_path / "image.sif")
    job = held(env, tmp_path / "work", image, "-N2", "--", "printenv", "ENVKIT_IMAGE_ID")
    write(tmp_path / "new", "a later build").replace(image)
    envkit("cache", "prune", "--max-size=0", env=env)
    monkeypatch.setenv("SLURM_CONF", cluster["SLURM_CONF"])
    assert job_is_active("slurm", job)
    id = read_image_info(hello_image("sif")).id
    log = release(cluster, tmp_path / "work", job).splitlines()
    assert log == [f"envkit: image {id}, commit {commit}, network tcp", id, id]
    assert job_is_active("slurm", job) is False


def test_a_snapshot_runs_the_files_as_they_were_and_returns_the_output(cluster, tmp_path):
    code = """
import lab.words, os
os.mkdir("out")
for name in ("out/said", "data/said"):
    open(name, "w").write(f"{lab.words.WORD} {open('data/set').read()} {os.getcwd()}")
"""
    files = {"train.py": code, "lab/words.py": "WORD = 'old'", ".gitignore": "data\n", "data/set": "early"}
    for name, text in files.items():
        write(tmp_path / name, text)
    commit = commit_all(tmp_path)
    job = held(cluster, tmp_path, hello_image("sif"), "--snapshot", "--", "python", "train.py")
    (tmp_path / "train.py").unlink()
    write(tmp_path / "lab/words.py", "WORD = 'new'")
    write(tmp_path / "data/set", "late")
    assert f"commit {commit}," in release(cluster, tmp_path, job)
    assert [(tmp_path / name / "said").read_text() for name in ("out", "data")] == [
        f"old late {tmp_path}"
    ] * 2
    assert not (tmp_path / "train.py").exists()
    assert "new" in (tmp_path / "lab/words.py").read_text()


def test_launch_in_a_script_of_ones_own_starts_each_node_and_passes_on_a_signal(cluster, tmp_path):
    code = 'trap "echo $RANK $WORLD_SIZE $MASTER_ADDR $SLURM_CPUS_PER_TASK $CC >seen-$RANK; exit 0" USR1'
    code += "; touch ready-$RANK; while sleep 0.1 || :; do :; done"
    launch = shlex.join([*ENVKIT, "launch", str(hello_image("sif"))])
    script = f"""#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --cpus-per-task=1
{launch} -N1 -- sh -c 'echo $NNODES >first; exit 4'; echo $? >>first
CC=icc exec {launch} --env CC -- bash -c {shlex.quote(code)}
"""
    job = ask(
        cluster, "sbatch", "--parsable", f"--chdir={tmp_path}", write(tmp_path / "mine.sh", script)
    ).strip()
    until(lambda: len(list(tmp_path.glob("ready-*"))) == 2 or not ask(cluster, "squeue", "--noheader"))
    assert (tmp_path / "first").read_text() == "1\n4\n"
    ask(cluster, "scancel", "--batch", "--signal=USR1", job)
    until(lambda: not ask(cluster, "squeue", "--noheader"))
    assert [(tmp_path / f"seen-{n}").read_text() for n in "01"] == [f"{n} 2 127.0.0.1 2 icc\n" for n in "01"]
    ended = re.search(r"ExitCode=(\S+)", ask(cluster, "scontrol", "show", "job", job))[1]
    assert ended == "0:0", (tmp_path / f"slurm-{job}.out").read_text()


def test_launch_outside_an_allocation_says_what_to_do():
    assert "salloc" in envkit("launch", hello_image("sif"), "--", "true", status=2).stderr


@pytest.fixture(scope="module")
def gpu_cluster(apptainer):
    with slurm(gpus=True) as env:
        yield env | apptainer


def in_allocation(cluster, folder, options, *words):
    argv = ["salloc", "--quiet", *options.split(), *ENVKIT, *map(str, words)]
    done = subprocess.run(argv, env=os.environ | cluster, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_job_from_a_job_takes_none_of_its_sizes(gpu_cluster, tmp_path):
    words = (
        "job",
        hello_image("sif"),
        "--wait",
        "--",
        "sh",
        "-c",
        "echo $SLURM_CPUS_PER_TASK $SLURM_GPUS >seen",
    )
    in_allocation(gpu_cluster, tmp_path, "-c1 --gpus=1", *words)
    assert (tmp_path / "seen").read_text() == "2\n"


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["--gpus=4", "--ntasks-per-node=2 --gpus-per-task=1", "--gres=gpu:2"])
@pytest.mark.parametrize("nodes", [1, 2])
def test_launch_gives_a_nodes_task_all_its_gpus_however_they_were_asked_for(
    gpu_cluster, tmp_path, asked, nodes
):
    words = (
        "launch",
        hello_image("sif"),
        f"-N{nodes}",
        "--",
        "sh",
        "-c",
        "echo $CUDA_VISIBLE_DEVICES $NPROC_PER_NODE",
    )
    assert in_allocation(gpu_cluster, tmp_path, f"-N2 {asked}", *words) == "0,1 2\n" * nodes


@pytest.mark.slow
def test_check_blames_no_healthy_node_of_a_job_that_counts_its_gpus_together(gpu_cluster, tmp_path):
    real = shutil.which("apptainer")
    write(tmp_path / "apptainer", f'#!/bin/sh\n[ $SLURMD_NODENAME = node1 ] && exec {real} "$@"').chmod(0o755)
    arguments = ("check", hello_image("sif"), "--slurm", "-N2", "--no-gpu", "--directive=--gpus=4")
    env = gpu_cluster | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert envkit_json(*arguments, env=env, status=1)["bad_nodes"] == ["node2"]


@pytest.mark.slow
def test_a_projects_saved_script_builds_its_image_and_imports_the_snapshot(cluster, tmp_path):
    write_project(tmp_path, table=f'[tool.envkit.env]\nMADE = "{time.time()}"\n')
    module = write(tmp_path / "src/lab/__init__.py", "print('old')")
    done = envkit(
        "job", "--snapshot", "--out=job.sh", "python", "-c", "import lab", env=cluster, cwd=tmp_path
    )
    assert "will build the image first" in done.stderr
    module.write_text("print('new')")
    job = ask(cluster, "sbatch", "--parsable", "--hold", f"--chdir={tmp_path}", tmp_path / "job.sh").strip()
    assert release(cluster, tmp_path, job).endswith("\nold\n")
