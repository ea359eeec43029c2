"""A second name for a user's image file, which no later build replaces."""

import contextlib
import os
import shutil
from pathlib import Path

from envkit.store import kinds, stamps
from envkit.store.cache import Cache
from envkit.support import progress
from envkit.support.files import link_or_copy, replacing

BESIDE = ".envkit-jobs"
"""The folder beside an image that holds its second name, if the cache is on another file system."""


def frozen_image(path: Path, cache: Cache) -> Path:
    """The path is in the cache. It is a hard link where one can be made, and else a copy."""
    path = path.resolve()
    if path.is_relative_to(cache.root):
        return path
    key = stamps.identity(path)[:32]

    def make(staged: Path) -> None:
        staged.mkdir()
        if path.is_dir():
            shutil.copytree(path, staged / path.name, copy_function=link_or_copy)
        elif not _link(path, staged / path.name, path.parent / BESIDE / key / path.name):
            with progress.step(f"Copying {path.name} for the job"):
                shutil.copyfile(path, staged / path.name)

    return cache.entry(kinds.IMAGES, key, make, lambda it: (it / path.name).exists()) / path.name


def _link(path: Path, in_cache: Path, beside: Path) -> bool:
    with contextlib.suppress(OSError):
        os.link(path, in_cache)
        return True
    try:
        if not beside.exists():
            with replacing(beside) as staged:
                os.link(path, staged)
    except OSError:
        remove_beside(beside)
        return False
    in_cache.symlink_to(beside)
    return True


def remove_beside(beside: Path) -> None:
    if beside.parent.parent.name == BESIDE:
        with contextlib.suppress(OSError):
            beside.unlink(missing_ok=True)
            beside.parent.rmdir()
            beside.parent.parent.rmdir()
