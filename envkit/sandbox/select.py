"""Choosing a runner that works on this machine."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.sandbox.apptainer import Apptainer
from envkit.sandbox.bubblewrap import Bubblewrap
from envkit.sandbox.builtin import Builtin
from envkit.sandbox.cures import no_runner_error, start_failure
from envkit.sandbox.engines import installed
from envkit.sandbox.podman import Podman
from envkit.sandbox.runner import Bind, Runner, Sandbox, Workspace
from envkit.support.errors import EnvkitError, InputError
from envkit.support.wording import did_you_mean

if TYPE_CHECKING:
    from envkit.model.config import RunnerName

log = logging.getLogger(__name__)

RUNNERS: tuple[RunnerName, ...] = ("bubblewrap", "builtin", "apptainer", "podman", "docker")
_NAMESPACES = RUNNERS[:2]


def parse_runner(text: str) -> RunnerName:
    word = text.strip().lower()
    for name in RUNNERS:
        if name == {"bwrap": "bubblewrap", "singularity": "apptainer"}.get(word, word):
            return name
    raise InputError(
        f"Unknown runner '{text}'.{did_you_mean(word, RUNNERS)}", remedy=f"Use one of {', '.join(RUNNERS)}."
    )


def select_runner(cache: Workspace, *, name: RunnerName | None = None, isolated: bool = True) -> Runner:
    """The runner that `name` or the config asks for, else the first that can start such a sandbox.

    None comes from a lock, which may be someone else's.
    """
    name = name or cache.config.runner
    # The built-in runner makes the same sandbox as bubblewrap, and stands in where that is not installed.
    names = RUNNERS if name is None else _NAMESPACES if name == "bubblewrap" else (name,)
    reasons: dict[str, EnvkitError] = {}
    if runner := _first_that_starts(cache, names, isolated, reasons):
        return runner
    raise no_runner_error(name, reasons, isolated)


def namespace_runner(cache: Workspace) -> Runner | None:
    """An isolating runner that starts in milliseconds, if this host allows one."""
    return _first_that_starts(cache, _NAMESPACES, True, {})


def _first_that_starts(
    cache: Workspace, names: Iterable[RunnerName], isolated: bool, reasons: dict[str, EnvkitError]
) -> Runner | None:
    """Fills `reasons` with why the others did not."""
    for name in names:
        try:
            return _proven(_make(name, cache), cache, isolated)
        except EnvkitError as error:
            log.debug("%s cannot be used: %s", name, error.message)
            reasons[name] = error
    return None


def _make(name: RunnerName, cache: Workspace) -> Runner:
    if name == "bubblewrap":
        return Bubblewrap(cache, (installed("bwrap"),))
    if name == "docker":
        from envkit.sandbox.docker import Docker

        return Docker(cache)
    return Builtin(cache) if name == "builtin" else Apptainer(cache) if name == "apptainer" else Podman(cache)


def system_binds() -> tuple[Bind, ...]:
    """The host's own programs and libraries."""
    folders = [Path("/", name) for name in ("usr", "bin", "lib", "lib64", "nix") if os.path.isdir(f"/{name}")]
    return tuple(Bind(folder.resolve(), str(folder)) for folder in folders)


def _proven(runner: Runner, cache: Workspace, isolated: bool) -> Runner:
    """Starts the host's own `env` in a container, since being installed says little."""
    with cache.small_scratch("probe") as scratch:
        (scratch / "root").mkdir()
        with (scratch / "log").open("wb") as output:
            status = runner.run(
                Sandbox(scratch / "root", ("/usr/bin/env",), {}, system_binds(), "/", isolated), output
            )
        if status:
            raise start_failure((scratch / "log").read_bytes(), status)
    return runner
