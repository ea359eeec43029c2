"""`lock_stack`: one lock for all of a stack's platforms, and for building them on either CPU."""

import datetime
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit import cuda, progress
from envkit.cache import Cache
from envkit.definition.model import Definition
from envkit.definition.recipe import Recipe
from envkit.definition.stack import Stack
from envkit.errors import InputError
from envkit.fetch.addresses import Addresses
from envkit.fetch.store import Downloader, Store
from envkit.lock import conda, debian, refusals
from envkit.lock.file import read_lock
from envkit.lock.model import Lock, Package, Settings, Source, Use
from envkit.lock.python import PythonResolver, Resolved
from envkit.lock.recipes import Recipes
from envkit.lock.system import system
from envkit.lock.uv import Uv
from envkit.model import did_you_mean
from envkit.platforms import CPUS, Cpu
from envkit.project import Locked


@dataclass
class _Sets:
    """The packages of the new lock as they are found, and those of the old one that may stay."""

    old: Lock | None
    upgrade: Collection[str]
    found: dict[tuple[str, str], tuple[Package, set[str]]] = field(default_factory=dict)

    def add(self, use: str, packages: Iterable[Package]) -> None:
        for package in packages:
            self.found.setdefault((package.origin, package.path), (package, set()))[1].add(use)

    def previous(self, use: str, origin: str) -> list[Package]:
        """Nothing if one of them is to be upgraded, since they only fit each other."""
        packages = [p for p in (self.old.select(use) if self.old else ()) if p.origin.startswith(origin)]
        return [] if any(canonicalize_name(p.name) in self.upgrade for p in packages) else packages

    def packages(self) -> tuple[Package, ...]:
        labelled = (p.model_copy(update={"uses": tuple(sorted(uses))}) for p, uses in self.found.values())
        return tuple(sorted(labelled, key=lambda p: (p.kind, p.name, p.path)))


def lock_stack(stack: Stack, cache: Cache, *, upgrade: Collection[str] = (), fresh: bool = False) -> Lock:
    """Keeps the pins of the stack's present lock, unless `fresh`. It does not write the result."""
    old = read_lock(stack.lock_path) if stack.lock_path.exists() and not fresh else None
    upgrade = _known(upgrade, old)
    try:
        refusals.review_definition(stack.definition)
        with cache.in_use(), progress.step(f"Locking {stack.name}") as step:
            lock = _resolve(stack, cache, _Sets(old, upgrade))
            refusals.review(lock, Store(cache, Locked(stack.name, lock, stack.lock_path)))
            step.summary = f"Locked {len(lock.packages)} files and {len(lock.sources)} sources"
    except InputError as error:
        raise InputError(f"{stack.path}: {error.message}", remedy=error.remedy, cause=error.cause) from None
    return lock


def _known(upgrade: Collection[str], old: Lock | None) -> set[str]:
    names: set[str] = {canonicalize_name(name) for name in upgrade}
    if old:
        entries: tuple[Package | Source, ...] = (*old.packages, *old.sources)
        locked = {"base", *(canonicalize_name(entry.name) for entry in entries)}
        for name in sorted(names - locked):
            raise InputError(f"--upgrade-package: the lock has no '{name}'.{did_you_mean(name, locked)}")
    return names


def _resolve(stack: Stack, cache: Cache, sets: _Sets) -> Lock:
    definition, old = stack.definition, sets.old
    assert definition.cuda and definition.python
    indexes = {index.name: index.url for index in definition.index}
    now = datetime.datetime.now(datetime.UTC).strftime(debian.SNAPSHOT_FORMAT)
    downloader = Downloader(cache, Addresses(cache.config, indexes, now), stack.lock_path)
    glibc = cuda.table().suites[definition.debian].glibc
    channel = conda.Channel(downloader, definition.exclude_newer, glibc)

    python = _lock_python(definition.python, channel, sets)
    recipes = Recipes(stack, python)
    with cache.scratch("lock") as scratch:
        uv = Uv(scratch, definition, python, glibc, downloader)
        resolver = PythonResolver(definition, python, glibc, uv, recipes, downloader, old, sets.upgrade)
        images: dict[Cpu, Resolved] = {}
        sources: list[Source] = []
        for cpu in definition.platforms:
            images[cpu] = image = resolver.image(cpu, Use.image(cpu), {})
            sets.add(Use.image(cpu), (found for found in image.values() if isinstance(found, Package)))
            sources += [
                _lock_build(s, cpu, image, resolver, sets) for s in image.values() if isinstance(s, Source)
            ]
        embedded = recipes.embed(name for image in images.values() for name in image)
        keeps_nvcc = any(recipe.runtime.nvcc for recipe in embedded.values())
        if keeps_nvcc or any(source.toolchain == "cuda" for source in sources):
            _lock_toolkit(definition, keeps_nvcc, resolver, channel, sets)

    archive = debian.Archive(definition.debian, downloader)
    _lock_debian(definition, images, sources, recipes, archive, sets)
    merged = _merge_platforms(sources, definition, embedded, recipes)
    packages = sets.packages()
    unchanged = old and {p.sha256 for p in packages if p.kind == "deb"} <= {p.sha256 for p in old.packages}
    settings = Settings(
        description=definition.description,
        python=python,
        cuda=definition.cuda,
        platforms=definition.platforms,
        gpus=definition.gpus,
        debian=definition.debian,
        debian_snapshot=old.stack.debian_snapshot if old and unchanged else archive.snapshot,
        env=definition.env,
        indexes=indexes,
        checks=recipes.copy("stack", definition.checks),
        allow=definition.allow,
    )
    return Lock(
        definition=stack.digest(),
        stack=settings,
        sources=merged,
        packages=packages,
        recipes=embedded,
        files=recipes.files,
    )


