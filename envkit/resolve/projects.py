"""A project as a source of its lock."""

import os
from pathlib import Path

from envkit.model.lock import PROJECT_PREFIX, File, Lock, Source
from envkit.model.recipe import Metadata, Recipe
from envkit.model.stack import LoadedStack, read_recipe
from envkit.net.addresses import Addresses
from envkit.resolve.sources import lock_archive
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.support.errors import InputError
from envkit.support.project_files import can_compile


def read_project(name: str, folder: Path, lock_path: Path, recipe: Recipe, downloader: Downloader) -> Source:
    """With its content as it is now, and with no requirements."""
    archive = downloader.measure("local", PROJECT_PREFIX + os.path.relpath(folder, lock_path.parent))
    toolchain = recipe.build.toolchain or (None if can_compile(folder) else "none")
    parts = {
        "metadata": Metadata(requires_dist=(), build_requires=recipe.metadata.build_requires),
        "build": recipe.build.model_copy(update={"toolchain": toolchain}),
    }
    return lock_archive(
        name, archive, "", recipe.model_copy(update=parts), downloader, recipe.metadata.version or ""
    )


def lock_projects(stack: LoadedStack, cache: Cache) -> list[Source]:
    """With their requirements, and their content as it is now."""
    downloader, found = Downloader(cache, Addresses(cache.config, {}, ""), stack.lock_path), []
    for project in stack.projects:
        path = stack.recipe_files().get(project.name)
        recipe = read_recipe(path) if path else Recipe()
        with cache.in_use():
            source = read_project(project.name, project.folder, stack.lock_path, recipe, downloader)
        found.append(source.model_copy(update={"requires_dist": project.requires_dist}))
    return found


def without_content(lock: Lock) -> Lock:
    """As a lock file holds it, so that no edit changes that."""
    _require_unneeded_by_builds(lock)

    def emptied(source: Source) -> Source:
        assert source.archive
        empty = File(origin="local", path=source.archive.path, size=0, sha256="0" * 64)
        return source.model_copy(update={"archive": empty})

    return lock.model_copy(update={"sources": tuple(emptied(s) if s.is_project else s for s in lock.sources)})


def _require_unneeded_by_builds(lock: Lock) -> None:
    """The image that `run` starts holds no project, so nothing in it can be built against one."""
    projects = {source.name for source in lock.sources if source.is_project}
    for source in lock.sources:
        if needed := sorted(projects.intersection(source.needs)) if not source.is_project else []:
            raise InputError(
                f"{source.name} needs {needed[0]} to build, and that is installed editable.",
                remedy=f"Give {needed[0]} a `path` under [tool.envkit.sources], which locks its content.",
            )
