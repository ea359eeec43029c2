"""`lock_stack`: one lock for all of a stack's platforms, and for building them on either CPU."""

import datetime
import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit.diagnose.refusals import review
from envkit.diagnose.refusals.refusal import Refusal
from envkit.model import cuda
from envkit.model.definition import Definition
from envkit.model.fields import requirement_name
from envkit.model.lock import FORMAT, Base, Kind, Lock, Package, Program, Settings, Source, Use
from envkit.model.lock_file import read_lock, salvage_lock
from envkit.model.locked import require_whole
from envkit.model.platforms import Cpu
from envkit.model.recipe import Recipe
from envkit.model.requirements import Requirements
from envkit.model.stack import LoadedStack, conda_name, local_path
from envkit.net.addresses import Addresses
from envkit.plan.trimming import require_known_packages
from envkit.resolve import conda, debian, foundation
from envkit.resolve.base_image import lock_base
from envkit.resolve.build_sets import lock_build
from envkit.resolve.compat import lock_compat
from envkit.resolve.debian_security import warn_of_security_updates, with_security_updates
from envkit.resolve.debian_sets import date_pins, lock_debian
from envkit.resolve.extras import lock_files, lock_programs
from envkit.resolve.kept_pins import KeptPins, Start
from envkit.resolve.python import PythonResolver
from envkit.resolve.recipes import Recipes
from envkit.resolve.sets import Sets
from envkit.resolve.tokens import require_no_token
from envkit.resolve.uv import Uv
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.support import progress
from envkit.support.errors import InputError
from envkit.support.wording import did_you_mean

log = logging.getLogger(__name__)


def lock_stack(
    stack: LoadedStack,
    cache: Cache,
    *,
    upgrade: Collection[str] = (),
    fresh: bool = False,
    security: bool = False,
    start: Start | None = None,
) -> Lock:
    """Keeps the pins of the stack's own or inherited lock, unless `fresh`. It does not write the result.

    With `security`, Debian pins take their security updates.
    """
    old, whole = _old_pins(stack, start or Start(), fresh)
    indexes = {index.name: index.url for index in stack.definition.index}
    repositories = {repository.name: repository.url for repository in stack.definition.apt_repositories}
    now = datetime.datetime.now(datetime.UTC).strftime(debian.SNAPSHOT_FORMAT)
    downloader = Downloader(cache, Addresses(cache.config, indexes, now, repositories), stack.lock_path)
    archive = debian.Archive(stack.definition.debian, downloader)
    if old and security and not fresh and old.stack.debian == stack.definition.debian:
        with cache.in_use():
            old = with_security_updates(old, archive)
    kept = KeptPins(old, _known(upgrade, None if fresh else old), start, fresh=fresh)

    def attempt(toolkit: str) -> Lock:
        chosen = replace(stack, definition=stack.definition.model_copy(update={"cuda": toolkit}))
        require_no_token(chosen.definition)
        review.review_definition(chosen.definition)
        sets = Sets(kept.lock, kept.upgrade, whole=whole)
        lock = resolve_stack(chosen, stack.digest(), kept, sets, downloader)
        require_known_packages(lock)
        return review.review(lock, downloader)

    try:
        with cache.in_use(), progress.step(f"Locking {stack.name}") as step:
            named, driver = stack.definition.cuda, stack.definition.driver
            lock = attempt(named) if named else _with_any_cuda(attempt, kept, driver)
            if kept.lock and not security and not cache.offline:
                warn_of_security_updates(lock, kept.lock, archive, cache)
            step.summary = f"Locked {_count(lock)}" + (
                f" for {stack.environment}" if stack.environment else ""
            )
    except InputError as error:
        raise InputError(f"{stack.path}: {error.message}", remedy=error.remedy, cause=error.cause) from None
    return lock


