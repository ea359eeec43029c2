"""Adding requirements to a definition and removing them, with a new lock."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.images.relocking import old_locks, resolve_all, write_locks
from envkit.model.definition import Definition
from envkit.model.fields import requirement_name
from envkit.model.foreign import parse_requirement
from envkit.model.lock import Lock
from envkit.model.pyproject import PYPROJECT, Groups, ProjectFile
from envkit.model.stack import LoadedStack, load_stack
from envkit.plan.diff import Difference, diff_locks
from envkit.store.cache import Cache
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.wording import did_you_mean
from envkit.upkeep.dependency_list import DependencyList
from envkit.upkeep.saving import only_editor, read_as_saved, save

log = logging.getLogger(__name__)


class Place(NamedTuple):
    """Which of a project's lists to change. With no name, it is the main one."""

    group: str | None = None
    extra: str | None = None
    package: str | None = None
    """A workspace member, or a `path` dependency, whose list it is."""


def add(stack: LoadedStack, requirements: Iterable[str], cache: Cache, place: Place) -> Difference:
    """A requirement for a package that the list has replaces the old one. A bare name keeps it."""
    texts = _each(requirements)

    def edit(listed: DependencyList, stack: LoadedStack) -> DependencyList:
        for text in texts:
            new = parse_requirement(text, "add")
            # The model's rules, such as the one against credentials, apply before anything is written.
            Definition.parse({"dependencies": [str(new)]}, "add")
            _require_effect(new, stack)
            listed = _with(new, text.strip(), listed, stack)
        return listed

    difference, locks = _change(stack, place, edit, cache)
    for name in (parse_requirement(text, "add").name for text in texts if place.group or place.extra):
        if not any(_has(lock, name) for lock in locks.values()):
            key, chosen = ("groups", place.group) if place.group else ("extras", place.extra)
            log.warning(
                "No image has %s. To install it, add '%s' to `%s` under [tool.envkit].", name, chosen, key
            )
    return difference


def remove(stack: LoadedStack, names: Iterable[str], cache: Cache, place: Place) -> Difference:
    removed = list(dict.fromkeys(parse_requirement(name, "remove").name for name in _each(names)))

    def edit(listed: DependencyList, stack: LoadedStack) -> DependencyList:
        for name in removed:
            own = list(map(requirement_name, listed.requirements()))
            if name not in own:
                raise _not_listed(name, own, stack, _file(stack, place))
            for position in reversed([position for position, other in enumerate(own) if other == name]):
                listed = listed.without(position)
        return listed

    difference, locks = _change(stack, place, edit, cache)
    for name in removed:
        if _has(locks[stack.environment], name):
            log.warning(
                "%s stays in the image. `envkit why %s %s` shows what needs it.", name, stack.reference, name
            )
    return difference


def _each(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _has(lock: Lock, name: str) -> bool:
    return any(name in lock.python_versions(cpu) for cpu in lock.stack.platforms)


def _file(stack: LoadedStack, place: Place) -> Path:
    if not place.package:
        return stack.path
    folders = {project.name: project.folder for project in stack.projects}
    if (name := canonicalize_name(place.package)) not in folders:
        raise InputError(
            f"{name} is no member or `path` dependency of {stack.name}.{did_you_mean(name, folders)}",
            remedy=f"To change {stack.name} itself, run this in {stack.path.parent}.",
        )
    return folders[name] / PYPROJECT


def _keys(stack: LoadedStack, place: Place) -> tuple[str, ...]:
    """In a project, the list is the one that `uv add` would change."""
    own = ("environments", stack.environment, "dependencies") if stack.environment else ("dependencies",)
    if (place.group and place.extra) or (any(place) and not stack.is_project):
        raise InputError("--package, and one of --group and --optional, are for a project.")
    if not stack.is_project:
        return own
    file = ProjectFile.read(_file(stack, place).parent).content
    if place.extra:
        return "project", "optional-dependencies", canonicalize_name(place.extra)
    if place.group == "dev" and file.tool.uv.dev_dependencies and "dev" not in file.dependency_groups:
        return "tool", "uv", "dev-dependencies"
    if place.group:
        return "dependency-groups", canonicalize_name(place.group)
    is_dynamic = not file.project or file.project.is_dynamic("dependencies")
    if place.package and is_dynamic:
        raise InputError(f"The dependencies of {place.package} are dynamic.", remedy="Edit them by hand.")
    if is_dynamic or (stack.environment and not place.package):
        return "tool", "envkit", *own
    return "project", "dependencies"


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
    inherits = not stack.is_project or "environments" in listed.keys
    inherits = inherits and all(old.name != new.name for old in own)
    current = map(Requirement, stack.definition.dependencies) if inherits else own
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


def _option_for(name: str, file: ProjectFile) -> str:
    """What to type for the list of the project that has the package."""
    lists = {f"Give --optional {k}." if k else "Give no option.": v for k, v in file.lists().items()}
    for group, items in Groups(file.content, file.path).standard.items():
        lists[f"Give --group {group}."] = [
            parse_requirement(it, file.path) for it in items if isinstance(it, str)
        ]
    return next((option for option, listed in lists.items() if any(it.name == name for it in listed)), "")


def _not_listed(name: str, own: list[str], stack: LoadedStack, path: Path) -> InputError:
    if stack.is_project and (option := _option_for(name, ProjectFile.read(path.parent))):
        return InputError(f"{name} is in another list of {stack.path.name}.", remedy=option)
    if path != stack.path:
        return InputError(f"{name} is not in {path}.{did_you_mean(name, own)}")
    exclude = f'add `exclude-dependencies = ["{name}"]` to {stack.path.name}'
    if name in map(requirement_name, stack.definition.dependencies):
        return InputError(
            f"{name} is not in {stack.path.name} itself, but comes from the definition that it extends.",
            remedy=f"To keep it out of the image, {exclude}.",
        )
    if (lock := old_locks(stack).get(stack.environment)) and _has(lock, name):
        return InputError(
            f"{name} is not among the dependencies of {stack.path.name}. Another package needs it.",
            remedy=f"`envkit why {stack.reference} {name}` shows which. To keep it out anyway, {exclude}.",
        )
    return InputError(f"{name} is not among the dependencies of {stack.path.name}.{did_you_mean(name, own)}")


def _change(
    stack: LoadedStack,
    place: Place,
    edit: Callable[[DependencyList, LoadedStack], DependencyList],
    cache: Cache,
) -> tuple[Difference, dict[str, Lock]]:
    """Nothing is written until the new lock is known. If the file was saved meanwhile, it starts again."""
    if stack.path.is_relative_to(shipped.DEFINITIONS):
        raise InputError(
            f"{stack.name} is shipped with envkit, so it cannot be changed.",
            remedy=f'Write the line `extends = "{stack.name}"` into a file such as mine.toml, and give that.',
        )
    path, environment = _file(stack, place), stack.environment
    with only_editor(stack.path):
        old, text = old_locks(stack).get(environment), None
        while text != (text := read_as_saved(path)):
            before = load_stack(str(stack.path), environment, {path: text})
            edited = edit(DependencyList(text, _keys(before, place)), before).text
            stack = load_stack(str(stack.path), environment, {path: edited})
            locks = resolve_all(stack, cache)
        save(path, edited)
        write_locks(stack, locks)
        if locks[environment].definition != stack.digest():
            # The definition lies in a source folder that the lock hashes.
            write_locks(stack, locks := resolve_all(stack, cache))
    new = locks[environment]
    return diff_locks(old, new), locks
