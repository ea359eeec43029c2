"""A job's nodes start from the kernels of earlier jobs."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from envkit.cluster.job import Job
from envkit.cluster.kernels import job_kernels
from envkit.container.description import describe
from envkit.container.options import RunOptions
from envkit.model.lock_file import read_lock
from envkit.plan.image import image_info
from envkit.sandbox.runner import Bind
from envkit.support import shipped
from tests.cluster.test_slurm import ask, until
from tests.helpers import envkit
from tests.helpers.hello import hello_image
from tests.helpers.libraries import write


def test_kernels_outlive_a_job_that_is_killed_at_its_time_limit_until_a_clean_start(cluster, tmp_path):
    def job(script, *options):
        """Each has a new folder on its nodes, as at sites that make one for each job."""
        (node := tmp_path / f"node{len(list(tmp_path.glob('node*')))}").mkdir()
        env = cluster | {"SLURM_TMPDIR": node, "ENVKIT_CACHE_DIR": tmp_path / "cache"}
        return envkit(
            "job", image, *options, "--", "bash", "-c", script, env=env, cwd=tmp_path
        ).stdout.strip()

    image = hello_image("sif")
    compiles = """
trap '' TERM; echo "$CUDA_CACHE_PATH" >"$CUDA_CACHE_PATH/kernel$RANK"; sleep 3; touch "ready$RANK"
until [ -e saved ]; do sleep 0.2; done
"""
    number = job(compiles, "-N2", "--submit")
    until(lambda: len(list(tmp_path.glob("ready*"))) == 2)
    ask(cluster, "scontrol", "update", f"JobId={number}", "EndTime=now")
    until(lambda: list(tmp_path.glob("cache/*/kernels/*/*.zip")))
    (tmp_path / "saved").touch()
    until(lambda: not ask(cluster, "squeue", "--noheader"))
    assert "DUE TO TIME LIMIT" in next(tmp_path.glob(f"*{number}.out")).read_text()
    shutil.rmtree(tmp_path / "node0")
    job('cd "$CUDA_CACHE_PATH" && [ "$(cat kernel0)" = "$PWD" ] && [ -e kernel1 ]', "--wait")
    job('[ -z "$(ls "$CUDA_CACHE_PATH")" ]', "--wait", "--clean-kernels")
    assert not list(tmp_path.glob("cache/*/kernels/*/*.zip"))


@pytest.fixture
def keys(cache):
    lock = read_lock(shipped.LOCKFILES / "vllm.lock")
    info = image_info(lock, "x86_64")

    def of(**options):
        job = Job(("true",), describe(info, (), RunOptions(**options), cache.config))
        return job_kernels(replace(job, editable=options.get("editable", ())), lock, info, cache)["keys"]

    return of


def test_a_cache_whose_owner_is_being_edited_is_not_kept(keys, tmp_path):
    write(tmp_path / "fork/flashinfer/__init__.py")
    write(tmp_path / "flashinfer-experiments/train/__init__.py")
    usual = keys()
    assert keys(editable=(tmp_path / "flashinfer-experiments",)) == usual
    assert usual.keys() - keys(editable=(tmp_path / "fork",)).keys() == {
        "FLASHINFER_WORKSPACE_BASE",
        "VLLM_CACHE_ROOT",
    }
    bind = Bind(tmp_path, "/opt/venv/lib/python3.12/site-packages/triton/backends")
    assert "TRITON_CACHE_DIR" not in keys(binds=(bind,))


def test_added_packages_and_snapshots_move_only_the_keys_that_they_bear_on(keys):
    usual = keys()

    def moved(**options):
        return {name for name, key in keys(**options).items() if key != usual[name]}

    assert moved(env={"ENVKIT_WITH": "rich==14.0"}) == set()
    assert moved(env={"ENVKIT_WITH": "flashinfer-cubin==0.7"}) == {
        "FLASHINFER_WORKSPACE_BASE",
        "VLLM_CACHE_ROOT",
    }
    snapshot = moved(binds=(Bind(Path("/project/copy"), "/project"),))
    assert "TORCH_EXTENSIONS_DIR" in snapshot
    assert "TRITON_CACHE_DIR" not in snapshot
