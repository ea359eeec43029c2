"""Locking every environment of a definition into one file."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from envkit.model.lock import Lock, Settings, Use
from envkit.model.lock_file import dump_locks, lock_environments, parse_lock, read_lock_text
from envkit.model.stack import LoadedStack
from envkit.model.uv_lock import uv_lock_of, uv_pins
from envkit.resolve.environments import differences, with_same_versions
from envkit.resolve.kept_pins import Start
from envkit.resolve.locking import lock_stack
from envkit.resolve.projects import lock_projects, without_content
from envkit.store.cache import Cache
from envkit.support.errors import InputError
from envkit.support.files import write_text
from envkit.support.wording import some

log = logging.getLogger(__name__)


def relock(stack: LoadedStack, cache: Cache) -> Lock:
    """Writes the lock of every environment, and returns the stack's own."""
    return write_locks(stack, resolve_all(stack, cache))


def write_locks(stack: LoadedStack, locks: Mapping[str, Lock]) -> Lock:
    write_text(stack.lock_path, dump_locks(locks))
    return locks[stack.environment]


def old_locks(stack: LoadedStack) -> dict[str, Lock]:
    """By environment. Empty if the file is missing or damaged. Locking says what is wrong with it."""
    try:
        text = read_lock_text(stack.lock_path)
        return {name: parse_lock(text, stack.lock_path, name) for name in lock_environments(text)}
    except InputError:
        return {}


def resolve_all(
    stack: LoadedStack,
    cache: Cache,
    upgrade: Collection[str] = (),
    fresh: bool = False,
    security: bool = False,
) -> dict[str, Lock]:
    """The lock of each environment. Nothing is written."""
    old, stacks = old_locks(stack), {name: stack.for_environment(name) for name in stack.environments}
    if unread := stack.unread:
        log.warning("These settings of uv have no effect on envkit's lock: %s.", ", ".join(unread))
    starts = {name: _start(it, cache, fresh) for name, it in stacks.items()}
    locks: dict[str, Lock] = {}

    def resolve(name: str, versions: Mapping[str, str]) -> Lock:
        start = replace(starts[name], lock=locks.get("") if name else None)
        start = replace(start, versions={**start.versions, **versions})
        moving = _to_upgrade(upgrade, old.get(name), old.values())
        try:
            lock = lock_stack(
                stacks[name], cache, upgrade=moving, fresh=fresh, security=security, start=start
            )
        except InputError as error:
            where = f"In the environment {name}: " if name else ""
            raise InputError(where + error.message, remedy=error.remedy, cause=error.cause) from None
        _require_no_public_package(lock, stacks[name])
        return without_content(lock).model_copy(update={"inputs": stacks[name].described_inputs()})

    for name in stacks:
        locks[name] = resolve(name, {})
    if locks != old:
        locks = with_same_versions(locks, resolve)
    for line in differences(locks):
        log.info("%s", line)
    # A lock of format 2 stays while nothing in it changes, so that its images keep their digests.
    return old if {name: _in_format_2(lock) for name, lock in locks.items()} == old else locks


def _require_no_public_package(lock: Lock, stack: LoadedStack) -> None:
    """An index that is the `default` replaces PyPI, where anyone may publish a name that it lacks."""
    if not (index := next((it for it in stack.definition.index if it.default), None)):
        return
    files = [(it.name, it) for cpu in lock.stack.platforms for it in lock.select(Use.image(cpu), "wheel")]
    archives = [(it.name, it.archive) for it in lock.sources if it.archive]
    if public := sorted({name for name, file in (*files, *archives) if file.origin == "pypi"}):
        raise InputError(
            f"{stack.path}: the default index, {index.name}, does not have {some(public)}.",
            remedy="Put it there, or drop `default = true` from that index to take it from PyPI.",
        )


def _in_format_2(lock: Lock) -> Lock:
    stack = lock.stack.model_copy(update={"requirements": Settings.model_fields["requirements"].default})
    return lock.model_copy(update={"format": 2, "inputs": {}, "stack": stack})


def _start(stack: LoadedStack, cache: Cache, fresh: bool) -> Start:
    start = Start(projects=lock_projects(stack, cache))
    if fresh or not stack.is_project or stack.lock_path.exists():
        return start
    pins = uv_pins(uv_lock_of(stack.path.parent), stack.definition)
    if pins.versions and not stack.environment:
        log.info("Starting from the %d pins of uv.lock", len(pins.versions) + len(pins.commits))
    return replace(start, versions=pins.versions, commits=pins.commits)


def _to_upgrade(upgrade: Collection[str], own: Lock | None, old: Collection[Lock]) -> list[str]:
    """Without the names that only other environments have. Locking refuses one that none has."""

    def has(lock: Lock, name: str) -> bool:
        names = (it.name for listed in (lock.packages, lock.sources, lock.programs) for it in listed)
        return canonicalize_name(name) in map(canonicalize_name, names)

    return [name for name in upgrade if (own and has(own, name)) or not any(has(it, name) for it in old)]
