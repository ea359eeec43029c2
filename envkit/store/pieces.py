"""A piece: one tree's compressed blocks and their index, kept in the cache for every image that has it."""

import functools
import json
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import deflate

from envkit.formats.squashfs.blocks import Blocks, Place, storing
from envkit.formats.squashfs.compression import DEFAULT, Compression, codec_of
from envkit.formats.tree import Entry, Tree, tree_entries, tree_file
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.files import sha256_json
from envkit.support.progress import Step
from envkit.support.streams import append_file, counted, file_chunks

FORMAT = 1


class DamagedPiece(Exception):
    """The piece has been marked, so that the next `piece_of` makes it again."""


@dataclass(frozen=True)
class Piece:
    folder: Path
    crc: int
    blocks: Blocks
    entries: list[tuple[Entry, Place]]


class Data(NamedTuple):
    """A piece's blocks, without its index."""

    folder: Path
    crc: int
    size: int


def piece_key(tree: Tree, compression: Compression = DEFAULT) -> str:
    return sha256_json([FORMAT, codec_of(compression).settings, tree.key])


def uncached(trees: Iterable[Tree], cache: Cache, compression: Compression) -> set[Tree]:
    folder = cache.path(kinds.PIECES)
    return {tree for tree in trees if not cache.touch(folder / piece_key(tree, compression))}


def piece_of(tree: Tree, cache: Cache, step: Step | None = None, compression: Compression = DEFAULT) -> Path:
    def make(folder: Path) -> None:
        _make(tree, folder, step or Step(""), compression)

    return cache.entry(kinds.PIECES, piece_key(tree, compression), make, index_is_sound)


def load(folder: Path) -> Piece:
    try:
        index = json.loads((folder / "index").read_bytes()[4:])
    except FileNotFoundError:
        raise DamagedPiece(folder) from None
    entries = [(Entry(*row[:5]), Place(*row[5:])) for row in index["entries"]]
    return Piece(folder, index["crc"], Blocks(*index["blocks"]), entries)


def data(folder: Path, crc: int) -> Iterator[bytes]:
    """A piece's blocks, checked as they pass."""
    found = 0
    try:
        for chunk in file_chunks(folder / "data"):
            found = deflate.crc32(chunk, found)
            yield chunk
    except FileNotFoundError:
        found = -1
    if found != crc:
        raise _damaged(folder)


def copy(blocks: Data, out: IO[bytes]) -> None:
    """Checks only their length, so `data` must read them too."""
    try:
        with (blocks.folder / "data").open("rb") as source:
            whole = append_file(source, blocks.size, out) == blocks.size
    except FileNotFoundError:
        whole = False
    if not whole:
        raise _damaged(blocks.folder)


def _damaged(folder: Path) -> DamagedPiece:
    (folder / "index").unlink(missing_ok=True)
    return DamagedPiece(folder)


def _checksum(index: bytes) -> bytes:
    return int(deflate.crc32(index)).to_bytes(4)


def index_is_sound(folder: Path) -> bool:
    try:
        index = (folder / "index").read_bytes()
    except FileNotFoundError:
        return False
    return index[:4] == _checksum(index[4:])


def is_whole(folder: Path) -> bool:
    """Reads all of it, and changes nothing."""
    try:
        return index_is_sound(folder) and _crc_of(folder / "data") == load(folder).crc
    except (FileNotFoundError, DamagedPiece):
        return False


def _crc_of(path: Path) -> int:
    return functools.reduce(lambda crc, chunk: int(deflate.crc32(chunk, crc)), file_chunks(path), 0)


def _make(tree: Tree, folder: Path, step: Step, compression: Compression) -> None:
    entries, blocks, crc = tree_entries(tree), Blocks([], []), 0
    places: dict[str, Place] = {}
    block_size = codec_of(compression).sizes.block
    # Files of one type compress better together, and an import reads a folder's bytecode but not its sources.
    files = sorted((it for it in entries if it.kind == "file"), key=lambda it: posixpath.splitext(it.path)[1])

    def write(block: bytes) -> None:
        nonlocal crc
        crc = deflate.crc32(block, crc)
        out.write(block)

    folder.mkdir()
    with (folder / "data").open("wb") as out, storing(write, blocks, compression) as store:
        for entry in files:
            if entry.content in places:
                step.done += entry.size
            else:
                places[entry.content] = store(counted(tree_file(tree, entry, block_size), step), entry.size)
    rows = [(*it[:4], "", *places[it.content]) if it.kind == "file" else (*it, *Place()) for it in entries]
    index = json.dumps({"format": FORMAT, "crc": crc, "blocks": blocks, "entries": rows}).encode()
    (folder / "index").write_bytes(_checksum(index) + index)
