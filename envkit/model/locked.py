"""A lock with its name and place, and whether it still matches its definition."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from envkit.model.fields import requirement_name
from envkit.model.lock import Lock
from envkit.model.lock_faults import gaps
from envkit.model.lock_file import damaged, lock_environments, read_lock, read_lock_text
from envkit.model.lock_inputs import CONTENT, changed_inputs
from envkit.model.platforms import Cpu, host_cpu, parse_cpu
from envkit.model.pyproject import find_project
from envkit.model.stack import SHIPPED_PREFIX, LoadedStack, local_path
from envkit.support.errors import InputError
from envkit.support.wording import some


@dataclass(frozen=True)
class Locked:
    name: str
    lock: Lock
    path: Path
    foreign: bool = False
    """Whether it came out of an image or a bundle, which may be someone else's."""
    environment: str = ""
    checkouts: tuple[Path, ...] = ()
    """If it was opened in a project: the project's folder, then each that is installed editable."""


def current_lock(stack: LoadedStack, editing: Collection[Path] = ()) -> Lock:
    """The stack's lock, if it has one that matches its definition. Needs no network.

    Changes inside the local sources in `editing` do not count.
    """
    remedy = f"Run `{lock_command(stack)}`."
    if not stack.lock_path.exists():
        raise InputError(f"{stack.lock_path} does not exist.", remedy=remedy, cause="stale-lock")
    lock = read_lock(stack.lock_path, stack.environment)
    archives = [it.archive for it in lock.sources if it.archive and not it.is_project]
    archives = [archive for archive in archives if archive.origin == "local"]
    assumed = {
        it.path: it.sha256 for it in archives if local_path(it.path, stack.lock_path).resolve() in editing
    }
    if lock.definition != stack.digest(assumed):
        changes = changed_inputs(lock.inputs, stack.described_inputs(assumed)) if lock.inputs else {}
        own = [it.path for it in archives if not it.path.startswith(SHIPPED_PREFIX)]
        if any(CONTENT + path in changes or not changes for path in own):
            remedy += " To run while you edit a `path` source, use --editable DIR."
        what = some(list(changes.values()), 5) or f"{stack.path.name}, a recipe or a local source has changed"
        where = f" for {stack.environment}" if stack.environment else ""
        raise InputError(f"{stack.lock_path} is stale{where}: {what}.", remedy=remedy, cause="stale-lock")
    require_whole(lock, stack.lock_path)
    _require_dependencies(lock, stack)
    return lock


def require_all_current(stack: LoadedStack) -> Lock:
    """Tests the lock of every environment, and returns the stack's own."""
    locks = {name: current_lock(stack.for_environment(name)) for name in stack.environments}
    if gone := [name for name in lock_environments(read_lock_text(stack.lock_path)) if name not in locks]:
        raise InputError(
            f"{stack.lock_path} is stale: the environment '{gone[0]}' was removed.",
            remedy=f"Run `{lock_command(stack)}`.",
            cause="stale-lock",
        )
    return locks[stack.environment]


def lock_command(stack: LoadedStack) -> str:
    is_here = stack.is_project and stack.path == find_project()
    return "envkit lock" if is_here else f"envkit lock {stack.reference}"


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
