"""The one step that runs a package's code: patches `/build/source` and builds a wheel into `/build/dist`.

The host's Python runs this, and starts the target's Python for the package's build backend.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NotRequired, TypedDict

from ..common import layout
from ..common.resources import jobs_for
from . import downloads
from .notes import note

_LOAD_BACKEND = """\
import functools, importlib, json, os, sys
name, settings, out, *paths = sys.argv[1:]
sys.path[:1] = map(os.path.abspath, paths)
module, _, names = name.partition(":")
backend = functools.reduce(getattr, filter(None, names.split(".")), importlib.import_module(module))
settings = json.loads(settings) or None
"""
_BUILD = _LOAD_BACKEND + "backend.build_wheel(out, settings)"
_ASK = f"""{_LOAD_BACKEND}
from importlib.metadata import distributions
from packaging.requirements import Requirement
def is_missing(wanted):
    versions = [found.version for found in distributions(name=wanted.name)]
    applies = not wanted.marker or wanted.marker.evaluate()
    return applies and not any(wanted.specifier.contains(it, prereleases=True) for it in versions)
asked = backend.get_requires_for_build_wheel(settings)
with open(out, "w") as stream:
    json.dump([text for text in asked if is_missing(Requirement(text))], stream)
"""


class Job(TypedDict):
    subdirectory: str
    patches: list[str]
    env: dict[str, str]
    """The whole environment. `{jobs}` in a value is filled in here."""
    memory_per_job: float
    config_settings: NotRequired[dict[str, str | list[str]]]
    downloads: NotRequired[list[downloads.Download]]


def _backend_command(code: str, job: Job, project: Path, out: Path) -> list[str]:
    import tomllib

    file = project / "pyproject.toml"
    table = tomllib.loads(file.read_text("utf-8-sig")).get("build-system", {}) if file.exists() else {}
    backend = table.get("build-backend", "setuptools.build_meta:__legacy__")
    settings = json.dumps(job.get("config_settings", {}))
    return [layout.PYTHON, "-c", code, backend, settings, str(out), *table.get("backend-path", [])]


def _name_missing_requirements(job: Job, project: Path, env: dict[str, str]) -> None:
    """Only after a failure: asking runs setup.py again, and many builds work without all that they ask."""
    answer = Path(layout.BUILD, "missing.json")
    answer.unlink(missing_ok=True)
    subprocess.run(_backend_command(_ASK, job, project, answer), cwd=project, env=env, capture_output=True)
    if answer.exists() and (missing := json.loads(answer.read_text() or "[]")):
        print("The build backend also asks for:", ", ".join(missing), file=sys.stderr)
        note("requirements", missing=missing)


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
    downloads.offer(job.get("downloads", []), build / "source", env)
    status = subprocess.call(_backend_command(_BUILD, job, project, build / "dist"), cwd=project, env=env)
    if status > 0:
        _name_missing_requirements(job, project, env)
    return status


if __name__ == "__main__":
    sys.exit(main())
