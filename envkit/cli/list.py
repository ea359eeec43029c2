"""This command reads the TOML files directly: importing the models would take longer than all the rest."""

import tomllib
from typing import Any

from envkit import shipped
from envkit.cli.terminal import JsonFlag, emit, print_table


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


def command(json: JsonFlag = False) -> None:
    """List the shipped stacks."""
    stacks = [describe(name) for name in shipped.stack_names()]
    if json:
        emit({"stacks": stacks})
        return
    rows = []
    for stack in stacks:
        state = ("locked" if stack["locked"] else "no lock") + ", untested" * stack["untested"]
        rows.append((stack["name"], ",".join(stack["platforms"]), stack["cuda"], state, stack["description"]))
    print_table(("NAME", "CPU", "CUDA", "STATE", "DESCRIPTION"), rows)
