"""What an image says about itself, so that it runs and checks with no definition at hand."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from envkit.model.base import Model
from envkit.model.fields import Platform

FORMAT = 1


class ImageInfo(Model):
    """Stored at `layout.IMAGE_INFO`. It holds no stack name, since a renamed lock gives the same image."""

    format: int = FORMAT
    id: str
    """Twelve hex digits that tell this image from others."""
    lock_digest: str
    description: str = ""
    platform: Platform
    python: str
    cuda: str
    gpus: tuple[str, ...]
    env: dict[str, str] = Field(default_factory=dict)
    labels: dict[str, str] = Field(default_factory=dict)
    jit_caches: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    """Modules that must import."""
    compiled: tuple[str, ...] = ()
    """Distributions that envkit built. The top-level modules of those without `imports` are in that list."""
    checks: dict[str, str] = Field(default_factory=dict)
    """A package's or file's name, to the path of its check file in the image."""
    allow: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """What it runs when it is given no command. Without one, that is a shell."""
    entrypoint: tuple[str, ...] = ()
    """What an engine's `run` puts before its arguments, or else before `command`."""
    user: str = ""
    workdir: str = ""
    """Where `command` starts."""
    driver: str = ""
    """The NVIDIA driver of the newest toolkit that it holds. Empty in older images."""
    trimmed: bool = False
    """Whether prebuilt libraries have lost their code for other GPUs than `gpus`."""

    @property
    def own_command(self) -> tuple[str, ...]:
        return (*self.entrypoint, *self.command)


@dataclass(frozen=True)
class Unpacked:
    """An image as a folder on the host. Treat it as read-only: its files are shared with the cache."""

    info: ImageInfo
    root: Path