def _with_any_cuda(attempt: Callable[[str], Lock], kept: KeptPins, driver: str | None) -> Lock:
    """For a definition with no `cuda`: the old lock's or the driver's, unless a package needs another."""
    before = kept.lock.stack.cuda if kept.lock else ""
    same_driver = kept.lock and kept.lock.stack.oldest_driver == (driver or "")
    tried = [before if same_driver else cuda.default_toolkit(driver)]
    while True:
        try:
            lock = attempt(tried[-1])
        except Refusal as refusal:
            if refusal.cuda in ("", *tried):
                raise
            tried.append(refusal.cuda)
        else:
            if lock.stack.cuda != before:
                log.info("The definition names no `cuda`. Its packages suit CUDA %s.", lock.stack.cuda)
            return lock


def _count(lock: Lock) -> str:
    names = {name for cpu in lock.stack.platforms for name in lock.python_versions(cpu)}
    built = len({source.name for source in lock.sources})
    packages = "1 Python package" if len(names) == 1 else f"{len(names)} Python packages"
    return f"{packages} ({built} from source)" if built else packages


def _old_pins(stack: LoadedStack, start: Start, fresh: bool) -> tuple[Lock | None, bool]:
    """The stack's own lock, that of `start` or the nearest inherited one, and whether it is whole."""
    inherited = () if start.lock else stack.inherited_locks()
    for path in filter(Path.exists, (stack.lock_path, *inherited)):
        environment = stack.environment if path == stack.lock_path else ""
        try:
            require_whole(lock := read_lock(path, environment), path)
        except InputError as error:
            if error.cause == "stale-lock":
                continue
            if fresh:
                return None, True
            if error.cause != "damaged-lock":
                raise
            log.warning("%s Its sound pins are kept, and the rest are resolved again.", error.message)
            return salvage_lock(path, environment), False
        return lock, True
    return start.lock, True


def _known(upgrade: Collection[str], old: Lock | None) -> set[str]:
    names: set[str] = {canonicalize_name(name) for name in upgrade}
    if old:
        entries: tuple[Package | Source | Program, ...] = (*old.packages, *old.sources, *old.programs)
        locked = {"base", *(canonicalize_name(entry.name) for entry in entries)}
        for name in sorted(names - locked):
            raise InputError(f"--upgrade-package: the lock has no '{name}'.{did_you_mean(name, locked)}")
    return names


