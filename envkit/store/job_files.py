"""The small files that a job's script needs. They are named by their content, and `prune` leaves them."""

import functools
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.files import sha256_json


def keep_folder(files: Mapping[str, str], cache: Cache) -> Path:
    def is_intact(folder: Path) -> bool:
        """A scratch file system's purge removes single files."""
        return all((folder / name).exists() for name in files)

    key = f"code-{sha256_json(files)[:16]}"
    return writable(cache).entry(kinds.JOB_FILES, key, functools.partial(write_files, files), is_intact)


def write_files(files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def keep_private(text: str, suffix: str, cache: Cache) -> Path:
    """Only this user can read the file, since the values of variables may be tokens."""

    def make(path: Path) -> None:
        path.touch(0o600)
        path.write_text(text)

    return writable(cache).entry(kinds.JOB_FILES, sha256_json(text)[:16] + suffix, make)


def writable(cache: Cache) -> Cache:
    return cache.configured(cache_dir=platformdirs.user_state_path("envkit")) if cache.read_only else cache
