"""The audit from start to end, and the list of what each file is built for."""

import functools
from collections.abc import Collection
from typing import NamedTuple

from envkit.diagnose.audit.compiled import compiled_findings
from envkit.diagnose.audit.environment import environment_findings
from envkit.diagnose.audit.hardware import hardware_faults
from envkit.diagnose.audit.inventory import Inventory
from envkit.diagnose.audit.libraries import LibraryCheck
from envkit.diagnose.audit.loader import Loader
from envkit.diagnose.audit.origins import image_lock, with_chains
from envkit.diagnose.audit.run_time_compilers import extension_hints
from envkit.diagnose.audit.severity import Judge
from envkit.diagnose.audit.subject import Subject
from envkit.diagnose.audit.symbols import SymbolCheck
from envkit.diagnose.finding import Finding, settle
from envkit.model.image_info import Unpacked
from envkit.store.cache import Cache
from envkit.support import progress


class Target(NamedTuple):
    file: str
    kind: str
    cpu: str
    alignment: int
    cubins: list[str]
    ptx: list[str]
    distribution: str


def audit_root(image: Unpacked, cache: Cache) -> list[Finding]:
    """Judges an image for its own CPU and GPUs. The faults that its `allow` names become warnings."""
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
        judge = Judge(loader, loads, faults, essential=symbols.sole_suppliers)
        found = {*judge.findings(), *environment_findings(inventory, loader)}
        if lock := image_lock(subject):
            found.update(compiled_findings(inventory, lock))
            for site in inventory.sites:
                found.update(extension_hints(inventory, site, lock.recipes))
            found = {with_chains(finding, lock, subject.cpu) for finding in found}
        step.summary = f"Audited {len(inventory.binaries)} ELF files"
    return settle(sorted(found, key=lambda f: (f.file, f.cause, f.message)), allow)


def list_targets(subject: Subject, cache: Cache) -> list[Target]:
    """Every ELF file with code for a CPU."""
    return [
        Target(
            b.path, b.facts.kind, b.facts.cpu, b.facts.alignment, b.facts.cubins, list(b.facts.ptx), b.owner
        )
        for b in Inventory(subject, cache).binaries
        if b.facts.cpu
    ]
