"""Reads why uv failed, and turns that into an error with a cause and a remedy."""

import errno
import functools
import re

from envkit.model.platforms import Cpu
from envkit.support.errors import FetchError, InputError

# The second kind of line is about envkit's own overlay index, and suggests an option that envkit lacks.
_NOISE = re.compile(r"warning:|\s*hint: .* was found on file:\S*/overlay")
_YANKED = re.compile(r"([\w.-]+)(?:\{[^}]*\})?==(\S+) was yanked")
_DAMAGED_WHEEL = re.compile(
    r"Failed to (?:unzip wheel|read from zip)|invalid package format|Invalid zip|has invalid metadata",
    re.IGNORECASE,
)


class NeedsMetadata(Exception):
    """uv needs the requirements of a source archive, and was not allowed to run its code."""

    def __init__(self, name: str, version: str, output: str) -> None:
        self.name, self.version, self.output = name, version, output


class Unresolvable(InputError):
    """uv finds no versions that meet the requirements. `output` is its own explanation."""

    def __init__(self, subject: str, cpu: Cpu, output: str, *, remedy: str, cause: str = "") -> None:
        why = re.sub(r"error: No solution found.*\n\s*cause: ", "", output)
        super().__init__(f"{subject} cannot be resolved for {cpu}:\n{why}", remedy=remedy, cause=cause)
        self.output = output

    @property
    def missing(self) -> list[str]:
        """The packages that no index has."""
        return re.findall(
            r"([\w.-]+)(?:\[[^]]*\])?(?:\{[^}]*\})? was not found in the package registry", self.output
        )

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", self.output))


def lacks_dates(output: str) -> bool:
    """Whether `--exclude-newer` hid a file because its index gives no date for it."""
    return "is missing an upload date" in output


def unknown_extras(output: str) -> list[tuple[str, str]]:
    """Each package with an extra that something asks for and that it does not have."""
    return re.findall(r"The package `([\w.-]+)==\S+` does not have an extra named `([\w.-]+)`", output)


def yanked_pins(output: str) -> list[tuple[str, str]]:
    """The yanked releases that some package requires exactly."""
    return [
        (name, version)
        for name, version in _YANKED.findall(output)
        if re.search(rf"depends? on {re.escape(name)}(\{{[^}}]*\}})?=={re.escape(version)}\b", output)
    ]


def as_error(output: str, subject: str, cpu: Cpu) -> Exception:
    text = "\n".join(line for line in output.splitlines() if not _NOISE.match(line)).strip()
    if "Resource temporarily unavailable" in text:
        return OSError(errno.EAGAIN, "uv cannot start a thread")
    found = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", text)
    if found and "build backend" in text.lower():
        return NeedsMetadata(found[1], found[2], text)
    unresolvable = functools.partial(Unresolvable, subject, cpu, text)
    if _DAMAGED_WHEEL.search(text):
        return unresolvable(remedy="The index holds a damaged wheel. Require another version.")
    if "No solution found" not in text and re.search(r"Failed to (fetch|download)|Request failed", text):
        return FetchError(text, remedy="Check the network, or set `pypi` under [mirrors] in envkit's config.")
    if re.search(rf"manylinux_2_\d+_{cpu}", text.partition("available for")[2]):
        remedy = 'Its wheels need a newer glibc: set `debian = "trixie"`, or choose an older version.'
        return unresolvable(remedy=remedy, cause="glibc-too-old")
    if needed := re.search(r"(?:depends? on|requires?) Python ?>=(3\.\d+)", text):
        remedy = f'Set `python = "{needed[1]}"`, or choose versions that run on this Python.'
        return unresolvable(remedy=remedy)
    if re.search(r"no wheels with a matching|no usable wheels", text):
        remedy = f"Choose a version that has a wheel for {cpu}, give it a source, or drop that platform."
        return unresolvable(remedy=remedy, cause="no-wheel-for-platform")
    return unresolvable(remedy="Correct the name, loosen a pin, or use `override-dependencies`.")
