"""An OCI layer as squashfs blocks, made once and joined into every SIF that has the layer.

A piece is one file: the blocks, a JSON index, the index's length, and a checksum of all that.
"""

import itertools
import json
import os
import struct
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import deflate

from envkit.formats.nodes import File, Folder, walk
from envkit.formats.oci_layers import Stackable, stack_entries, stored
from envkit.formats.squashfs.blocks import Blocks, Place, Store, storing
from envkit.formats.squashfs.compression import Compression, codec_of
from envkit.formats.squashfs.format import DATA_STORED
from envkit.formats.squashfs.read import inflate
from envkit.support.streams import check_interrupt, file_chunks

FORMAT = 1
_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_FIELDS = ("name", "mode", "mtime", "size", "linkname")
_CRC_RESIDUE = 0x2144DF1C
"""The CRC-32 of any bytes that end in their own CRC-32."""


def write_piece(layer: Iterable[bytes], path: Path, origin: object, compression: Compression) -> None:
    blocks, rows, crc = Blocks([], []), [], 0

    def write(data: bytes) -> None:
        nonlocal crc
        crc = deflate.crc32(data, crc)
        out.write(data)

    with path.open("wb") as out:
        with storing(write, blocks, compression) as store:
            for parts, member, place in stored(layer, store, origin):
                rows.append(
                    [parts, ord(member.type), [getattr(member, it) for it in _FIELDS], place or Place()]
                )
        index = json.dumps([blocks, rows]).encode()
        write(index + _LENGTH.pack(len(index)))
        out.write(_CHECKSUM.pack(crc))


def is_intact(path: Path) -> bool:
    crc = 0
    for chunk in file_chunks(path):
        crc = deflate.crc32(chunk, crc)
    return bool(crc == _CRC_RESIDUE)


class _Piece:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            end = stream.seek(-_LENGTH.size - _CHECKSUM.size, os.SEEK_END)
            (length,) = _LENGTH.unpack(stream.read(_LENGTH.size))
            stream.seek(end - length)
            blocks, self._rows = json.loads(stream.read(length))
        self.blocks = Blocks(*blocks)
        self._starts = list(
            itertools.accumulate((it & ~DATA_STORED for it in self.blocks.lengths), initial=0)
        )
        self.sizes: dict[Place, int] = {}
        """Of each file that has bytes."""

    def entries(self) -> Iterator[Stackable]:
        for parts, kind, values, (number, offset) in self._rows:
            member, place = tarfile.TarInfo(), Place(number, offset)
            member.type = bytes([kind])
            for field, value in zip(_FIELDS, values, strict=True):
                setattr(member, field, value)
            if member.isreg() and member.size:
                self.sizes[place] = member.size
            yield parts, member, (self, place)

    def read(self, numbers: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Those blocks, as they are stored."""
        with self.path.open("rb") as stream:
            for number in numbers:
                check_interrupt()
                stream.seek(self._starts[number])
                yield number, stream.read(self._starts[number + 1] - self._starts[number])


class Joining:
    """The file system that pieces make, lowest first, with no byte of a file that a later one deletes.

    Change `root` as needed, and then call `copy` and `store_the_rest`, which give each file its `Place`.
    """

    def __init__(self, paths: Sequence[Path], origin: object, compression: Compression) -> None:
        self._pieces, self._codec = [_Piece(path) for path in paths], codec_of(compression)
        self.root: Folder = stack_entries((piece.entries() for piece in self._pieces), origin)
        self._waiting: dict[_Piece, dict[int, list[File]]] = {}

    def copy(self, write: Callable[[bytes], object], blocks: Blocks) -> None:
        """Copies the blocks that hold only files of `root`."""
        files: dict[_Piece, dict[Place, File]] = {piece: {} for piece in self._pieces}
        for file in dict.fromkeys(node for _, node in walk(self.root) if isinstance(node, File)):
            piece, place = file.content
            file.content = place if file.size else Place()
            if file.size:
                files[piece][place] = file
        for piece in self._pieces:
            self._copy(piece, files[piece], write, blocks)

    def _copy(
        self, piece: _Piece, files: dict[Place, File], write: Callable[[bytes], object], blocks: Blocks
    ) -> None:
        def block_of(place: Place) -> int:
            return place.number if place.offset < 0 else piece.blocks.fragments[place.number]

        unwanted: set[int] = set()
        for place in piece.sizes.keys() - files.keys():
            count = -(-piece.sizes[place] // self._codec.sizes.block)
            unwanted.update(range(block_of(place), block_of(place) + count))
        moved, fragments = {}, set(piece.blocks.fragments)
        for number, data in piece.read(it for it in range(len(piece.blocks.lengths)) if it not in unwanted):
            moved[number] = len(blocks.fragments if number in fragments else blocks.lengths)
            if number in fragments:
                blocks.fragments.append(len(blocks.lengths))
            blocks.lengths.append(piece.blocks.lengths[number])
            write(data)
        for place, file in files.items():
            if (number := block_of(place)) in moved:
                file.content = Place(moved[number], place.offset)
            else:
                self._waiting.setdefault(piece, {}).setdefault(number, []).append(file)

    def store_the_rest(self, store: Store) -> None:
        """Stores again the small files that shared a block with a deleted one."""
        for piece, by_block in self._waiting.items():
            for number, data in piece.read(sorted(by_block)):
                is_plain = piece.blocks.lengths[number] & DATA_STORED
                plain = data if is_plain else inflate(self._codec.number, data, self._codec.sizes.block)
                for file in by_block[number]:
                    file.content = store([plain[file.content.offset :][: file.size]], file.size)