def _lock_python(wanted: str, channel: conda.Channel, sets: _Sets) -> str:
    pythons = {cpu: sets.previous(Use.python(cpu), conda.ORIGIN) for cpu in CPUS}
    if not (sets.old and all(pythons.values()) and f"{sets.old.stack.python}.".startswith(f"{wanted}.")):
        pythons = channel.python(wanted)
    for cpu, packages in pythons.items():
        sets.add(Use.python(cpu), packages)
    return next(package.version for package in pythons[CPUS[0]] if package.name == "python")


def _lock_build(source: Source, cpu: Cpu, image: Resolved, resolver: PythonResolver, sets: _Sets) -> Source:
    use, tool_uses = Use.build(cpu, source.name), {host: Use.build_tools(host, source.name) for host in CPUS}
    needs = []
    for name, found in resolver.build(
        source, cpu, image, resolver.preferences(use, *tool_uses.values())
    ).items():
        if isinstance(found, Source):
            if not isinstance(image.get(name), Source) or name == source.name:
                raise InputError(
                    f"{source.name} needs {name} to build, and {name} has no wheel for {cpu}.",
                    remedy=f"Add {name} to `dependencies`, so that envkit builds it first.",
                    cause="no-wheel-for-platform",
                )
            needs.append(name)
        elif name in system().python["native-tools"]:
            for host, tool_use in tool_uses.items():
                native = resolver.wheel(name, host, SpecifierSet(f"=={found.version}"), found.origin)
                sets.add(tool_use, [native or found])
        else:
            sets.add(use, [found])
    return source.model_copy(update={"platforms": (cpu,), "needs": tuple(needs)})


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
        key = source.model_dump_json(exclude={"platforms"})
        platforms = (*(merged[key].platforms if key in merged else ()), *source.platforms)
        merged[key] = source.model_copy(update={"platforms": platforms, "patches": patches})
    return tuple(sorted(merged.values(), key=lambda source: (source.name, source.platforms)))


def _lock_toolkit(
    definition: Definition, keeps_nvcc: bool, resolver: PythonResolver, channel: conda.Channel, sets: _Sets
) -> None:
    """nvcc is locked for each CPU that has one, so that either can build. Only a target's is required."""
    version = str(definition.cuda)
    toolkit = system().toolkit[version.partition(".")[0]]

    def find(use: str, cpu: Cpu, names: tuple[str, ...]) -> list[Package] | None:
        if toolkit.origin == conda.ORIGIN:
            kept = sets.previous(use, conda.ORIGIN)
            fits = len(kept) == len(names) and all(p.version.startswith(f"{version}.") for p in kept)
            return kept if fits else channel.newest(cpu, names, version)
        # nvcc's wheel accepts any version of its other parts, and a newer one writes PTX that it cannot read.
        bounds = {
            name: f">={version},<{int(version[:2]) + 1}" if name == toolkit.inspector else f"=={version}.*"
            for name in names
        }
        found = [resolver.wheel(name, cpu, SpecifierSet(bound)) for name, bound in bounds.items()]
        return [package for package in found if package] if all(found) else None

    programs = (*toolkit.nvcc, *[toolkit.inspector] * keeps_nvcc)
    wanted = [(Use.nvcc(cpu), cpu, programs) for cpu in CPUS]
    wanted += [(Use.cuda(cpu), cpu, toolkit.cuda) for cpu in definition.platforms]
    for use, cpu, names in wanted:
        packages = find(use, cpu, names)
        if packages is None and cpu in definition.platforms:
            raise InputError(
                f"cuda: {toolkit.origin} has no whole CUDA {version} toolkit for {cpu} ({', '.join(names)}).",
                remedy="Choose another `cuda`, or move `exclude-newer`.",
                cause="nvcc-not-found",
            )
        sets.add(use, packages or ())


def _lock_debian(
    definition: Definition,
    images: dict[Cpu, Resolved],
    sources: list[Source],
    recipes: Recipes,
    archive: debian.Archive,
    sets: _Sets,
) -> None:
    table = system().debian

    def lock(use: str, cpu: Cpu, names: Iterable[str], keep_heavy: bool = False) -> None:
        skip = (*table["unneeded"], *(() if keep_heavy else table["heavy"]))
        sets.add(use, archive.resolve(cpu, names, skip, sets.previous(use, "debian")))

    for target, image in images.items():
        runtimes = [recipes.get(name).runtime for name in image]
        names = [*table["minimal"], *definition.system_packages]
        names += [*table["shell"], *table["training"]] if definition.profile == "training" else []
        names += [
            name for runtime in runtimes for name in (*runtime.system_packages, *["g++"] * runtime.nvcc)
        ]
        lock(Use.image(target), target, names, keep_heavy=True)
    for host in CPUS:
        lock(Use.tools(host), host, table["tools"])
        lock(Use.bootstrap(host), host, table["bootstrap"])
        if definition.platforms != (host,):
            lock(Use.emulator(host), host, table["emulator"])
        for target in {cpu for source in sources for cpu in source.platforms}:
            compiler = "g++" if host == target else f"g++-{target.replace('_', '-')}-linux-gnu"
            lock(Use.compiler(host, target), host, [*table["compiler"], *table["shell"], compiler])
            lock(Use.compiler(host, target), target, table["target-libraries"])
    for source in sources:
        (target,) = source.platforms
        if wanted := recipes.get(source.name).build.system_packages:
            lock(Use.build(target, source.name), target, wanted, keep_heavy=True)
        for host in CPUS if source.git else ():
            lock(Use.build_tools(host, source.name), host, ["git"])
