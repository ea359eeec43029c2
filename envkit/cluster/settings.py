"""The keyword arguments of `Image.job` and `Image.check`. Each has the meaning of the command's option."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from envkit.container.options import RunSettings
from envkit.support.files import StrPath


class ClusterSettings(RunSettings, total=False):
    nodes: int
    site: str | None
    gpus_per_node: int | None
    account: str | None
    queue: str | None
    time: str | None
    network: str | None
    directives: Sequence[str]


class JobSettings(ClusterSettings, total=False):
    name: str
    cpus_per_node: int | None
    scheduler: str | None
    runtime: str | None
    launch: str
    group: str | None
    filesystems: str | None
    out: StrPath | None
    submit: bool
    wait: bool


class CheckSettings(ClusterSettings, total=False):
    gpu: bool
    only: Sequence[str]
    timeout: float | None
    junit: StrPath | None
    slurm: bool


def run_part(settings: Mapping[str, Any], kind: Any) -> RunSettings:
    """Those that `Image.run` also takes. Unknown ones stay too, for `read_settings` to refuse."""
    own = kind.__optional_keys__ - RunSettings.__optional_keys__
    return cast(RunSettings, {name: value for name, value in settings.items() if name not in own})
