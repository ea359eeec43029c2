"""A lock with its name and place, and whether it still matches its definition."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from envkit.model.fields import requirement_name
from envkit.model.lock import Lock
from envkit.model.lock_faults import gaps
from envkit.model.lock_file import damaged, read_lock
from envkit.model.platforms import Cpu, host_cpu, parse_cpu
from envkit.model.stack import SHIPPED_PREFIX, LoadedStack, local_path
from envkit.support.errors import InputError


@dataclass(frozen=True)
class Locked:
    name: str
    lock: Lock
    path: Path
    foreign: bool = False
    """Whether it came out of an image or a bundle, which may be someone else's."""


def current_lock(stack: LoadedStack, editing: Collection[Path] = ()) -> Lock:
    """The stack's lock, if it has one that matches its definition. Needs no network.

    Changes inside the local sources in `editing` do not count.
    """
    remedy = f"Run `envkit lock {stack.reference}`."
    if not stack.lock_path.exists():
        raise InputError(f"{stack.lock_path} does not exist.", remedy=remedy, cause="stale-lock")
    lock = read_lock(stack.lock_path)
    archives = [it.archive for it in lock.sources if it.archive and it.archive.origin == "local"]
    assumed = {
        it.path: it.sha256 for it in archives if local_path(it.path, stack.lock_path).resolve() in editing
    }
    if lock.definition != stack.digest(assumed):
        if any(not archive.path.startswith(SHIPPED_PREFIX) for archive in archives):
            remedy += " To run while you edit a `path` source, use --editable DIR."
        raise InputError(
            f"{stack.lock_path} is stale: {stack.path.name}, a recipe or a local source has changed.",
            remedy=remedy,
            cause="stale-lock",
        )
    require_whole(lock, stack.lock_path)
    _require_dependencies(lock, stack)
    return lock


def require_whole(lock: Lock, path: Path) -> None:
    for fault in gaps(lock):
        raise damaged(path, fault)


def _require_dependencies(lock: Lock, stack: LoadedStack) -> None:
    """For locks with no checksum. An override may drop a package on one CPU, so it excuses its name."""
    definition = stack.definition
    excused = {*definition.exclude_dependencies, *map(requirement_name, definition.override_dependencies)}
    for cpu in lock.stack.platforms if lock.format == 1 else ():
        known = excused | lock.python_versions(cpu).keys()
        for wanted in map(Requirement, definition.dependencies):
            if not wanted.marker and wanted.name not in known:
                raise damaged(stack.lock_path, f"it lacks {wanted.name} for {cpu}")


def choose_platform(lock: Lock, requested: str | None) -> Cpu:
    """By default this machine's CPU if the stack has it, else the stack's only one."""
    platforms = lock.stack.platforms
    if requested is None:
        return host_cpu() if host_cpu() in platforms else platforms[0]
    if (cpu := parse_cpu(requested)) not in platforms:
        raise InputError(
            f"This stack has no {cpu} platform, only {platforms[0]}.",
            remedy=f"Add {cpu} to `platforms` and lock again.",
        )
    return cpu