def resolve_stack(
    stack: LoadedStack, digest: str, kept: KeptPins, sets: Sets, downloader: Downloader
) -> Lock:
    """The lock of a definition with that digest, before its review. It lacks the sources that are held."""
    definition, cache = stack.definition, downloader.cache
    assert definition.cuda and definition.python
    added_files, programs = lock_files(stack, downloader), lock_programs(stack, downloader, sets)
    bases = kept.lock.bases if kept.lock and kept.frozen else _lock_bases(definition, downloader, sets)
    glibc = min(
        (base.glibc for base in bases.values()),
        key=Version,
        default=cuda.table().suites[definition.debian].glibc,
    )
    channel = conda.Channel(downloader, definition.exclude_newer, glibc)

    python = foundation.lock_python(definition.python, channel, sets)
    foundation.lock_conda(definition, channel, sets)
    recipes = Recipes(stack, python)
    with cache.scratch("lock") as scratch:
        uv = Uv(scratch, definition, python, glibc, downloader)
        resolver = PythonResolver(definition, python, glibc, uv, recipes, downloader, kept)
        for cpu in definition.platforms:
            resolver.provide(bases[cpu].provided if bases else {}, cpu)
        images = resolver.images(definition.platforms)
        sources: list[Source] = []
        for cpu, image in images.items():
            sets.add(Use.image(cpu), (found for found in image.values() if isinstance(found, Package)))
            new = [it for it in image.values() if isinstance(it, Source) and it.name not in kept.held(cpu)]
            sources += [lock_build(source, cpu, image, resolver, sets) for source in new]
        names = [name for cpu, image in images.items() for name in image.keys() - kept.held(cpu).keys()]
        embedded = recipes.embed([*definition.provided, *names])
        keeps_nvcc = definition.compilers or any(recipe.runtime.nvcc for recipe in embedded.values())
        if keeps_nvcc or "cuda" in {*(it.toolchain for it in sources), *(it.toolchain for it in programs)}:
            foundation.lock_toolkit(definition, keeps_nvcc, resolver, channel, sets)

    keys = [(it, local_path(it.key, stack.lock_path)) for it in definition.apt_repositories]
    archive = debian.Archive(definition.debian, downloader, keys)
    # Wheels alone are added to a finished image with no word from Debian.
    needs_debian = not kept.frozen or sources or any(it.runtime.system_packages for it in embedded.values())
    if needs_debian:
        lock_debian(definition, {} if bases else images, sources, recipes, archive, sets, programs)
    merged = _merge_platforms(sources, definition, embedded, recipes)
    versions = [(name, found.version) for image in images.values() for name, found in image.items()]
    driver = cuda.needed_driver(definition.cuda, versions)
    compat_drivers = lock_compat(definition, driver, channel, downloader, sets)
    packages, snapshot = date_pins(sets, archive) if needs_debian else (sets.packages(), "0")
    settings = Settings(
        description=definition.description,
        python=python,
        cuda=definition.cuda,
        platforms=definition.platforms,
        gpus=definition.gpus,
        profile=definition.profile,
        debian=definition.debian,
        debian_snapshot=snapshot,
        env=definition.env,
        indexes={index.name: index.url for index in definition.index},
        searched_indexes=tuple(index.name for index in definition.index if not index.explicit),
        checks=recipes.copy("stack", definition.checks),
        allow=definition.allow,
        requested=_requested(definition),
        requirements=Requirements.of(definition),
        driver=driver,
        oldest_driver=definition.driver or "",
        compat_drivers=compat_drivers,
        apt_repositories={it.name: it.url for it in definition.apt_repositories},
        prepend_env=definition.prepend_env,
        command=definition.command,
        entrypoint=definition.entrypoint,
        user=definition.user,
        workdir=definition.workdir,
        labels=definition.labels,
        compilers=definition.compilers,
        trim_gpu_code=definition.trim_gpu_code,
    )
    return Lock(
        format=FORMAT,
        definition=digest,
        stack=settings,
        bases=bases,
        sources=merged,
        programs=programs,
        added_files=added_files,
        packages=packages,
        recipes=embedded,
        files=recipes.files,
    )


def _requested(definition: Definition) -> dict[Kind, tuple[str, ...]]:
    names: dict[Kind, set[str]] = {
        "wheel": {*map(requirement_name, definition.dependencies)},
        "deb": definition.debian_names(),
        "conda": {*map(conda_name, definition.conda_packages)},
    }
    return {kind: tuple(sorted(found)) for kind, found in names.items() if found}


def _lock_bases(definition: Definition, downloader: Downloader, sets: Sets) -> dict[Cpu, Base]:
    if not definition.base:
        return {}
    for key in ("apt_repositories", "programs"):
        if getattr(definition, key):
            raise InputError(
                f"{key.replace('_', '-')}: these need Debian's libraries, and `base` replaces Debian.",
                remedy="Put them in the base image.",
            )
    old = sets.old.bases if sets.old and "base" not in sets.upgrade else {}
    return {cpu: lock_base(definition, cpu, old.get(cpu), downloader) for cpu in definition.platforms}


def _merge_platforms(
    sources: list[Source], definition: Definition, embedded: dict[str, Recipe], recipes: Recipes
) -> tuple[Source, ...]:
    for name in definition.patches.keys() - {source.name for source in sources}:
        raise InputError(
            f"patches.{name}: the stack builds no such package.", remedy="Add it to `dependencies`."
        )
    merged: dict[str, Source] = {}
    for source in sources:
        patches = embedded.get(source.name, Recipe()).build.patches
        patches += recipes.copy(source.name, definition.patches.get(source.name, ()))
        key = source.model_dump_json(exclude={"platforms", "requires"})
        platforms = (*(merged[key].platforms if key in merged else ()), *source.platforms)
        requires = tuple(sorted({*merged.get(key, source).requires, *source.requires}))
        merged[key] = source.model_copy(
            update={"platforms": platforms, "patches": patches, "requires": requires}
        )
    return tuple(sorted(merged.values(), key=lambda source: (source.name, source.platforms)))
