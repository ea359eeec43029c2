"""The table of networks, and what NCCL needs to use each."""

import functools
import re
import tomllib

from pydantic import Field

from envkit.model.base import Model
from envkit.support import shipped


class Network(Model):
    title: str
    nccl_net: str
    logged_as: re.Pattern[str]
    provider: str = ""
    """libfabric's name for it. A network that has one needs NCCL's plugin."""
    devices: tuple[str, ...] = ()
    library_folders: tuple[str, ...] = ()
    data_folders: tuple[str, ...] = ()
    """The plugin reads files there, by their paths on the host."""
    env: dict[str, str] = Field(default_factory=dict)


class Table(Model):
    plugins: tuple[str, ...]
    plugin_stack: re.Pattern[str]
    opened_later: tuple[str, ...]
    never_brought: re.Pattern[str]
    """Job scripts use it too, so it keeps to POSIX's syntax."""
    nccl_packages: tuple[str, ...]
    verbs_packages: tuple[str, ...]
    mpi: dict[str, str]
    networks: dict[str, Network]


@functools.cache
def table() -> Table:
    return Table.model_validate(tomllib.loads((shipped.DATA / "fabrics.toml").read_text()))
