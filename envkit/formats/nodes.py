"""A file system's outline in memory. Trees, layers and squashfs images become one before being written."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envkit.formats.tree import Entry
from envkit.in_image.common.layout import EPOCH
from envkit.support.files import set_folder_mode

MAX_DEPTH = 256


@dataclass(slots=True, eq=False)
class File:
    mode: int
    size: int
    content: Any
    """Whatever the maker of the outline needs to find the bytes again."""
    mtime: int = EPOCH


@dataclass(slots=True, eq=False)
class Link:
    target: str
    mode: int = 0o777
    mtime: int = EPOCH


@dataclass(slots=True, eq=False)
class Folder:
    mode: int = 0o755
    mtime: int = EPOCH
    children: dict[str, "Node"] = field(default_factory=dict)

    def put(self, name: str, node: "Node") -> "Node":
        """A folder over a folder keeps what that held. Anything else replaces what was there."""
        old = self.children.get(name)
        if isinstance(old, Folder) and isinstance(node, Folder):
            old.mode, old.mtime = node.mode, node.mtime
            return old
        self.children[name] = node
        return node


Node = File | Link | Folder


def overlay(root: Folder, entries: Iterable[tuple[Entry, object]]) -> None:
    """Lays one tree's entries over `root`. Each file's entry comes with its `File.content`."""
    folders = {"": root}
    for entry, content in entries:
        parent, _, name = entry.path.rpartition("/")
        node: Node
        if entry.kind == "file":
            node = File(entry.mode, entry.size, content)
        else:
            node = Folder(entry.mode) if entry.kind == "dir" else Link(entry.content)
        if isinstance(node := folders[parent].put(name, node), Folder):
            folders[entry.path] = node


def in_order(folder: Folder) -> list[tuple[str, Node]]:
    return sorted(folder.children.items(), key=lambda child: os.fsencode(child[0]))


def walk(folder: Folder, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Every node with its path, a folder before what it holds."""
    for name, node in in_order(folder):
        yield prefix + name, node
        if isinstance(node, Folder):
            yield from walk(node, f"{prefix}{name}/")


def materialise(root: Folder, into: Path, fill: Callable[[list[tuple[str, File]]], None]) -> None:
    """Creates the outline in the empty or absent folder `into`; `fill` creates the files at the paths given.

    Each path occurs once and its parents are real folders, so nothing is ever written through a link.
    """
    into.mkdir(parents=True, exist_ok=True)
    if any(into.iterdir()):
        raise ValueError(f"{into} is not empty")
    set_folder_mode(into, 0o755)
    files = []
    for inside, node in walk(root):
        path = f"{into}/{inside}"
        if isinstance(node, Folder):
            os.mkdir(path)
            set_folder_mode(path, 0o1777 if node.mode & 0o1000 else 0o755)
        elif isinstance(node, Link):
            os.symlink(node.target, path)
        else:
            files.append((path, node))
    fill(files)
    for path, file in files:
        os.chmod(path, file.mode & 0o755 | 0o600)
        os.utime(path, (file.mtime, file.mtime))
