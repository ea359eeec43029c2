"""A tree: one package's files, unpacked once, listed and hashed. An image is a sequence of trees."""

import contextlib
import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from envkit.in_image.common.layout import EPOCH
from envkit.support.errors import BuildError
from envkit.support.files import MIB, remove, set_folder_mode, sha256_file
from envkit.support.streams import read_chunks


class Entry(NamedTuple):
    path: str
    """In the image, with no leading slash. Every parent folder has an entry too."""
    kind: Literal["dir", "file", "link"]
    mode: int
    size: int
    content: str
    """A file's sha256, or a link's target."""


@dataclass(frozen=True)
class Tree:
    """Its entries are owned by root and dated `EPOCH`. Where trees hold one path, the last one wins."""

    name: str
    layer: str
    """Neighbouring trees with the same `layer` share an OCI layer."""
    folder: Path

    @property
    def key(self) -> str:
        """Equal keys mean equal content."""
        return self.folder.name

    @property
    def root(self) -> Path:
        return self.folder / "root"

    def entries(self) -> list[Entry]:
        """Sorted by path, so that a folder comes before what it holds."""
        return [Entry(*row) for row in json.loads((self.folder / "entries.json").read_bytes())]


def _matches(file: Entry, status: os.stat_result) -> bool:
    """Any ordinary edit changes a size, a time or the run bit."""
    same_mode = not (status.st_mode ^ file.mode) & stat.S_IXUSR
    return same_mode and status.st_size == file.size and status.st_mtime == EPOCH


def is_intact(tree: Tree, laid_in: Path | None = None) -> bool:
    """Reads no file, so it is cheap enough for every build. `laid_in` is another folder with its files."""
    root = f"{laid_in or tree.root}/"
    try:
        for entry in tree.entries():
            status = os.lstat(root + entry.path)
            if entry.kind == "file" and not _matches(entry, status):
                return False
    except (OSError, ValueError, TypeError):
        return False
    return True


def seal(folder: Path) -> None:
    """Gives `folder/root` modes and times that no umask or clock decides, and lists it."""
    (folder / "entries.json").write_text(json.dumps(sorted(_normalised(str(folder / "root"), ""))))


def _normalised(root: str, prefix: str) -> Iterator[Entry]:
    with os.scandir(os.path.join(root, prefix)) as children:
        for child in children:
            path, status = prefix + child.name, child.stat(follow_symlinks=False)
            if child.is_symlink():
                yield Entry(path, "link", 0o777, 0, os.readlink(child.path))
            elif child.is_dir():
                mode = 0o1777 if status.st_mode & stat.S_ISVTX else 0o755
                set_folder_mode(child.path, mode)
                yield Entry(path, "dir", mode, 0, "")
                yield from _normalised(root, path + "/")
            elif child.is_file():
                mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                os.chmod(child.path, mode)
                os.utime(child.path, (EPOCH, EPOCH))
                yield Entry(path, "file", mode, status.st_size, sha256_file(Path(child.path)))


def tree_entries(tree: Tree) -> list[Entry]:
    try:
        return tree.entries()
    except (FileNotFoundError, ValueError, TypeError):
        raise discard_damaged(tree, "its list of files cannot be read") from None


def tree_file(tree: Tree, entry: Entry, size: int = MIB) -> Iterator[bytes]:
    """A file's bytes. If they are not those that the tree was sealed with, the tree leaves the cache."""
    digest = hashlib.sha256()
    try:
        with open(f"{tree.folder}/root/{entry.path}", "rb") as stream:
            for chunk in read_chunks(stream, min(size, entry.size + 1)):
                digest.update(chunk)
                yield chunk
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise discard_damaged(tree, f"/{entry.path} is missing") from None
    if digest.hexdigest() != entry.content:
        raise discard_damaged(tree, f"/{entry.path} has changed")


def discard_damaged(tree: Tree, reason: str) -> BuildError:
    # Renamed first, so that no other build takes a half-removed tree for a whole one.
    with contextlib.suppress(FileNotFoundError):
        remove(tree.folder.rename(tree.folder.with_name(f".{uuid.uuid4().hex}.partial")))
    return BuildError(
        f"The cached files of {tree.name} were damaged: {reason}. They have been removed from the cache.",
        remedy="Run the same command again, and envkit unpacks them afresh.",
        cause="damaged-cache",
    )
