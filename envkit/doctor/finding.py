"""One thing that is wrong with this machine, or wrong for a stack."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from envkit.causes import catalogue


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Literal["error", "warning"]
    message: str

    @property
    def remedy(self) -> str:
        return catalogue()[self.cause].remedy


def settle(findings: Iterable[Finding], allowed: Collection[str]) -> list[Finding]:
    """Errors first. A cause that the stack allows is only a warning."""
    judged = (replace(found, severity="warning") if found.cause in allowed else found for found in findings)
    return sorted(dict.fromkeys(judged), key=lambda found: found.severity)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(found.severity == "error" for found in findings)
