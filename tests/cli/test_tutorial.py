"""Follows the tutorial: writes its files and runs its commands, with a real Slurm and a real registry."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envkit.model.platforms import host_cpu
from tests.helpers import engines
from tests.helpers.manual import examples, follow
from tests.helpers.registry import running_registry
from tests.helpers.slurm import slurm


@pytest.mark.slow
def test_every_command_does_what_the_page_says(tmp_path):
    with engines.apptainer() as apptainer, slurm() as cluster, running_registry() as registry:
        env = os.environ | apptainer | cluster | registry.env
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        run = functools.partial(
            subprocess.run, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        here = {"registry.example.org": registry.host, "x86_64.sif": f"{host_cpu()}.sif"}
        said = follow(examples("docs/start/tutorial.md"), tmp_path, run, here)
    for promised in (
        "torch → sympy → mpmath",
        "zlib.h: No such file or directory",
        "rank 1 counts",
        "Reproduced.",
    ):
        assert promised in said
