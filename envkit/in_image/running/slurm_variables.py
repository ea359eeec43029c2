"""The variables that a Slurm command from a container gets: the host's, with the caller's changes.

So what envkit has set for this container, such as its PATH and its rank, stays here. Changes to variables
that are hidden from the host travel in one of their own, and take effect in the next container.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

CARRIED = "ENVKIT_CALLERS_VARIABLES"
_RECORD = "variables.json"
_OF_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_")


def take_carried(env: dict[str, str]) -> dict[str, str]:
    """Applies the changes of whoever submitted this container's command, and returns them."""
    carried: dict[str, str] = json.loads(env.pop(CARRIED, "{}"))
    env |= carried
    return carried


def record(folder: Path, env: Mapping[str, str], hidden: str, own: Iterable[str]) -> None:
    """Notes what the command starts with, as digests, since values may be tokens.

    A container drops the host's variables that match `hidden`, and sets those in `own` itself.
    """
    # The script that starts a container uses NNODES.
    pattern = "|".join([hidden, *own, "NNODES"])
    digests = {name: _digest(value) for name, value in env.items()}
    part = folder / f"{os.urandom(8).hex()}.partial"
    part.write_text(json.dumps({"given": digests, "carried": pattern}))
    part.replace(folder / _RECORD)


def changes(folder: Path, env: Mapping[str, str]) -> list[str]:
    """Lines of bash that turn the host's variables into those for the command."""
    recorded = json.loads((folder / _RECORD).read_bytes())
    given, stays_inside = recorded["given"], re.compile(recorded["carried"]).fullmatch
    changed = {
        name: value
        for name, value in env.items()
        if name.isidentifier() and name not in _OF_THE_SHELL and given.get(name) != _digest(value)
        # The image's Python points these at this node's kernel caches.
        if not value.endswith(f"/{name.lower()}") or f"/envkit-{os.getuid()}/" not in value
    }
    exported = {name: value for name, value in changed.items() if not stays_inside(name)}
    exported[CARRIED] = json.dumps({name: value for name, value in changed.items() if name not in exported})
    removed = [name for name in given if name.isidentifier() and name not in env and not stays_inside(name)]
    return [
        f"unset -v {' '.join(removed)}",
        *(f"export {name}={shlex.quote(value)}" for name, value in exported.items()),
    ]


def _digest(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:16]
