"""What an audit reports."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Severity
    file: str
    """A path in the image, or on the host for a virtual environment."""
    message: str


def some(words: list[str], shown: int = 3) -> str:
    """The first few of a list that may be long."""
    rest = f" and {len(words) - shown} more" if len(words) > shown else ""
    return ", ".join(words[:shown]) + rest
