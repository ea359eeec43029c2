"""The audit from start to end, and the list of what each file is built for."""

import dataclasses
import functools
from collections.abc import Collection
from typing import NamedTuple

from envkit import progress
from envkit.audit.environment import environment_findings
from envkit.audit.finding import Finding
from envkit.audit.hardware import hardware_faults
from envkit.audit.inventory import Inventory
from envkit.audit.libraries import LibraryCheck
from envkit.audit.loader import Loader
from envkit.audit.severity import Judge
from envkit.audit.subject import Subject
from envkit.audit.symbols import SymbolCheck
from envkit.cache import Cache
from envkit.image.info import Unpacked


class Target(NamedTuple):
    file: str
    kind: str
    cpu: str
    alignment: int
    cubins: list[str]
    ptx: list[str]
    distribution: str


def audit_root(image: Unpacked, cache: Cache) -> list[Finding]:
    """Judges an image for its own CPU and GPUs. The causes that it allows become warnings."""
    return audit(Subject.of_image(image), cache, image.info.allow)


def audit(subject: Subject, cache: Cache, allow: Collection[str] = ()) -> list[Finding]:
    """Errors come first."""
    with progress.step("Auditing") as step:
        inventory = Inventory(subject, cache)
        loader = Loader(inventory)
        loads = loader.load_all()
        libraries, symbols = LibraryCheck(inventory), SymbolCheck(inventory, loads, loader.python)
        hardware = functools.cache(lambda binary: list(hardware_faults(binary, subject)))
        faults = {
            load.entry: [
                *(fault for binary in load.needs if binary.judged for fault in hardware(binary)),
                *libraries.faults(load),
                *symbols.faults(load),
            ]
            for load in loads
        }
        found = {*Judge(loader, loads, faults).findings(), *environment_findings(inventory, loader)}
        step.summary = f"Audited {len(inventory.binaries)} ELF files"
    findings = (dataclasses.replace(f, severity="warning") if f.cause in allow else f for f in found)
    return sorted(findings, key=lambda f: (f.severity, f.file, f.cause, f.message))


def list_targets(subject: Subject, cache: Cache) -> list[Target]:
    """Every ELF file with code for a CPU."""
    return [
        Target(
            b.path, b.facts.kind, b.facts.cpu, b.facts.alignment, b.facts.cubins, list(b.facts.ptx), b.owner
        )
        for b in Inventory(subject, cache).binaries
        if b.facts.cpu
    ]
