"""PBS and Pyxis are not installed anywhere that these tests run, so their launchers are stand-ins."""

import json
import os
import re
import subprocess

import pytest

from tests.helpers import envkit
from tests.helpers.hello import hello_image
from tests.helpers.jobs import PBSDSH, programs

PROFILE = """
[sites.default]
account = "proj-1"
queue = "gpu"
time = "02:00:00"
gpus-per-node = 4
cpus-per-gpu = 16
directives = ["--constraint=h100"]

[sites.other]
scheduler = "pbs"
queue = "regular-g"
modules = ["apptainer/1.4"]
binds = ["/usr/share:/site:ro"]
env = { NCCL_DEBUG = "INFO" }
"""


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "config.toml").write_text(PROFILE)
    return {"ENVKIT_CONFIG": tmp_path / "config.toml"}


def test_the_default_profile_gives_the_directives_and_options_override_it(profile):
    script = envkit("job", hello_image("sif"), "-N3", "--queue=debug", "--", "true", env=profile).stdout
    assert [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")] == [
        *("--job-name=envkit", "--nodes=3", "--ntasks-per-node=1", "--cpus-per-task=64", "--gres=gpu:4"),
        *("--account=proj-1", "--partition=debug", "--time=02:00:00", "--constraint=h100"),
    ]


def test_a_script_for_a_stack_is_written_without_building_and_says_how_to_build(tmp_path):
    done = envkit(
        "job", "hello-cuda", "--out", tmp_path / "job.sh", "--", "true", env={"ENVKIT_CACHE_DIR": tmp_path}
    )
    assert "envkit build" in done.stderr
    assert "envkit build" in (tmp_path / "job.sh").read_text()
    assert not list(tmp_path.rglob("*.sif"))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--site=otter"], "Did you mean 'other'?"),
        (["--scheduler=lsf"], "'slurm' or 'pbs'"),
        (["--account", "a\n#SBATCH -N9"], "may hold only"),
        (["--directive", "--mem=1\nreboot"], "not one line"),
        (["--site=other", "--runtime=pyxis"], "plug-in of Slurm"),
        (["--runtime=pyxis"], "--format squashfs"),
    ],
)
def test_bad_settings_are_refused_and_no_script_is_written(profile, tmp_path, options, said):
    arguments = ("job", hello_image("sif"), *options, "--out", tmp_path / "job.sh", "--", "true")
    assert said in envkit(*arguments, env=profile, status=2).stderr
    assert not (tmp_path / "job.sh").exists()


def test_a_pbs_script_starts_the_image_once_on_each_host_and_returns_a_failure(apptainer, profile, tmp_path):
    code = 'echo $PBS_NODENUM $PET_NNODES $MASTER_ADDR $NCCL_DEBUG $(ls -d /site) "$KEPT" > $RANK'
    code += "; exit $((RANK * 7))"
    arguments = ("job", hello_image("sif"), "--site=other", "-N2", "--out=job.sh", "--", "bash", "-c", code)
    envkit(*arguments, env=profile, cwd=tmp_path)
    assert "#PBS -l select=2\n#PBS -l place=scatter\n#PBS -q regular-g\n" in (tmp_path / "job.sh").read_text()
    (tmp_path / "nodes").write_text("first\nfirst\nsecond\n")
    env = programs(tmp_path / "bin", pbsdsh=PBSDSH, module=f'#!/bin/sh\necho "$@" > {tmp_path}/loaded')
    env |= {"PBS_NODEFILE": str(tmp_path / "nodes"), "PBS_JOBID": "0089[2].server", "KEPT": "a 'b'"}
    done = subprocess.run(
        [tmp_path / "job.sh"], env=os.environ | apptainer | env, capture_output=True, text=True
    )
    assert done.returncode == 7, done.stderr
    assert [(tmp_path / rank).read_text() for rank in "01"] == [
        f"{n} 2 first INFO /site a 'b'\n" for n in "02"
    ]
    assert (tmp_path / "loaded").read_text() == "load apptainer/1.4\n"


def test_a_pyxis_script_hands_srun_the_image_the_mounts_and_the_gpus(tmp_path):
    image = hello_image("squashfs")
    arguments = ("job", image, "--runtime=pyxis", "--bind=/data:/in:ro", "--json", "--", "true")
    (tmp_path / "job.sh").write_text(json.loads(envkit(*arguments, cwd=tmp_path).stdout)["script"])
    srun = '#!/bin/bash\n[[ $* == *envkit-survey* ]] && exec "${@: -3}"\n'
    srun += 'printf "%s\\n" "$@" "$NVIDIA_DRIVER_CAPABILITIES"; exit 4'
    env = programs(tmp_path / "bin", srun=srun, scontrol="#!/bin/sh\necho node1")
    env |= {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "node1"}
    done = subprocess.run(["bash", tmp_path / "job.sh"], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 4
    given = dict(line.partition("=")[::2] for line in done.stdout.splitlines())
    assert image.samefile(given["--container-image"])
    assert (given["--container-workdir"], "compute,utility" in given) == (str(tmp_path), True)
    mounts = set(given["--container-mounts"].split(","))
    assert {"/data:/in:ro", "/tmp:/tmp", "/srv:/srv", f"{tmp_path}:{tmp_path}"} <= mounts


def test_a_default_script_is_short():
    assert len(envkit("job", hello_image("sif"), "--", "true").stdout.splitlines()) < 100


def test_no_value_of_a_variable_is_in_a_script_or_in_a_file_that_others_can_read(tmp_path):
    (tmp_path / "config.toml").write_text('[sites.default]\nenv = { HF_TOKEN = "secret-1" }\n')
    env = {
        "ENVKIT_CONFIG": tmp_path / "config.toml",
        "ENVKIT_CACHE_DIR": tmp_path / "cache",
        "KEY": "secret-3",
    }
    options = ("--env=APPTAINER_DOCKER_PASSWORD=secret-2", "--env=KEY", "--out=job.sh")
    envkit("job", hello_image("sif"), *options, "--", "true", env=env, cwd=tmp_path)
    files = [path for path in (tmp_path / "job.sh", *tmp_path.glob("cache/*/job-files/*")) if path.is_file()]
    holding = {path: set(re.findall(r"secret-\d", path.read_text())) for path in files}
    assert set().union(*holding.values()) == {"secret-1", "secret-2"}
    assert {path.stat().st_mode & 0o077 for path in files if holding[path]} == {0}
