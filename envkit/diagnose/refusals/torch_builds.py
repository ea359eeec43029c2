"""Which torch a prebuilt wheel is for, where its requirements do not say."""

import functools
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit.diagnose.refusals.refusal import Refusal
from envkit.model.lock import Package

CAUSE = "torch-abi-mismatch"
_LABEL = re.compile(r"\+.*(?:(?:torch|pt)\.?(\d)\.(\d+)|pt(2)(\d+)(?:cu|cpu))")
"""As in `1.0+cu12torch2.8cxx11abiTRUE`, `2.8+cu.13.0.torch.2.11` and `2.1+pt28cu128`."""


@functools.cache
def _table() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def other_torch(name: str, version: str, torch: str) -> str:
    """The versions of torch that a wheel is built for, such as `==2.8.*`, unless `torch` is among them."""
    needed = [it for versions, it in _table().get(name, {}).items() if _admits(versions, version)]
    if found := _LABEL.search(version):
        needed = [f"=={'.'.join(filter(None, found.groups()))}.*"]
    return next((it for it in needed if not _admits(it, torch)), "")


def _admits(specifier: str, version: str) -> bool:
    return Version(version).base_version in SpecifierSet(specifier)


def label_faults(wheels: Sequence[Package], torch: str) -> Iterator[Refusal]:
    for wheel in wheels if torch else ():
        # Some projects put the label in the file's name alone, and some in its metadata alone.
        in_name = wheel.filename.split("-")[1].partition("+")[2]
        version = (
            f"{Version(wheel.version).public}+{in_name}" if _LABEL.search(f"+{in_name}") else wheel.version
        )
        if needed := other_torch(wheel.name, version, torch):
            yield Refusal(
                f"{wheel.filename} is built for torch{needed}, and the stack has torch {torch}.",
                remedy=f"Leave the version of {wheel.name} open, let envkit compile it from its source, "
                f"or require torch{needed}.",
                cause=CAUSE,
                packages=[wheel.name],
            )
