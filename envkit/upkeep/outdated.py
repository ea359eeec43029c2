"""The pins that have a newer release, and what keeps each from it."""

import logging
from dataclasses import dataclass

from envkit.model import cuda
from envkit.model.locked import Locked
from envkit.model.platforms import Cpu
from envkit.model.requirement_chains import require_graph
from envkit.resolve import debian
from envkit.resolve.debian_security import security_updates
from envkit.resolve.holds import Holds
from envkit.resolve.kept_pins import KeptPins, image_of
from envkit.resolve.python import PythonResolver
from envkit.resolve.recipes import Recipes
from envkit.resolve.recorded import recorded_stack
from envkit.resolve.uv import Uv
from envkit.store.cache import Cache
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.support import parallel, progress
from envkit.support.errors import NotFoundError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outdated:
    name: str
    version: str
    latest: str
    held_by: tuple[str, ...] = ()
    """Packages, keys of the definition, and `definition` for its own bound. Empty if it can move."""
    reasons: tuple[str, ...] = ()
    security: bool = False
    """True for a Debian pin. Those are listed only if they have a security update."""


def outdated(locked: Locked, cpu: Cpu, cache: Cache) -> list[Outdated]:
    cache.require_network("Looking for newer releases")
    lock, downloader = locked.lock, Downloader.of(cache, locked)
    require_graph(lock)
    stack, python = recorded_stack(locked), lock.stack.python
    glibc = lock.bases[cpu].glibc if cpu in lock.bases else cuda.table().suites[lock.stack.debian].glibc
    with cache.in_use(), cache.scratch("lock") as scratch, progress.step("Looking for newer releases"):
        uv = Uv(scratch, stack.definition, python, glibc, downloader)
        recipes, kept = Recipes(stack, python), KeptPins(lock)
        resolver = PythonResolver(stack.definition, python, glibc, uv, recipes, downloader, kept)
        holds = resolver.holds(image_of(lock, cpu), cpu)
        found = parallel.each(lambda name: _python_package(name, holds), sorted(holds.image), CONNECTIONS)
        updates = security_updates(
            lock.packages, debian.Archive(lock.stack.debian, downloader).security_versions
        )
    debs = sorted({(pin.name, pin.version, latest) for pin, latest in updates.items()})
    return [*filter(None, found), *(Outdated(*deb, security=True) for deb in debs)]


def _python_package(name: str, holds: Holds) -> Outdated | None:
    try:
        newer = holds.newer(name, dated=False)
    except NotFoundError:
        log.warning("%s no longer lists %s.", holds.origin(name), name)
        return None
    if not newer:
        return None
    found = holds.of(name, latest := max(newer), newer[latest])
    held_by = tuple(dict.fromkeys(hold.by for hold in found))
    return Outdated(name, holds.image[name].version, str(latest), held_by, tuple(it.reason for it in found))
