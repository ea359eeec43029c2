"""What a runner is asked to do. Compiling, running and checking all go through this."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from envkit.model.config import Config


class Bind(NamedTuple):
    host: Path
    inside: str
    writable: bool = False


@dataclass(frozen=True)
class Sandbox:
    """A command in a read-only root, as the calling user, with /proc and /dev and otherwise only `binds`."""

    root: Path
    """A folder, which is never written to. Apptainer also takes a SIF."""
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    """The whole environment."""
    binds: tuple[Bind, ...] = ()
    cwd: str = "/"
    isolated: bool = True
    """No network, no devices and no sight of other processes, as a compile needs."""
    gpu: bool = False
    """Pass the GPUs' and InfiniBand's device files, where the runner would hide them."""


class Workspace(Protocol):
    """What a runner needs of the cache."""

    @property
    def config(self) -> "Config": ...

    def scratch(self, label: str) -> AbstractContextManager[Path]: ...

    def small_scratch(self, label: str) -> AbstractContextManager[Path]: ...


class Runner(Protocol):
    name: str

    def run(self, sandbox: Sandbox, output: IO[bytes] | None = None) -> int:
        """Returns the exit status. Without `output`, the command has the caller's standard streams."""
