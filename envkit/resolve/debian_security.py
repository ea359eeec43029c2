"""Debian pins that have a security update: finding them, and moving them alone."""

import contextlib
import datetime
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from envkit.model.lock import Lock, Package
from envkit.model.platforms import CPUS, NAMES, Cpu
from envkit.resolve import debian
from envkit.resolve.sets import Sets
from envkit.resolve.system import system
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.errors import FetchError
from envkit.support.files import holds_json, sha256_json
from envkit.support.wording import some

log = logging.getLogger(__name__)


def security_updates(
    pins: Iterable[Package], versions: Callable[[Cpu], Mapping[str, str]]
) -> dict[Package, str]:
    """Each pin that is older than the security archive's package, with that one's version."""
    debs, found = [pin for pin in pins if pin.origin.startswith("debian")], {}
    for cpu in CPUS if debs else ():
        offered = versions(cpu)
        for pin in debs:
            newest = offered.get(pin.name, pin.version)
            if debian.fits(pin, cpu) and newest != pin.version and _is_later(newest, pin.version):
                found[pin] = newest
    return found


def _is_later(first: str, second: str) -> bool:
    from debian.debian_support import version_compare

    return bool(version_compare(first, second) > 0)


def warn_of_security_updates(lock: Lock, old: Lock, archive: debian.Archive, cache: Cache) -> None:
    """Of the pins that a relock has kept. Debian is asked once a day at most, and need not answer."""

    def versions(cpu: Cpu) -> dict[str, str]:
        def make(staged: Path) -> None:
            staged.write_text("{}")
            with contextlib.suppress(FetchError):
                staged.write_text(json.dumps(archive.security_versions(cpu)))

        mirror = cache.config.mirrors.get("debian-security")
        key = sha256_json(["security", lock.stack.debian, cpu, mirror, str(datetime.date.today())])
        return dict(json.loads(cache.entry(kinds.DEBIAN, key, make, holds_json).read_bytes()))

    before = {package.sha256 for package in old.packages}
    kept = [package for package in lock.packages if package.sha256 in before]
    if names := sorted({pin.name for pin in security_updates(kept, versions)}):
        log.warning(
            "Debian has security updates for %s. `envkit lock --security` takes those alone.",
            some(names, 8),
        )


def with_security_updates(lock: Lock, archive: debian.Archive) -> Lock:
    """Another pin moves or is added only where an update cannot be installed without it."""
    behind = security_updates(lock.packages, archive.security_versions)
    sets = Sets(None, ())
    for use in sorted({use for package in lock.packages for use in package.uses}):
        pins = lock.select(use)
        for cpu in CPUS:
            # A cross compiler's set has packages for both CPUs.
            if any(pin.path.endswith(f"_{NAMES[cpu].debian}.deb") for pin in pins):
                names = [pin.name for pin in pins if pin in behind and debian.fits(pin, cpu)]
                pins = _updated(pins, names, cpu, archive) if names else pins
        sets.add(use, pins)
    return lock.model_copy(update={"packages": sets.packages()})


def _updated(pins: list[Package], moving: list[str], cpu: Cpu, archive: debian.Archive) -> list[Package]:
    from envkit.resolve.apt_index import admits, needs

    own = {pin.name: pin for pin in pins if pin.kind == "deb" and debian.fits(pin, cpu)}
    present, table = {pin.name for pin in pins}, system().debian
    skip = {*table["unneeded"], *table["heavy"]} - present
    newest = {fields["Package"]: fields for fields in archive.closure(cpu, moving, skip)}
    for name in moving:
        for options in needs(newest[name]):
            if not any(need[0] in own and admits(need, own[need[0]].version) for need in options):
                chosen = (it for it, _ in options if it in newest[name]["requires"].split())
                moving += [it for it in chosen if it not in moving and (it in own or it not in present)]
    updates = []
    for name in moving:
        update = debian.as_package(newest[name])
        requires = tuple(it for it in update.requires if it in {*present, *moving})
        updates.append(update.model_copy(update={"requires": requires, "snapshot": archive.snapshot}))
    return [*(pin for pin in pins if pin.name not in moving or own.get(pin.name) != pin), *updates]
