"""Unpacks a package from its compressed piece, which needs no download and has the bytecode already."""

import functools
import itertools
import os
from pathlib import Path

from envkit.formats.nodes import File, Folder, materialise, overlay
from envkit.formats.squashfs.compression import CODECS, Codec
from envkit.formats.squashfs.format import DATA_STORED
from envkit.formats.squashfs.read import inflate
from envkit.formats.tree import Tree
from envkit.store import kinds, pieces
from envkit.store.cache import Cache
from envkit.support.streams import check_interrupt


def restore(tree: Tree, root: Path, cache: Cache) -> bool:
    """Creates `root` with the files of that tree. False if the cache has no whole piece of it."""
    for compression, codec in CODECS.items():
        folder = cache.path(kinds.PIECES) / pieces.piece_key(tree, compression)
        if cache.touch(folder) and pieces.is_whole(folder):
            _unpack(pieces.load(folder), codec, root)
            return True
    return False


def _unpack(piece: pieces.Piece, codec: Codec, root: Path) -> None:
    lengths, size = piece.blocks.lengths, codec.sizes.block
    starts = [0, *itertools.accumulate(length & ~DATA_STORED for length in lengths)]

    @functools.lru_cache(1)
    def block(number: int) -> bytes:
        check_interrupt()
        stored = os.pread(data.fileno(), starts[number + 1] - starts[number], starts[number])
        return stored if lengths[number] & DATA_STORED else inflate(codec.number, stored, size)

    def fill(files: list[tuple[str, File]]) -> None:
        # In the order of the fragments, so that each is inflated once.
        for path, file in sorted(files, key=lambda it: (it[1].content.offset < 0, it[1].content)):
            number, offset = file.content
            with open(path, "xb") as out:
                if offset < 0:
                    out.writelines(map(block, range(number, number + (file.size + size - 1) // size)))
                else:
                    out.write(block(piece.blocks.fragments[number])[offset : offset + file.size])

    overlay(outline := Folder(), piece.entries)
    with (piece.folder / "data").open("rb") as data:
        materialise(outline, root, fill)
