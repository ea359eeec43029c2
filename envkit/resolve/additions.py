"""Adds requirements to a finished lock without its definition, and without moving any of its pins."""

import datetime
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envkit.diagnose.refusals.review import review_additions
from envkit.diagnose.refusals.wheel_contents import read_wheel
from envkit.formats.wheel import read_metadata
from envkit.model import cuda
from envkit.model.definition import Definition
from envkit.model.lock import Lock, Package, Source, Use
from envkit.model.locked import Locked
from envkit.model.platforms import Cpu, marker_environment
from envkit.model.recipe import Recipe
from envkit.model.stack import LoadedStack, source_from_url
from envkit.net.addresses import Addresses
from envkit.resolve.python import PythonResolver, Resolved
from envkit.resolve.recipes import Recipes
from envkit.resolve.sets import Sets
from envkit.resolve.uv import Uv
from envkit.store.cache import Cache
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.support import parallel, progress
from envkit.support.errors import InputError
from envkit.support.wording import some

log = logging.getLogger(__name__)


def lock_additions(locked: Locked, requirements: Sequence[str], cpu: Cpu, cache: Cache) -> Lock:
    """The lock with what `requirements` add on that CPU, or the same lock if it has all of that."""
    lock, pins = locked.lock, locked.lock.python_versions(cpu)
    wanted = _still_wanted(requirements, pins, marker_environment(cpu, lock.stack.python))
    if not wanted:
        return lock
    cache.require_network("--with")
    definition = _definition(lock, wanted, cpu)
    now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
    addresses = Addresses(cache.config, lock.stack.indexes, now, lock.stack.apt_repositories)
    downloader = Downloader(cache, addresses, locked.path)
    recipes = Recipes(LoadedStack(locked.name, locked.path, (), definition), lock.stack.python)
    glibc = lock.bases[cpu].glibc if cpu in lock.bases else cuda.table().suites[lock.stack.debian].glibc
    with cache.in_use(), cache.scratch("lock") as scratch, progress.step("Resolving the added packages"):
        uv = Uv(scratch, definition, lock.stack.python, glibc, downloader)

        def new_resolver() -> PythonResolver:
            return PythonResolver(definition, lock.stack.python, glibc, uv, recipes, downloader, lock, ())

        added = _resolve(new_resolver(), lock, cpu)
        if not added:
            return lock
        sets = Sets(lock, ())
        sets.add(Use.image(cpu), (found for found in added.values() if isinstance(found, Package)))
        embedded = recipes.embed(added)
        sources = []
        if any(isinstance(found, Source) for found in added.values()):
            # Only a source needs the solvers for conda and Debian, which are slow to import.
            from envkit.resolve.added_sources import lock_added_sources

            sources = lock_added_sources(lock, cpu, added, embedded, new_resolver(), sets)
        result = _merged(lock, cpu, sets, sources, embedded, recipes.files)
        review_additions(result, cpu, added.keys(), downloader)
    return result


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


def _definition(lock: Lock, wanted: Sequence[Requirement], cpu: Cpu) -> Definition:
    """The lock's own settings and origins, with only the new requirements."""
    stack = lock.stack
    sources: dict[str, Any] = {}
    for wheel in lock.select(Use.image(cpu), "wheel"):
        if wheel.origin.startswith("index:"):
            sources[wheel.name] = {"index": wheel.origin.removeprefix("index:")}
        elif wheel.origin != "pypi":
            sources[wheel.name] = {"url" if wheel.origin == "url" else "path": wheel.path}
    sources |= {it.name: source_from_url(it.url) for it in wanted if it.url}
    searched = stack.searched_indexes
    names = [*searched, *(name for name in stack.indexes if name not in searched)]
    data = {
        "python": stack.python,
        "cuda": stack.cuda,
        "platforms": [cpu],
        "gpus": stack.gpus,
        "debian": stack.debian,
        "dependencies": [
            f"{it.name}[{','.join(sorted(it.extras))}]{it.specifier}".replace("[]", "") for it in wanted
        ],
        "index": [
            {"name": name, "url": stack.indexes[name], "explicit": name not in searched} for name in names
        ],
        "sources": sources,
    }
    return Definition.parse(data, "The added requirements")


def _resolve(resolver: PythonResolver, lock: Lock, cpu: Cpu) -> Resolved:
    """uv sees each pin as a wheel with no requirements, so none is read unless its extra is wanted."""
    pins, solver = lock.python_versions(cpu), resolver.solver(cpu)
    present: Resolved = {wheel.name: wheel for wheel in lock.select(Use.image(cpu), "wheel")}
    present |= {source.name: source for source in lock.sources_for(cpu)}
    solver.provide(pins, force=False)

    def requirements_of(found: Package | Source) -> list[str]:
        if isinstance(found, Source):
            return list(found.requires_dist)
        return list(read_wheel(found, resolver.downloader, read_metadata).get_all("Requires-Dist", []))

    texts, opened = list(resolver.definition.dependencies), set[str]()
    added = None
    while True:
        with_extras = {canonicalize_name(text.partition("[")[0].strip()) for text in texts if "[" in text}
        unopened = sorted(with_extras & present.keys() - opened)
        if added is not None and not unopened:
            return added
        for name in unopened:
            optional = [text for text in requirements_of(present[name]) if "extra" in text.partition(";")[2]]
            solver.state_provided(name, optional)
            texts += optional
        opened.update(unopened)
        try:
            added = resolver.image(cpu, Use.image(cpu))
        except InputError as error:
            raise _explained(error, pins) from None
        for requires in parallel.each(requirements_of, added.values(), CONNECTIONS):
            texts += requires


def _explained(error: InputError, pins: dict[str, str]) -> InputError:
    """uv believes that the image's version of a package is the only one there is."""
    message = error.message.replace("dependencies: these", "The added packages", 1)
    words = set(
        message.replace("{", " ").replace("[", " ").translate(str.maketrans("<>=!~,", "      ")).split()
    )
    if involved := [f"{name} {version}" for name, version in pins.items() if name in words]:
        return _moves_a_pin(f"{message}\nThe image has {some(involved)}, and its pins cannot move.")
    return InputError(message, remedy="Check the name and the version.", cause=error.cause)


def _merged(
    lock: Lock,
    cpu: Cpu,
    sets: Sets,
    sources: Sequence[Source],
    recipes: dict[str, Recipe],
    files: dict[str, str],
) -> Lock:
    """Of the sets that the lock already has, only the image grows, so every compile keeps its key."""
    closed = {use for package in lock.packages for use in package.uses} - {Use.image(cpu)}
    merged = Sets(None, ())
    for package in lock.packages:
        for use in package.uses:
            merged.add(use, [package])
    for package in sets.packages():
        for use in set(package.uses) - closed:
            merged.add(use, [package])
    debs = {package.name for package in lock.select(Use.image(cpu), "deb")}
    usable = {}
    for name, recipe in recipes.items():
        lacking = [] if cpu in lock.bases else sorted(set(recipe.runtime.system_packages) - debs)
        if recipe.runtime.nvcc and not lock.keeps_compilers(cpu):
            lacking.append("nvcc")
        if lacking:
            log.warning(
                "%s needs %s, which only a new image can have: use `envkit add`.", name, some(lacking)
            )
        runtime = recipe.runtime.model_copy(update={"nvcc": False})
        usable[name] = recipe.model_copy(update={"runtime": runtime})
    return lock.model_copy(
        update={
            "packages": merged.packages(),
            "sources": (*lock.sources, *sources),
            "recipes": usable | lock.recipes,
            "files": files | lock.files,
        }
    )
