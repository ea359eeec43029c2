"""The one description of what a command sees. Runners and job runtimes only translate it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from envkit.container import host
from envkit.container.options import RunOptions, editable_binds, editable_variable, parse_binds
from envkit.model.config import Config
from envkit.model.image_info import ImageInfo
from envkit.sandbox.runner import Bind


@dataclass(frozen=True)
class Container:
    """What is known before a host is. The host that starts it adds what `container.host` lists."""

    workdir: str
    binds: tuple[Bind, ...]
    """Of two at one place, the later counts."""
    image_env: Mapping[str, str]
    """These win over the host's variables."""
    env: Mapping[str, str]
    """The user's, which win over all others."""


def describe(info: ImageInfo, options: RunOptions, config: Config) -> Container:
    here = host.working_folder()
    return Container(
        workdir=os.path.normpath(os.path.join(here, options.pwd or ".")),
        binds=(
            *host.folder_binds([here]),
            *parse_binds(config.binds, must_exist=False),
            *editable_binds(options.editable),
            *options.binds,
        ),
        image_env={**info.env, "SHELL": "/bin/bash", "ENVKIT_IMAGE_ID": info.id},
        env={**editable_variable(options.editable), **options.env},
    )
