"""Follows the tutorial: writes its files and runs its commands, with a real Slurm and a real registry."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from envkit.model.platforms import host_cpu
from tests.helpers import engines
from tests.helpers.registry import running_registry
from tests.helpers.slurm import slurm
from tests.helpers.stacks import write_files

PAGE = (Path(__file__).parents[2] / "docs/start/tutorial.md").read_text()


@pytest.mark.slow
def test_every_command_does_what_the_page_says(tmp_path):
    said = ""
    with engines.apptainer() as apptainer, slurm() as cluster, running_registry() as registry:
        env = os.environ | apptainer | cluster | registry.env
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        page = PAGE.replace("registry.example.org", registry.host).replace("x86_64.sif", f"{host_cpu()}.sif")
        for language, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            if language not in ("sh", "console"):
                write_files(tmp_path, {text.split()[1]: text})
            for line in text.splitlines() if language == "sh" else ():
                done = subprocess.run(line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
                print(f"$ {line}\n{done.stdout}{done.stderr}", flush=True)
                assert bool(done.returncode) == line.endswith("# fails"), line
                said += done.stdout + done.stderr
    for promised in (
        "torch → sympy → mpmath",
        "zlib.h: No such file or directory",
        "rank 1 counts",
        "Reproduced.",
    ):
        assert promised in said
