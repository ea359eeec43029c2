"""The one description of what a command sees. Runners and job runtimes only translate it."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from envkit.container import host
from envkit.container.folders import HostFolders, host_folders
from envkit.container.options import RunOptions, editable_binds, editable_variable, parse_binds
from envkit.model.config import Config
from envkit.model.image_info import ImageInfo
from envkit.sandbox.runner import Bind
from envkit.support.errors import InputError

log = logging.getLogger(__name__)

PATH_VARIABLES = (
    *("HOME", "TMPDIR", "ENVKIT_JIT_DIR", "SLURM_TMPDIR", "XDG_CACHE_HOME", "HF_HOME"),
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
"""The folders and certificates that the host names in these are shown, wherever they are."""
_APPTAINER_BINDS = ("SINGULARITY_BINDPATH", "SINGULARITY_BIND", "APPTAINER_BINDPATH", "APPTAINER_BIND")


@dataclass(frozen=True)
class Container:
    """It holds rules where the answer depends on the host, since a job's nodes are not this machine."""

    workdir: str
    host_folders: HostFolders
    binds: tuple[Bind, ...]
    """Of two at one place, the later counts."""
    apptainer_binds: tuple[Bind, ...]
    """From APPTAINER_BIND, which Apptainer reads for itself."""
    image_env: Mapping[str, str]
    env: Mapping[str, str]
    """The user's, which win over all others."""
    passed: tuple[str, ...]
    """Variables that keep the host's value, although they are `hidden`."""

    @property
    def hidden(self) -> str:
        """Matches the names of the host's variables that stay outside. Shell functions stay outside too."""
        own = (name for name in self.image_env if name.isidentifier() and not host.LEAKS.fullmatch(name))
        return "|".join([host.LEAKS.pattern, *own])

    def binds_for(self, runtime: str) -> list[Bind]:
        return [*(() if runtime == "apptainer" else self.apptainer_binds), *self.binds]


def describe(
    info: ImageInfo, in_image: Iterable[str], options: RunOptions, config: Config, *, here: bool = False
) -> Container:
    """`in_image` are the image's own paths. `here` says that it starts on this machine, and not in a job."""
    folder = host.working_folder()
    usual, for_apptainer = parse_binds(config.binds, must_exist=False), _apptainer_binds()
    if here:
        usual, for_apptainer = _existing(usual), _existing(for_apptainer)
    binds = (*host.folder_binds([folder]), *usual, *editable_binds(options.editable), *options.binds)
    mounted = [it for it in (folder, os.environ.get("HOME")) if it and it != "/"]
    return Container(
        workdir=os.path.normpath(os.path.join(folder, options.pwd or ".")),
        host_folders=host_folders(in_image, (*for_apptainer, *binds), mounted),
        binds=binds,
        apptainer_binds=for_apptainer,
        image_env={**info.env, "SHELL": "/bin/bash", "ENVKIT_IMAGE_ID": info.id},
        env={**editable_variable(options.editable), **options.env},
        passed=options.passed,
    )


def _apptainer_binds() -> tuple[Bind, ...]:
    binds: list[Bind] = []
    for name in _APPTAINER_BINDS:
        for text in filter(None, os.environ.get(name, "").split(",")):
            try:
                binds += parse_binds([text], must_exist=False)
            except InputError:
                log.warning("Only Apptainer can follow '%s' in %s.", text, name)
    return tuple(binds)


def _existing(binds: tuple[Bind, ...]) -> tuple[Bind, ...]:
    """One config serves a login node and the compute nodes, which may have other folders."""
    for bind in binds:
        if not os.path.exists(bind.host):
            log.warning("%s is not on this machine, so it is not bound.", bind.host)
    return tuple(bind for bind in binds if os.path.exists(bind.host))
