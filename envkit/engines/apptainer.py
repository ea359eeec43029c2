"""Apptainer, through its client: spython's `build` starts sudo by default and keeps no log."""

import os
from pathlib import Path

from envkit import process
from envkit.engines.job import Job, installed, require_answer, unusable
from envkit.platforms import host_cpu


def find_apptainer() -> str:
    require_answer("apptainer", [installed("apptainer"), "--version"])
    return installed("apptainer")


def build_with_apptainer(client: str, job: Job) -> Path:
    if job.cpu != host_cpu():
        raise unusable(f"Apptainer builds only for its own CPU, which is {host_cpu()} and not {job.cpu}.")
    for name in ("downloads", "tmp"):
        (job.scratch / name).mkdir()
    passed = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    passed |= {"ENVKIT_JOBS": str(job.jobs or "")}
    env = {f"APPTAINERENV_{name}": value for name, value in passed.items()}
    words: process.Argv = [
        *(client, "build", f"--bind={job.secrets}:/run/secrets:ro,{job.scratch}/downloads:/run/downloads"),
        *(job.scratch / "image", "apptainer.def"),
    ]
    job.run("Building", words, {"APPTAINER_TMPDIR": str(job.scratch / "tmp"), **os.environ, **env})
    return job.scratch / "image"
