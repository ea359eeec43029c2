"""`--with`: a lock's own resolution with more requirements, in which none of its pins may move."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envkit.diagnose.refusals.review import Added, review
from envkit.model import definition
from envkit.model.lock import Lock, Use
from envkit.model.locked import Locked
from envkit.model.platforms import Cpu, marker_environment
from envkit.model.stack import LoadedStack, source_from_url
from envkit.resolve.kept_pins import KeptPins
from envkit.resolve.locking import resolve_stack
from envkit.resolve.recorded import recorded_stack
from envkit.resolve.sets import Sets, reached
from envkit.resolve.uv_failures import Unresolvable
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.support import progress
from envkit.support.errors import InputError
from envkit.support.wording import some

log = logging.getLogger(__name__)


def lock_additions(locked: Locked, requirements: Sequence[str], cpu: Cpu, cache: Cache) -> Locked:
    """The lock with what `requirements` add on that CPU, or the same lock if it has all of that."""
    lock, pins = locked.lock, locked.lock.python_versions(cpu)
    wanted = _still_wanted(requirements, pins, marker_environment(cpu, lock.stack.python))
    if not wanted:
        return locked
    stack = _asking_for(wanted, recorded_stack(locked), cpu)
    locked = replace(locked, path=stack.lock_path)
    with cache.in_use(), progress.step("Resolving the added packages"):
        try:
            kept = KeptPins(
                lock, frozen=True, users_own=[canonicalize_name(it.name) for it in wanted if it.url]
            )
            more = resolve_stack(stack, lock.definition, kept, Sets(lock, ()), Downloader.of(cache, locked))
        except Unresolvable as error:
            if involved := [f"{name} {version}" for name, version in pins.items() if error.mentions(name)]:
                held = f"The image has {some(involved)}, and its pins cannot move."
                raise _moves_a_pin(f"{error.message}\n{held}") from None
            raise
        grown = _merged(lock, more, cpu)
        versions = grown.python_versions(cpu)
        _require_met(wanted, versions)
        added = Added(cpu, versions.keys() - pins.keys())
        return replace(locked, lock=review(grown, Downloader.of(cache, locked), added))


def _still_wanted(texts: Iterable[str], pins: dict[str, str], markers: dict[str, str]) -> list[Requirement]:
    wanted = []
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise InputError(
                f"'{text}' is not a requirement: {str(error).splitlines()[0]}.",
                remedy="Write NAME, NAME==VERSION or NAME @ URL.",
            ) from None
        if requirement.marker and not requirement.marker.evaluate(markers):
            continue
        name = canonicalize_name(requirement.name)
        if name in pins and (
            requirement.url or not requirement.specifier.contains(pins[name], prereleases=True)
        ):
            raise _moves_a_pin(f"{text} would replace {name} {pins[name]}, which the image has.")
        if name not in pins or requirement.extras:
            wanted.append(requirement)
    return wanted


def _moves_a_pin(message: str) -> InputError:
    return InputError(
        message, remedy="Choose a version that suits the image's pins, or change the stack with `envkit add`."
    )


def _asking_for(wanted: Sequence[Requirement], stack: LoadedStack, cpu: Cpu) -> LoadedStack:
    """The stack's own dependencies are left out, since the lock's pins stand for them."""
    named = {
        str(canonicalize_name(it.name)): definition.Source.parse(source_from_url(it.url), it.name)
        for it in wanted
        if it.url
    }
    changes = {
        "platforms": (cpu,),
        "dependencies": tuple(f"{it.name}[{','.join(sorted(it.extras))}]{it.specifier}" for it in wanted),
        "sources": {**stack.definition.sources, **named},
    }
    return replace(stack, definition=stack.definition.model_copy(update=changes))


def _require_met(wanted: Sequence[Requirement], versions: dict[str, str]) -> None:
    for requirement in wanted:
        version = versions.get(canonicalize_name(requirement.name))
        if not version or not requirement.specifier.contains(version, prereleases=True):
            key = "override-dependencies" if version else "exclude-dependencies"
            raise InputError(
                f"The stack's `{key}` rules out {requirement}.", remedy="Change it there, and lock again."
            )


def _merged(lock: Lock, more: Lock, cpu: Cpu) -> Lock:
    """Of the sets that the lock already has, only the image grows, so every compile keeps its key."""
    image, merged = Use.image(cpu), Sets(None, ())
    for package in lock.packages:
        for use in package.uses:
            merged.add(use, [package])
    closed = {image, *(use for package in lock.packages for use in package.uses)}
    for package in more.packages:
        snapshot = package.snapshot or more.stack.debian_snapshot if package.kind == "deb" else ""
        for use in set(package.uses) - closed:
            merged.add(use, [package.model_copy(update={"snapshot": snapshot})])
    present, debs = lock.python_versions(cpu), {package.name for package in lock.select(image, "deb")}
    merged.add(image, (wheel for wheel in more.select(image, "wheel") if wheel.name not in present))
    recipes = {name: recipe for name, recipe in more.recipes.items() if name not in present}
    for name, recipe in recipes.items():
        needed = reached(recipe.runtime.system_packages, more.select(image, "deb"), debs)
        merged.add(image, (package for package in needed if package.name not in debs))
        if recipe.runtime.nvcc and not lock.keeps_compilers(cpu):
            log.warning(
                "%s compiles kernels as it runs, and only a new image can have nvcc: use `envkit add`.", name
            )
            runtime = recipe.runtime.model_copy(update={"nvcc": False})
            recipes[name] = recipe.model_copy(update={"runtime": runtime})
    return lock.model_copy(
        update={
            "packages": merged.packages(),
            "sources": (*lock.sources, *more.sources),
            "recipes": recipes | lock.recipes,
            "files": more.files | lock.files,
        }
    )
