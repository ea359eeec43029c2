"""Adding requirements to a definition and removing them, with a new lock."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.images.relocking import relock
from envkit.importers.foreign import parse_requirement
from envkit.model.definition import Definition
from envkit.model.fields import requirement_name
from envkit.model.lock import Lock
from envkit.model.lock_file import read_lock
from envkit.model.stack import LoadedStack, load_stack
from envkit.plan.diff import Difference, diff_locks
from envkit.store.cache import Cache
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.files import replacing
from envkit.support.wording import did_you_mean
from envkit.upkeep.dependency_list import DependencyList

log = logging.getLogger(__name__)


def add(stack: LoadedStack, requirements: Iterable[str], cache: Cache) -> Difference:
    """A requirement for a package that the definition has replaces the old one. A bare name keeps it."""
    listed = _own_list(stack)
    for text in _each(requirements):
        new = parse_requirement(text, "add")
        # The model's rules, such as the one against credentials, apply before anything is written.
        Definition.parse({"dependencies": [str(new)]}, "add")
        _require_effect(new, stack)
        listed = _with(new, text.strip(), listed, stack)
    return _save_and_lock(stack, listed, cache)[0]


def remove(stack: LoadedStack, names: Iterable[str], cache: Cache) -> Difference:
    listed = _own_list(stack)
    removed = list(dict.fromkeys(parse_requirement(name, "remove").name for name in _each(names)))
    for name in removed:
        own = list(map(requirement_name, listed.requirements()))
        if name not in own:
            raise _not_listed(name, own, stack)
        for position in reversed([position for position, other in enumerate(own) if other == name]):
            listed = listed.without(position)
    difference, lock = _save_and_lock(stack, listed, cache)
    for name in removed:
        if any(name in lock.python_versions(cpu) for cpu in lock.stack.platforms):
            log.warning(
                "%s stays in the image. `envkit why %s %s` shows what needs it.", name, stack.reference, name
            )
    return difference


def _each(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _own_list(stack: LoadedStack) -> DependencyList:
    if stack.path.is_relative_to(shipped.DEFINITIONS):
        raise InputError(
            f"{stack.name} is shipped with envkit, so it cannot be changed.",
            remedy=f'Write the line `extends = "{stack.name}"` into a file such as mine.toml, and give that.',
        )
    return DependencyList(stack.path.read_bytes().decode())


def _require_effect(new: Requirement, stack: LoadedStack) -> None:
    definition = stack.definition
    if new.name in definition.exclude_dependencies:
        raise InputError(
            f"{new.name} is in exclude-dependencies, so it would not be installed.", remedy="Remove it there."
        )
    if (new.specifier or new.url) and new.name in map(requirement_name, definition.override_dependencies):
        raise InputError(
            f"override-dependencies decides the version of {new.name}.", remedy="Change its version there."
        )


def _with(new: Requirement, text: str, listed: DependencyList, stack: LoadedStack) -> DependencyList:
    own = [parse_requirement(written, stack.path) for written in listed.requirements()]
    same = [n for n, old in enumerate(own) if old.name == new.name and new.marker in (None, old.marker)]
    # A definition that names a package replaces all that its parents say about it.
    current = (
        own if any(old.name == new.name for old in own) else map(Requirement, stack.definition.dependencies)
    )
    olds = [old for old in current if old.name == new.name and old.marker == new.marker]
    if olds:
        if not (new.specifier or new.url) and new.extras <= olds[0].extras:
            log.warning("%s already has %s.", stack.path.name, olds[0])
            return listed
        written = str(new)
        new.extras |= olds[0].extras
        if not (new.specifier or new.url):
            new.specifier, new.url = olds[0].specifier, olds[0].url
        text = text if str(new) == written else str(new)
    if not same:
        return listed.appending(text)
    for position in reversed(same[1:]):
        listed = listed.without(position)
    return listed.replacing(same[0], text)


def _not_listed(name: str, own: list[str], stack: LoadedStack) -> InputError:
    exclude = f'add `exclude-dependencies = ["{name}"]` to {stack.path.name}'
    if name in map(requirement_name, stack.definition.dependencies):
        return InputError(
            f"{name} is not in {stack.path.name} itself, but comes from the definition that it extends.",
            remedy=f"To keep it out of the image, {exclude}.",
        )
    lock = _old_lock(stack)
    if lock and any(canonicalize_name(name) in lock.python_versions(cpu) for cpu in lock.stack.platforms):
        return InputError(
            f"{name} is not among the dependencies of {stack.path.name}. Another package needs it.",
            remedy=f"`envkit why {stack.reference} {name}` shows which. To keep it out anyway, {exclude}.",
        )
    return InputError(f"{name} is not among the dependencies of {stack.path.name}.{did_you_mean(name, own)}")


def _old_lock(stack: LoadedStack) -> Lock | None:
    """None if it is missing or damaged. Locking says what is wrong with a damaged one."""
    try:
        return read_lock(stack.lock_path)
    except InputError:
        return None


def _save_and_lock(stack: LoadedStack, listed: DependencyList, cache: Cache) -> tuple[Difference, Lock]:
    """The definition is saved first, since it may lie in a source folder that the lock hashes."""
    old, original = _old_lock(stack), stack.path.read_bytes()
    try:
        _save(stack.path, listed.text.encode())
        new = relock(load_stack(str(stack.path)), cache)
    except BaseException:
        _save(stack.path, original)
        raise
    empty = {"packages": (), "sources": (), "stack": new.stack.model_copy(update={"platforms": ()})}
    return diff_locks(old or new.model_copy(update=empty), new), new


def _save(path: Path, content: bytes) -> None:
    if path.read_bytes() != content:
        with replacing(path) as staged:
            staged.write_bytes(content)
            shutil.copymode(path, staged)
