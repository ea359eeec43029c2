"""A lock holds what builds a project, and not its content. This fills the content in."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.images.interface import AnyImage
from envkit.model.lock import Lock, Source
from envkit.model.locked import Locked
from envkit.model.recipe import Recipe
from envkit.model.stack import local_path
from envkit.support.errors import InputError

if TYPE_CHECKING:
    from envkit.builder.builder import Builder


def project_folder(source: Source, lock_path: Path) -> Path:
    assert source.archive
    return local_path(source.archive.path, lock_path).resolve()


def checkouts_of(lock: Lock, lock_path: Path) -> tuple[Path, ...]:
    return tuple(project_folder(source, lock_path) for source in lock.sources if source.is_left_out)


def with_projects(image: AnyImage) -> AnyImage:
    """The image that `build` makes: with the projects in it, as their folders are now."""
    return image.built_from(_with_commit)


def _with_commit(builder: "Builder") -> Locked:
    from envkit.support.project_files import commit_of

    if (locked := with_content(builder)) is builder.locked:
        return locked
    return replace(locked, lock=locked.lock.model_copy(update={"commit": commit_of(locked.checkouts[0])}))


def with_content(builder: "Builder", names: Collection[str] = ()) -> Locked:
    """Of the projects `names`, or else of all. Build files stop here, since a commit cannot name itself."""
    locked, lock = builder.locked, builder.lock
    if not locked.checkouts or not any(source.is_left_out for source in lock.sources):
        return locked
    from envkit.resolve.projects import read_project

    def filled(source: Source) -> Source:
        if not source.is_left_out or (names and source.name not in names):
            return source
        folder, recipe = project_folder(source, locked.path), lock.recipes.get(source.name, Recipe())
        now = read_project(source.name, folder, locked.path, recipe, builder.downloader)
        if source.toolchain != now.toolchain != "none" and source.toolchain != "cuda":
            raise InputError(
                f"{locked.path} is stale: {source.name} now has {now.toolchain.upper()} code, "
                "and the lock has no compiler for it.",
                remedy="Run `envkit lock`.",
                cause="stale-lock",
            )
        return source.model_copy(update={"archive": now.archive, "version": now.version})

    with builder.cache.in_use():
        sources = tuple(map(filled, lock.sources))
    return replace(locked, lock=lock.model_copy(update={"sources": sources}))
