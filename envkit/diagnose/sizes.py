"""What takes the room in an image. Each file counts for the package whose own list of files names it."""

import collections
import csv
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envkit.formats.image_files import MAX_FILE, squashfs_start
from envkit.formats.nodes import File, Folder, overlay, walk
from envkit.formats.squashfs.read import reading
from envkit.formats.tree import Tree, tree_entries, tree_file
from envkit.in_image.common import layout
from envkit.plan.parts import CONDA_PREFIX

_RECORD = re.compile(r"(.*/(?:site|dist)-packages)/([^/-]+)-[^/]+\.dist-info/RECORD")
_DEBIAN_LIST = re.compile(r"/var/lib/dpkg/info/([^/:]+)(?::[^/]+)?\.list")
_BYTECODE = re.compile(r"/__pycache__/([^/]+)\.cpython-\d+(?:\.opt-\d)?\.pyc$")


class Owner(NamedTuple):
    name: str
    kind: str


_FOLDER_OWNERS = {
    layout.PYTHON_PREFIX: Owner("python", "conda"),
    CONDA_PREFIX: Owner("conda-packages", "conda"),
    layout.CUDA_HOME: Owner("cuda-toolkit", "other"),
    "/usr/local": Owner("/usr/local", "other"),
    "": Owner("other files", "other"),
}
"""For files that no list names. The first folder that holds the file counts."""


@dataclass(frozen=True)
class PackageSize:
    name: str
    kind: str
    """`wheel`, `deb`, `conda` or `other`."""
    bytes: int
    """Of its files, unpacked."""
    packed_bytes: int | None = None
    """What they take in a SIF or a squashfs."""


def _recorded_paths(text: str, site: str) -> Iterator[str]:
    try:
        yield from (posixpath.normpath(f"{site}/{row[0]}") for row in csv.reader(text.splitlines()) if row)
    except csv.Error:
        return


def _listed_owners(files: Mapping[str, File], read: Callable[[File], Iterable[bytes]]) -> dict[str, Owner]:
    def text(file: File) -> str:
        return b"".join(read(file)).decode(errors="replace") if file.size <= MAX_FILE else ""

    owners: dict[str, Owner] = {}
    for path, file in files.items():
        if record := _RECORD.fullmatch(path):
            owner = Owner(canonicalize_name(record[2]), "wheel")
            owners |= dict.fromkeys((path, *_recorded_paths(text(file), record[1])), owner)
        elif listing := _DEBIAN_LIST.fullmatch(path):
            owners |= dict.fromkeys(text(file).splitlines(), Owner(listing[1], "deb"))
    return owners


def _sizes(
    files: Mapping[str, File],
    read: Callable[[File], Iterable[bytes]],
    packed: Mapping[File, int] | None = None,
) -> list[PackageSize]:
    owners = _listed_owners(files, read)
    totals, packed_totals = collections.Counter[Owner](), collections.Counter[Owner]()
    for path, file in files.items():
        owner = owners.get(path) or owners.get(_BYTECODE.sub(r"/\1.py", path))
        owner = owner or next(it for folder, it in _FOLDER_OWNERS.items() if path.startswith(f"{folder}/"))
        totals[owner] += file.size
        packed_totals[owner] += packed[file] if packed else 0
    sizes = (PackageSize(*it, size, packed_totals[it] if packed else None) for it, size in totals.items())
    return sorted(sizes, key=lambda it: (-it.bytes, it.name))


def _files_of(root: Folder) -> dict[str, File]:
    return {path: node for path, node in walk(root, "/") if isinstance(node, File)}


def sizes_in_trees(trees: Sequence[Tree]) -> list[PackageSize]:
    """Largest first, as are the results below."""
    root = Folder()
    for tree in trees:
        overlay(root, ((entry, (tree, entry)) for entry in tree_entries(tree)))
    return _sizes(_files_of(root), lambda file: tree_file(*file.content))


def sizes_in_file(path: Path) -> list[PackageSize]:
    """Reads only the tables of a SIF or squashfs, and the packages' lists."""
    with reading(path, squashfs_start(path)) as image:
        files = _files_of(image.outline())
        return _sizes(files, image.chunks, image.packed_sizes(files.values()))


def sizes_in_folder(root: Path) -> list[PackageSize]:
    found = (path for path in root.rglob("*") if not path.is_symlink() and path.is_file())
    files = {f"/{path.relative_to(root)}": File(0, path.stat().st_size, path) for path in found}
    return _sizes(files, lambda file: [file.content.read_bytes()])
