"""The keyword arguments of `job`, `launch` and `check`. Each has the meaning of the command's option."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from envkit.container.options import RunSettings
from envkit.support.errors import InputError
from envkit.support.files import StrPath


class QueueSettings(TypedDict, total=False):
    """What the scheduler is asked for."""

    site: str | None
    account: str | None
    queue: str | None
    time: str | None
    directives: Sequence[str]


class _NodeSettings(RunSettings, total=False):
    gpus_per_node: int | None
    network: str | None


class _TaskSettings(_NodeSettings, total=False):
    cpus_per_node: int | None
    runtime: str | None
    launch: str
    snapshot: bool
    clean_kernels: bool


class LaunchSettings(_TaskSettings, total=False):
    site: str | None
    nodes: int | None
    """The default is all of the allocation's."""


class JobSettings(_TaskSettings, QueueSettings, total=False):
    nodes: int
    name: str
    scheduler: str | None
    group: str | None
    filesystems: str | None
    out: StrPath | None
    submit: bool
    wait: bool


class CheckSettings(_NodeSettings, QueueSettings, total=False):
    nodes: int
    gpu: bool
    only: Sequence[str]
    timeout: float | None
    junit: StrPath | None
    slurm: bool


def require_queue_settings(settings: QueueSettings, slurm: bool) -> None:
    if unknown := sorted(settings.keys() - QueueSettings.__optional_keys__):
        raise TypeError(f"Unknown keyword argument '{unknown[0]}'.")
    if not slurm and (given := [name for name, value in settings.items() if value]):
        option = "--" + given[0].removesuffix("s")
        raise InputError(f"{option} goes only with --slurm.", remedy=f"Add --slurm, or drop {option}.")


def run_part(settings: Mapping[str, Any], kind: Any) -> RunSettings:
    """Those that `Image.run` also takes. Unknown ones stay too, for `read_settings` to refuse."""
    own = kind.__optional_keys__ - RunSettings.__optional_keys__
    return cast(RunSettings, {name: value for name, value in settings.items() if name not in own})
