"""The plan files of a rendered folder, and where a step finds its surroundings."""

import json
import os
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from ..compiling.build_wheel import Job
from ..root.finish import Finish

FORMAT = 1
LAYERS = ("system", "cuda", "packages", "stack")
"""Lowest first. The last holds what changes most: compiled wheels and envkit's own files."""

BUILDER = Path(__file__).resolve().parents[2]
"""Holds this code, and what `bootstrap.sh` made."""
SECRETS = Path("/run/secrets")
HOST = os.uname().machine
COMPILING = "envkit compiles"
"""A step prints this and a source's name. One that the engine has cached prints nothing."""


class StepError(Exception):
    pass


class File(TypedDict):
    origin: str
    """`local` for a file that lies beside the plan, named by its sha256."""
    path: str
    size: int
    sha256: str


class Part(TypedDict):
    name: str
    file: File | None
    """None for the wheel or program that the compile of this name makes."""
    placement: list[Any]
    bytecode: bool
    layer: str
    trim: NotRequired[list[str]]
    """The GPUs whose code to keep, if the rest is to go."""


class RootPlan(TypedDict):
    parts: list[Part]
    finish: Finish
    trimmed: NotRequired[bool]
    """Whether the root gets a report of what `trim` removed."""


class Git(TypedDict):
    url: str
    commit: str
    tag: str


class SourcePlan(TypedDict):
    name: str
    archive: File | None
    git: Git | None
    job: Job
    command: list[str]
    output: str
    """The pattern of the file that the command leaves in `dist/`."""


def setting(name: str, default: object) -> str:
    return os.environ.get(f"ENVKIT_{name}") or str(default)


def target() -> str:
    asked = setting("TARGET", HOST)
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(asked, asked)


def tools() -> Path:
    """The root with the locked Python that writes bytecode, the sandbox and the emulator."""
    return Path(setting("TOOLS", BUILDER / "tools"))


def read_plan(folder: Path) -> Any:
    """The plan for this machine and target. None if the step has nothing to do for that target."""
    for name in (f"{target()}-on-{HOST}.json", f"{target()}.json"):
        if (folder / name).exists():
            plan = json.loads((folder / name).read_bytes())
            if plan.get("format") != FORMAT:
                raise StepError(f"{name} is not a plan of format {FORMAT}. Run `envkit render` again.")
            if "refusal" in plan:
                raise StepError(plan["refusal"])
            return plan
    return None
