"""Locks the definition's `[programs]` and `[files]`."""

import functools
import json
import os
import re
import tarfile
import tomllib
import zipfile
from pathlib import Path

from envkit.in_image.root.archives import ArchiveError, unpack_source
from envkit.model import definition
from envkit.model.lock import AddedFile, Program
from envkit.model.stack import LoadedStack, is_executable, local_path
from envkit.resolve.sets import Sets
from envkit.resolve.sources import pin_git
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.files import holds_json, sha256_json


@functools.cache
def build_systems() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((shipped.DATA / "programs.toml").read_text())


def lock_files(stack: LoadedStack, downloader: Downloader) -> tuple[AddedFile, ...]:
    added = []
    for target, portable in sorted(stack.definition.files.items()):
        path, file = local_path(portable, stack.lock_path), downloader.measure("local", portable)
        added.append(
            AddedFile(target=target, file=file, folder=path.is_dir(), executable=is_executable(path))
        )
    for file_entry in (entry for entry in added if not entry.folder):
        for inner in (entry for entry in added if entry.target.startswith(f"{file_entry.target}/")):
            raise InputError(f"files: {inner.target} cannot lie under {file_entry.target}, which is a file.")
    return tuple(added)


def lock_programs(stack: LoadedStack, downloader: Downloader, sets: Sets) -> tuple[Program, ...]:
    old = {it.name: it for it in (sets.old.programs if sets.old else ()) if not sets.upgrades_name(it.name)}
    programs = sorted(stack.definition.programs.items())
    return tuple(_lock_program(name, spec, old.get(name), downloader) for name, spec in programs)


def _lock_program(
    name: str, spec: definition.Program, old: Program | None, downloader: Downloader
) -> Program:
    git = archive = None
    if spec.git:
        git = pin_git(spec, old.git if old else None, downloader)
        identity = git.commit
    else:
        archive = old and old.archive
        if not (archive and archive.origin == "url" and archive.path == spec.url):
            archive = downloader.measure("url" if spec.url else "local", spec.url or spec.path or "")
        identity = archive.sha256

    def survey(staged: Path) -> None:
        if git:
            packed = downloader.checkout(git.url, git.commit, git.tag) / "source.tar"
        else:
            assert archive
            packed = downloader.fetch(archive)
        with downloader.cache.scratch("metadata") as scratch:
            try:
                unpack_source(packed, source := scratch / "source")
            except (ArchiveError, tarfile.TarError, zipfile.BadZipFile) as error:
                raise InputError(f"programs.{name}: its source cannot be read: {error}.") from None
            has_cuda = any(
                file.endswith((".cu", ".cuh")) for _, _, files in os.walk(source) for file in files
            )
            top = sorted(path.name for path in (source / spec.subdirectory).glob("*"))
        staged.write_text(json.dumps([has_cuda, top]))

    key = sha256_json(["program", identity, spec.subdirectory])
    has_cuda, top = json.loads(downloader.cache.entry(kinds.METADATA, key, survey, holds_json).read_bytes())
    fitting = [system for system, table in build_systems().items() if set(table["files"]) & set(top)]
    if spec.build not in fitting:
        raise InputError(
            f"programs.{name}: its source has no {build_systems()[spec.build]['files'][0]}.",
            remedy=f'Set `build = "{fitting[-1]}"`.' if fitting else "Check the path and `subdirectory`.",
        )
    # A plugin for NCCL has no CUDA file, and still needs the headers that its options point to.
    has_cuda = has_cuda or any(re.search(r"(?i)cuda|nvcc", option) for option in spec.options)
    return Program(
        name=name,
        archive=archive,
        git=git,
        subdirectory=spec.subdirectory,
        build=spec.build,
        options=spec.options,
        install=spec.install,
        needs=spec.needs,
        toolchain=spec.toolchain or ("cuda" if has_cuda else "c"),
    )
