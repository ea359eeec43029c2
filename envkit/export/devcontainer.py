"""A devcontainer.json, beside the rendered Dockerfile that it builds. Opening it needs no envkit."""

import json
import logging
import re
from pathlib import Path

from envkit.export.request import Export
from envkit.in_image.common import layout
from envkit.model.platforms import NAMES
from envkit.render.folder import render
from envkit.support.errors import InputError
from envkit.support.files import read_text, write_text

log = logging.getLogger(__name__)

_RECIPES = "envkit"
_WRITTEN_BY = "envkit export --format devcontainer"


def write_devcontainer(job: Export) -> list[Path]:
    """The user's edits stay: of an earlier export's devcontainer.json, only the CPU changes."""
    earlier = read_text(job.out) if job.out.exists() else None
    if earlier is not None and _WRITTEN_BY not in earlier:
        raise InputError(
            f"Will not replace {job.out}: envkit did not write it.",
            remedy="Move it, or choose another --out.",
        )
    if job.locked.lock.stack.profile == "minimal":
        log.warning('An editor\'s server needs tar, sed and grep, which `profile = "minimal"` leaves out.')
    render(job.locked, job.out.parent / _RECIPES, job.image.cache, [job.cpu])
    platform = f"--platform=linux/{NAMES[job.cpu].debian}"
    settings = {
        "name": job.plain_name,
        "build": {"dockerfile": f"{_RECIPES}/Dockerfile", "context": _RECIPES, "options": [platform]},
        "hostRequirements": {"gpu": "optional"},
        # Docker's own 64 MB of shared memory is too little for data loaders and NCCL.
        "runArgs": [platform, "--ipc=host"],
        "customizations": {
            "envkit": {"writtenBy": _WRITTEN_BY},
            "vscode": {
                "extensions": ["ms-python.python"],
                "settings": {"python.defaultInterpreterPath": layout.PYTHON},
            },
        },
    }
    text = re.sub(r"--platform=linux/\w+", platform, earlier or json.dumps(settings, indent=2) + "\n")
    if text != earlier:
        write_text(job.out, text)
    return [job.out, job.out.parent / _RECIPES / "Dockerfile"]
