"""The shipped stacks, read as plain TOML: importing the models or Typer would take longer than all else."""

import tomllib
from typing import Any

from envkit import shipped
from envkit.cli.table import print_table


def _read(name: str) -> dict[str, Any]:
    path = next(shipped.DEFINITIONS.glob(f"**/{name}.toml"))
    return tomllib.loads(path.read_text("utf-8"))


def describe(name: str) -> dict[str, Any]:
    own = settings = _read(name)
    while "extends" in settings:
        parent = _read(settings["extends"])
        settings = parent | {key: value for key, value in settings.items() if key != "extends"}
    return {
        "name": name,
        "platforms": settings["platforms"],
        "cuda": settings["cuda"],
        "locked": (shipped.LOCKFILES / f"{name}.lock").exists(),
        "untested": own.get("untested", False),
        "description": own.get("description", ""),
    }


def print_stacks() -> None:
    rows = []
    for stack in map(describe, shipped.stack_names()):
        state = ("locked" if stack["locked"] else "no lock") + ", untested" * stack["untested"]
        rows.append((stack["name"], ",".join(stack["platforms"]), stack["cuda"], state, stack["description"]))
    print_table(("NAME", "CPU", "CUDA", "STATE", "DESCRIPTION"), rows)
