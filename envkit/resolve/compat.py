"""Locks NVIDIA's forward-compatibility libraries, for a `driver` that is older than the stack's CUDA."""

import json
import logging
import re

from envkit.diagnose.drivers import DriverNeeds, verdict
from envkit.formats.elf import open_elf
from envkit.in_image.root.unpack import unpack_conda
from envkit.model.cuda import branch
from envkit.model.definition import Definition
from envkit.model.lock import Package, Use
from envkit.model.platforms import Cpu
from envkit.resolve import conda
from envkit.resolve.sets import Sets
from envkit.store.downloads import Downloader

log = logging.getLogger(__name__)

PACKAGE = "cuda-compat-impl"
"""Its version is that of the driver which the libraries come from."""
_NOTE = ".note.cuda.fwd_compatibility"


def lock_compat(
    definition: Definition, needed: str, channel: conda.Channel, downloader: Downloader, sets: Sets
) -> dict[Cpu, str]:
    """The branches that the libraries serve, for each CPU that gets them. `needed` runs all of the stack."""
    driver = definition.driver or ""
    if not verdict(DriverNeeds(definition.cuda or "", needed), driver):
        return {}
    served = {}
    for cpu in definition.platforms:
        if (kept := _kept(driver, needed, cpu, sets)) is None:
            packages, branches = _choose(driver, needed, channel.releases(cpu, PACKAGE), downloader)
            if packages:
                log.info(
                    "The %s image gets NVIDIA's forward-compatibility libraries %s. They are used on "
                    "data-centre GPUs with driver %s.",
                    *(cpu, packages[0].version, branches.replace(" ", ", ")),
                )
        else:
            packages, branches = kept
        sets.add(Use.compat(cpu), packages)
        if packages:
            served[cpu] = branches
    return served


def _kept(driver: str, needed: str, cpu: Cpu, sets: Sets) -> tuple[list[Package], str] | None:
    """What the old lock chose, if that was for the same drivers."""
    if not (sets.old and sets.whole) or sets.upgrades_name(PACKAGE):
        return None
    old = sets.old.stack
    if (old.oldest_driver, old.driver) != (driver, needed) or cpu not in old.platforms:
        return None
    return sets.old.select(Use.compat(cpu)), old.compat_drivers.get(cpu, "")


def _choose(
    driver: str, needed: str, releases: list[Package], downloader: Downloader
) -> tuple[list[Package], str]:
    """Later branches only drop old drivers, so the first that is new enough and has a list decides."""
    newest_of_branch = {branch(package.version): package for package in releases}
    for number, package in sorted(newest_of_branch.items()):
        if number >= branch(needed) and (supported := _supported(package, downloader)):
            older = [it for it in supported if it < branch(needed)]
            return ([package], " ".join(map(str, older))) if branch(driver) in older else ([], "")
    return [], ""


def _supported(package: Package, downloader: Downloader) -> list[int]:
    """The kernel modules that a libcuda accepts, which it lists as JSON in a note of its own."""
    with downloader.cache.scratch("lock") as scratch:
        unpack_conda(downloader.fetch(package), scratch, "/", r"cuda-compat/libcuda\.so.*")
        if not (library := scratch / "cuda-compat/libcuda.so.1").exists():
            return []
        with open_elf(str(library)) as elf:
            section = elf.sections.get(_NOTE)
            note = elf.data[section.offset : section.offset + section.size] if section else b""
    found = re.search(rb'"driver":\s*(\[[\d,\s]*\])', note)
    return sorted(json.loads(found[1])) if found else []
