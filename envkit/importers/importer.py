"""The interface of an importer. Each is one module with an `IMPORTER`, and one line in `table.py`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envkit.importers.draft import Draft
from envkit.importers.foreign import MAX_SIZE
from envkit.model.foreign import lower_keys
from envkit.support.files import read_text, read_toml


@dataclass(frozen=True)
class Given:
    """The file that is to be imported. Its text is read once, so it may be a pipe."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name.lower()

    @functools.cached_property
    def text(self) -> str:
        return read_text(self.path, MAX_SIZE)

    @functools.cached_property
    def lines(self) -> list[str]:
        """Stripped, without blank lines and comment lines."""
        stripped = (line.strip() for line in self.text.split("\n"))
        return [line for line in stripped if line and not line.startswith("#")]

    @functools.cached_property
    def toml(self) -> dict[str, Any]:
        """With the top level's keys in lower case. Empty if the file's name is not that of a TOML file."""
        is_toml = self.name.endswith((".toml", ".lock")) and not self.name.startswith("requirements")
        return lower_keys(read_toml(self.path, MAX_SIZE)) if is_toml else {}


@dataclass(frozen=True)
class Importer:
    kind: str
    """How messages name such a file, with its article: "a Dockerfile"."""
    usual_names: tuple[str, ...]
    """What to look for in a project's folder, in lower case. A name may hold `*`."""
    recognises: Callable[[Given], bool]
    read: Callable[[Given, Draft], None]
    has_optional_parts: bool = False
    """Whether --extra, --group and --with-project mean something for it."""
    is_built: bool = False
    """Whether --build-arg and --context do."""
