"""`--editable`: compiling what has changed in a checkout, to lay it over the image."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.formats.tree import Tree
from envkit.in_image.root.archives import unpack_source
from envkit.model.lock import File, Source
from envkit.model.locked import Locked
from envkit.overlays import checkouts
from envkit.store import kinds
from envkit.store.compiled_wheels import is_cached, take_shared
from envkit.store.downloads import Downloader
from envkit.store.overlays import Overlay, link_files, overlay_entry
from envkit.store.shared_wheels import SharedWheels
from envkit.support.errors import FetchError
from envkit.support.files import holds_json

log = logging.getLogger(__name__)

_COMPILED_FILE = re.compile(r".*\.(so(\.\d+)*|cubin|fatbin|ptx)")


def buildable(builder: Builder, folders: Sequence[Path]) -> Locked:
    """The locked state of a `path` source may exist nowhere here, if it was edited before the first build.

    The image is then built from the folder as it was when envkit first saw it.
    """
    locked, cpu, cache, downloader = builder.locked, builder.cpu, builder.cache, builder.downloader
    for source in locked.lock.sources_for(cpu):
        edited = any(checkouts.is_locked_folder(source, folder, locked.path) for folder in folders)
        if edited and source.archive and not source.is_project and not downloader.has(source.archive):
            jobs = [job for job in builder.plan.compiles if job.source == source]
            take_shared(jobs, cache, SharedWheels(cache, jobs))
            if not is_cached(jobs[0], cache):
                locked = _with_archive(locked, source, _first_seen(source.archive, downloader))
    return locked


def _first_seen(locked: File, downloader: Downloader) -> File:
    def make(staged: Path) -> None:
        staged.write_text(downloader.measure("local", locked.path).model_dump_json())

    def sound(record: Path) -> bool:
        return holds_json(record) and downloader.has(File.model_validate_json(record.read_bytes()))

    return File.model_validate_json(
        downloader.cache.entry(kinds.FIRST_SEEN, locked.sha256, make, sound).read_bytes()
    )


def _with_archive(locked: Locked, source: Source, archive: File) -> Locked:
    changed = source.model_copy(update={"archive": archive, "git": None})
    sources = tuple(changed if other == source else other for other in locked.lock.sources)
    return replace(locked, lock=locked.lock.model_copy(update={"sources": sources}))


def with_checkouts(builder: Builder, folders: Sequence[Path]) -> Builder:
    """A builder that compiles the folders as they are now, in place of their locked sources."""
    locked, cpu = builder.locked, builder.cpu
    for folder in folders:
        if source := checkouts.source_in(folder, locked.lock.sources_for(cpu), locked.path):
            locked = _with_archive(locked, source, builder.downloader.measure("local", str(folder)))
            if recipe := locked.lock.recipes.get(source.name):
                # ccache cannot remember an object that was compiled with a precompiled header.
                build = recipe.build.model_copy(update={"precompile": ()})
                recipes = locked.lock.recipes | {source.name: recipe.model_copy(update={"build": build})}
                locked = replace(locked, lock=locked.lock.model_copy(update={"recipes": recipes}))
    return Builder(locked, cpu, builder.cache)


def recompiled(builder: Builder, folders: Sequence[Path]) -> Iterator[Overlay]:
    """For each checkout of a source with compiled code, the compiled files that replace the image's."""
    for folder in folders:
        source = checkouts.source_in(folder, builder.lock.sources_for(builder.cpu), builder.locked.path)
        if source and source.toolchain != "none" and not source.is_left_out:
            try:
                yield _overlay(builder, source, folder)
            except _NothingToCompare as problem:
                log.warning("The image's compiled code of %s is used as it is. %s", source.name, problem)


class _NothingToCompare(Exception):
    pass


def _overlay(builder: Builder, source: Source, folder: Path) -> Overlay:
    now = checkouts.compile_inputs(folder)

    def fill(root: Path) -> Mapping[str, str]:
        if checkouts.has_code(now) and (changed := _changes(builder, source, folder, now)):
            more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
            log.info("%s differs from the image in %s%s", source.name, ", ".join(changed[:3]), more)
            tree = compiled_tree(with_checkouts(builder, [folder]), source.name)
            link_files(tree, root, _COMPILED_FILE.fullmatch)
        return {}

    inputs = ["editable", builder.lock.digest, builder.cpu, source.name, now]
    return overlay_entry(inputs, fill, builder.cache, replaces=True)


def _changes(builder: Builder, source: Source, folder: Path, now: Mapping[str, str]) -> list[str]:
    downloader, archive = builder.downloader, source.archive
    is_local = bool(archive and archive.origin == "local")
    if archive and is_local and not downloader.has(archive):
        # With no copy of the locked folder, only the digest of the whole can show that nothing has changed.
        return [] if downloader.measure("local", str(folder)).sha256 == archive.sha256 else ["its files"]
    with builder.cache.scratch("source") as scratch:
        try:
            unpack_source(downloader.source_archive(source), scratch / "source")
        except FetchError as error:
            raise _NothingToCompare(error.message) from None
        return checkouts.changed_files(
            checkouts.compile_inputs(scratch / "source"), now, same_folder=is_local
        )


def compiled_tree(edited: Builder, name: str) -> Tree:
    """An ordinary compile of a checkout, in which the package's ccache supplies each unchanged object."""
    edited.compile([edited.find(needed) for needed in edited.find(name).source.needs])
    # Work in progress is not for the team's wheel caches.
    private = Builder(edited.locked, edited.cpu, edited.cache.configured(wheel_caches=()))
    wheel = private.compile([private.find(name)])[name]
    part = next(part for part in private.plan.image if part.name == name and not part.package)
    return private.tools.trees.get(replace(part, bytecode=False), wheel)
