"""What Apptainer expects to find in a root file system: its scripts, the environment and mount points.

The same root also gets the files that enroot reads.
"""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from envkit.formats import enroot
from envkit.formats.nodes import File, Folder, Link, Node
from envkit.formats.squashfs.blocks import Store
from envkit.in_image.common import compat
from envkit.model.image_info import ImageInfo

HOME = ".singularity.d"
SHELL = ("/bin/bash",)
PASS_ON = ("/bin/sh", "-c", 'exec "$@"', "sh")
"""Ends an entry point that only sets variables, and so is no program of the image's."""

_ENVIRONMENT = "env/10-envkit.sh"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LOAD_ENVIRONMENT = f'for part in /{HOME}/env/*.sh; do . "$part"; done'
_ACTIONS = {
    "exec": 'exec "$@"',
    "run": f'exec /{HOME}/runscript "$@"',
    "shell": '[ -x /bin/bash ] && exec /bin/bash --norc "$@"\nexec /bin/sh "$@"',
    "start": f'kill -CONT 1\nexec /{HOME}/startscript "$@"',
    "test": "",
}


@dataclass(frozen=True)
class Launch:
    """How an image starts, in the terms of an OCI configuration."""

    env: Mapping[str, str]
    labels: Mapping[str, str]
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = SHELL
    workdir: str = ""

    @classmethod
    def of(cls, info: ImageInfo) -> "Launch":
        return cls(
            info.env, info.labels, info.entrypoint, info.command if info.own_command else SHELL, info.workdir
        )


def _variables(launch: Launch) -> dict[str, str]:
    """Those that a shell can set."""
    variables = sorted({"PATH": _DEFAULT_PATH, **launch.env}.items())
    return {name: value for name, value in variables if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)}


def _for_this_host(launch: Launch) -> list[str]:
    return [compat.FOR_A_SHELL] if compat.DRIVERS in launch.env else []


def _start(launch: Launch) -> str:
    """Shell code that runs the entry point with the script's arguments, or with the image's own.

    The image's own program starts in its working folder. A command that the user names does not.
    """
    has_program = launch.entrypoint and launch.entrypoint[-len(PASS_ON) :] != PASS_ON
    enter = f"cd {shlex.quote(launch.workdir)} || exit\n" if launch.workdir else ""
    if enter and not has_program:
        enter = f'[ "$#" -gt 0 ] || {enter}'
    return (
        f'{enter}[ "$#" -gt 0 ] || set -- {shlex.join(launch.command)}\n'
        f'{shlex.join(("exec", *launch.entrypoint))} "$@"'
    )


def _scripts(launch: Launch) -> dict[str, str]:
    exports = (f"export {name}={shlex.quote(value)}" for name, value in _variables(launch).items())
    bodies = {
        _ENVIRONMENT: "\n".join([*exports, *_for_this_host(launch)]),
        # Apptainer applies --env straight after the file of this name, and not at all without it.
        "env/99-base.sh": f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}/{HOME}/libs"',
        "runscript": _start(launch),
        "startscript": "",
        **{f"actions/{name}": f"{_LOAD_ENVIRONMENT}\n{body}" for name, body in _ACTIONS.items()},
    }
    return {name: f"#!/bin/sh\n{body}\n" for name, body in bodies.items()}


def inspection(launch: Launch) -> bytes:
    """What `apptainer inspect` prints. Stored in a SIF, it spares starting the container."""
    scripts = _scripts(launch)
    attributes = {
        "environment": {f"/{HOME}/{_ENVIRONMENT}": scripts[_ENVIRONMENT]},
        "labels": dict(launch.labels),
        "runscript": scripts["runscript"],
    }
    return json.dumps({"data": {"attributes": attributes}, "type": "container"}, sort_keys=True).encode()


def furnish(root: Folder, launch: Launch, store: Store) -> None:
    """Adds Apptainer's folder, enroot's files, and those mount points that the image lacks."""

    def file(text: str, mode: int = 0o644) -> File:
        data = text.encode(errors="replace")
        return File(mode, len(data), store([data], len(data)))

    root.children[HOME] = Folder()
    # A base image's /etc/environment lacks the image's PATH, so it is set aside.
    etc = root.children.get("etc")
    if isinstance(etc, Folder) and (own := etc.children.pop("environment", None)):
        etc.children.setdefault("environment.orig", own)
    labels = json.dumps(dict(launch.labels), indent=2, sort_keys=True)
    start = "\n".join([*_for_this_host(launch), _start(launch)])
    wanted: dict[str, Node] = {
        **{f"{HOME}/{name}": file(text, 0o755) for name, text in _scripts(launch).items()},
        f"{HOME}/labels.json": file(labels + "\n"),
        f"{HOME}/libs": Folder(),
        "singularity": Link(f"{HOME}/runscript"),
        **{name: Folder() for name in ("dev", "home", "proc", "root", "sys")},
        **{name: Folder(0o1777) for name in ("tmp", "var/tmp")},
        **{f"etc/{name}": file("") for name in ("fstab", "hosts", "resolv.conf")},
        "etc/environment": file(enroot.environment_file(_variables(launch))),
        "etc/rc": file(enroot.rc_script(_variables(launch), start), 0o755),
    }
    for path, node in wanted.items():
        *parents, name = path.split("/")
        folder: Node = root
        for parent in parents:
            if isinstance(folder, Folder):
                folder = folder.children.setdefault(parent, Folder())
        if isinstance(folder, Folder):
            folder.children.setdefault(name, node)
