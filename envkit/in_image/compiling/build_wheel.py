"""The one step that runs a package's code: patches `/build/source` and builds a wheel into `/build/dist`.

The host's Python runs this, and starts the target's Python for the package's build backend.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

from ..common import layout
from ..common.resources import jobs_for

_CALL_BACKEND = """\
import functools, importlib, os, sys
backend, dist, *paths = sys.argv[1:]
sys.path[:1] = map(os.path.abspath, paths)
module, _, names = backend.partition(":")
functools.reduce(getattr, filter(None, names.split(".")), importlib.import_module(module)).build_wheel(dist)
"""


class Job(TypedDict):
    subdirectory: str
    patches: list[str]
    env: dict[str, str]
    """The whole environment. `{jobs}` in a value is filled in here."""
    memory_per_job: float


def _backend(project: Path) -> list[str]:
    import tomllib

    file = project / "pyproject.toml"
    table = tomllib.loads(file.read_text("utf-8-sig")).get("build-system", {}) if file.exists() else {}
    backend = table.get("build-backend", "setuptools.build_meta:__legacy__")
    return [backend, f"{layout.BUILD}/dist", *table.get("backend-path", [])]


def build_environment(job: Job) -> tuple[dict[str, str], str]:
    """Makes the folders that a build writes to. Returns its variables, and how many compilers may run."""
    jobs = os.environ.get("ENVKIT_JOBS") or str(jobs_for(job["memory_per_job"]))
    env = {name: value.replace("{jobs}", jobs) for name, value in job["env"].items()}
    os.umask(0o022)
    for folder in (Path(layout.BUILD, "dist"), Path(env["HOME"])):
        folder.mkdir(exist_ok=True)
    return env, jobs


def main() -> int:
    build = Path(layout.BUILD)
    job: Job = json.loads((build / "job.json").read_bytes())
    env, _ = build_environment(job)
    for patch in job["patches"]:
        command = ["patch", "-p1", "--batch", "--forward", "--no-backup-if-mismatch"]
        if subprocess.run(command, input=patch.encode(), cwd=build / "source", env=env).returncode:
            print("error: a patch does not apply to this source", file=sys.stderr)
            return 1
    project = build / "source" / job["subdirectory"]
    return subprocess.call([layout.PYTHON, "-c", _CALL_BACKEND, *_backend(project)], cwd=project, env=env)


if __name__ == "__main__":
    sys.exit(main())
