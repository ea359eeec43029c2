"""What every export format is given."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.images.interface import AnyImage
from envkit.model.locked import Locked
from envkit.model.platforms import Cpu

Trimmed = Mapping[str, Sequence[Mapping[str, object]]]
"""For each package, the files that `trim-gpu-code` changed: `path`, `original_sha256` and `sha256`."""

ENVKIT_COMMAND = f"{shlex.quote(sys.executable)} -P -m envkit"
"""Starts this envkit from a shell script, whatever PATH and the working folder are by then."""


@dataclass(frozen=True)
class Export:
    image: AnyImage
    builder: Builder
    """For the slow work that a format may ask for, once it has checked its input."""
    out: Path
    scratch: Path
    variants: bool = False

    @property
    def locked(self) -> Locked:
        return self.builder.locked

    @property
    def cpu(self) -> Cpu:
        return self.builder.cpu

    @property
    def plain_name(self) -> str:
        """The stack's name, as a word that no tool reads as a path, an option or a variable."""
        return re.sub(r"[^A-Za-z0-9_.+-]+", "-", self.locked.name).strip(".-")[:100] or "stack"
