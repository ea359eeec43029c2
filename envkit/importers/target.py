"""The Python and the CPUs of the new stack, by which the project's markers are judged."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from envkit.importers.known import known
from envkit.model.platforms import CPUS, Cpu, host_cpu, marker_environment
from envkit.support.errors import InputError

OLDEST_PYTHON = "3.11"
_PYTHONS = ("3.13", OLDEST_PYTHON, "3.14", "3.15")
_LATE_PATCH = 99


@dataclass
class Target:
    """The first to say wins, so the user's options come before the project's files."""

    python: str = ""
    platforms: tuple[Cpu, ...] = ()
    cuda: str = ""
    reasons: dict[str, str] = field(default_factory=dict)
    """A key of the definition, to where its value came from."""

    def suggest_python(self, allowed: SpecifierSet, reason: str) -> bool:
        """False if `allowed` holds no Python that envkit supports."""
        series = (known().default_python, *_PYTHONS)
        exact = [f"{minor}.{patch}" for minor in series for patch in range(_LATE_PATCH // 2, -1, -1)]
        fitting = [minor for minor in series if f"{minor}.{_LATE_PATCH}" in allowed]
        # A series means its newest patch, so a range that ends before that needs an exact version.
        fitting += [version for version in exact if version in allowed]
        if fitting and not self.python:
            self.python, self.reasons["python"] = fitting[0], reason
        return bool(fitting)

    def has_python(self, allowed: SpecifierSet) -> bool:
        return bool(self.python) and self._full_python in allowed

    @property
    def _full_python(self) -> str:
        return ".".join([*(self.python or known().default_python).split("."), str(_LATE_PATCH)][:3])

    def suggest_platforms(self, cpus: Iterable[Cpu], reason: str) -> None:
        if not self.platforms and (found := tuple(sorted(set(cpus)))):
            self.platforms, self.reasons["platforms"] = found, reason

    def suggest_environments(self, markers: Iterable[str], reason: str) -> None:
        """Markers that never mention the CPU say nothing about it."""
        naming = [marker for marker in markers if "platform_machine" in marker]
        self.suggest_platforms((c for c in CPUS if any(self.holds_on(m, c) for m in naming)), reason)

    def suggest_wheels(self, names: Iterable[str], reason: str) -> None:
        """Takes the CPU and the Python from file names or tags, where they all agree."""
        text = " ".join(names)
        if len(cpus := [cpu for cpu in CPUS if re.search(rf"linux\w*_{cpu}", text)]) == 1:
            self.suggest_platforms(cpus, reason)
        if len(minors := set(re.findall(r"\bcp3(\d+)-cp3", text))) == 1:
            self.suggest_python(SpecifierSet(f"==3.{minors.pop()}.*"), reason)

    @property
    def cpus(self) -> tuple[Cpu, ...]:
        return self.platforms or (host_cpu(),)

    def holds(self, marker: Marker | str | None, **names: str | frozenset[str]) -> bool:
        return any(self.holds_on(marker, cpu, **names) for cpu in self.cpus)

    def holds_on(self, marker: Marker | str | None, cpu: Cpu, **names: str | frozenset[str]) -> bool:
        if not marker:
            return True
        environment = marker_environment(cpu, self._full_python)
        try:
            return Marker(str(marker)).evaluate({**environment, **names})
        except (ValueError, KeyError, RecursionError):
            raise InputError(f"Cannot evaluate the marker `{str(marker)[:200]}`.") from None
