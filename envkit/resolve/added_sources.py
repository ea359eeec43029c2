"""Locks what compiles the sources that are added to a finished lock."""

from collections.abc import Mapping

from envkit.model.lock import Lock, Source, Use
from envkit.model.platforms import Cpu
from envkit.model.recipe import Recipe
from envkit.resolve import conda, debian, foundation
from envkit.resolve.build_sets import lock_build
from envkit.resolve.debian_sets import lock_debian
from envkit.resolve.python import PythonResolver, Resolved
from envkit.resolve.sets import Sets


def lock_added_sources(
    lock: Lock, cpu: Cpu, added: Resolved, recipes: Mapping[str, Recipe], resolver: PythonResolver, sets: Sets
) -> list[Source]:
    """Their build sets go into `sets`. The lock's own sources are taken as they are, and are not fetched."""
    definition, solver = resolver.definition, resolver.solver(cpu)
    solver.provide(lock.bases[cpu].provided if cpu in lock.bases else {})
    new = [found for found in added.values() if isinstance(found, Source)]
    for source in (*lock.sources_for(cpu), *new):
        solver.named.take(source)
    image: Resolved = {wheel.name: wheel for wheel in lock.select(Use.image(cpu), "wheel")}
    image |= {source.name: source for source in lock.sources_for(cpu)} | added
    sources = [
        lock_build(source, cpu, image, resolver, sets).model_copy(
            update={"patches": recipes.get(source.name, Recipe()).build.patches}
        )
        for source in new
    ]
    if any(source.toolchain == "cuda" for source in sources) and not lock.select(Use.cuda(cpu)):
        channel = conda.Channel(resolver.downloader, None, resolver.glibc)
        foundation.lock_toolkit(definition, False, resolver, channel, sets)
    archive = debian.Archive(definition.debian, resolver.downloader)
    lock_debian(definition, {}, sources, resolver.recipes, archive, sets)
    known = {package.sha256 for package in lock.packages}
    for key, (package, uses) in sets.found.items():
        if package.origin.startswith("debian") and package.sha256 not in known:
            sets.found[key] = package.model_copy(update={"snapshot": archive.snapshot}), uses
    return sources
