"""Reading a squashfs that envkit, Apptainer or mksquashfs wrote. Nothing in it is trusted."""

import collections
import contextlib
import functools
import lzma
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import lz4.block
import zstandard

from envkit.formats.nodes import MAX_DEPTH, File, Folder, Link, Node, materialise
from envkit.formats.squashfs import format as fs
from envkit.support import parallel, progress, space
from envkit.support.errors import InputError
from envkit.support.streams import MAX_STREAMS, check_interrupt, counted

MAX_ENTRIES = MAX_BLOCKS = 1 << 22
"""Of a whole image. Its tables are compressed and can share their rows, so a small file can list more."""
_MAX_NAME = 255
_MAX_PATH = 3072
"""Leaves room, within the system's limit, for the folder that the image is unpacked into."""


class _Damage(Exception):
    pass


_FAULTS = (_Damage, deflate.DeflateError, lzma.LZMAError, zstandard.ZstdError, lz4.block.LZ4BlockError)


class _Extent(NamedTuple):
    fragment: int
    offset: int
    start: int
    lengths: tuple[int, ...]


def inflate(compression: int, data: bytes, limit: int) -> bytes:
    if compression == fs.LZ4:
        return bytes(lz4.block.decompress(data, uncompressed_size=limit))
    if compression == fs.ZSTD:
        if zstandard.frame_content_size(data) > limit:
            raise _Damage("a block is too large")
        return zstandard.ZstdDecompressor().decompress(data, max_output_size=limit)
    if compression == fs.GZIP:
        return bytes(deflate.zlib_decompress(data, limit))
    stream = lzma.LZMADecompressor(memlimit=1 << 28)
    plain = stream.decompress(data, limit + 1)
    if not stream.eof or len(plain) > limit:
        raise _Damage("a block is cut short or too large")
    return plain


class _Cursor:
    """Reads on through a table's metadata blocks."""

    def __init__(self, image: "Squashfs", position: int, offset: int) -> None:
        self.image, self.position, self.offset = image, position, offset

    def take(self, count: int) -> bytes:
        parts = []
        while count:
            block, following = self.image.metadata(self.position)
            parts.append(part := block[self.offset : self.offset + count])
            count -= len(part)
            self.offset += len(part)
            if count:
                self.position, self.offset = following, 0
        return b"".join(parts)

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size))


class Squashfs:
    def __init__(self, descriptor: int, start: int, path: Path) -> None:
        self._descriptor, self._start, self._path = descriptor, start, path
        self._size = os.fstat(descriptor).st_size - start
        self.head = head = fs.Superblock(*fs.SUPERBLOCK.unpack(self._read(0, fs.SUPERBLOCK.size)))
        if (head.magic, head.major) != (fs.MAGIC, 4) or not 1 << 12 <= head.block_size <= 1 << 20:
            raise _Damage("it is not squashfs 4")
        if head.bytes_used > self._size:
            raise _Damage("it is cut short")
        if head.compression not in (fs.GZIP, fs.XZ, fs.LZ4, fs.ZSTD):
            raise InputError(f"{path} is not compressed with gzip, zstd, xz or lz4, which envkit reads.")
        self.metadata = functools.lru_cache(256)(self._metadata)
        self._fragment = functools.lru_cache(32)(self._read_fragment)

    def _read(self, position: int, count: int) -> bytes:
        if position + count > self._size:
            raise _Damage("it is cut short")
        return os.pread(self._descriptor, count, self._start + position)

    def _metadata(self, position: int) -> tuple[bytes, int]:
        word = int.from_bytes(self._read(position, 2), "little")
        data = self._read(position + 2, length := word & ~fs.METADATA_STORED)
        plain = data if word & fs.METADATA_STORED else inflate(self.head.compression, data, fs.METADATA_SIZE)
        if not plain:
            raise _Damage("a table is empty")
        return plain, position + 2 + length

    def _block(self, position: int, length: int) -> bytes:
        if length & ~fs.DATA_STORED > self.head.block_size:
            raise _Damage("a block is too large")
        data = self._read(position, length & ~fs.DATA_STORED)
        return data if length & fs.DATA_STORED else inflate(self.head.compression, data, self.head.block_size)

    def _fragment_extent(self, number: int) -> tuple[int, int]:
        """Its position, and its length as squashfs records it."""
        block, offset = divmod(number * fs.FRAGMENT.size, fs.METADATA_SIZE)
        position = int.from_bytes(self._read(self.head.fragment_table + 8 * block, 8), "little")
        start, length, _ = _Cursor(self, position, offset).unpack(fs.FRAGMENT)
        return start, length

    def _read_fragment(self, number: int) -> bytes:
        return self._block(*self._fragment_extent(number))

    def _inode(self, reference: int) -> tuple[Node | None, dict[str, int]]:
        """The node, and for a folder the inode of each name in it. Devices and pipes give nothing."""
        cursor = _Cursor(self, self.head.inode_table + (reference >> 16), reference & 0xFFFF)
        kind, mode, _, _, mtime, _ = cursor.unpack(fs.INODE)
        if kind in (fs.FOLDER, fs.FOLDER + fs.EXTENDED):
            if kind == fs.FOLDER:
                block, _, size, offset, _ = cursor.unpack(fs.FOLDER_INODE)
            else:
                _, size, block, _, _, offset, _ = cursor.unpack(fs.WIDE_FOLDER_INODE)
            return Folder(mode, mtime), self._listing(block, offset, size - 3)
        if kind in (fs.FILE, fs.FILE + fs.EXTENDED):
            if kind == fs.FILE:
                start, fragment, offset, size = cursor.unpack(fs.FILE_INODE)
            else:
                start, size, _, _, fragment, offset, _ = cursor.unpack(fs.WIDE_FILE_INODE)
            count = (size + (self.head.block_size - 1) * (fragment == fs.NONE_32)) // self.head.block_size
            if count > MAX_BLOCKS:
                raise _Damage("a file is impossibly large")
            lengths = cursor.unpack(struct.Struct(f"<{count}I"))
            return File(mode, size, _Extent(fragment, offset, start, lengths), mtime), {}
        if kind in (fs.LINK, fs.LINK + fs.EXTENDED):
            length = cursor.unpack(fs.LINK_INODE)[1]
            if not 0 < length < 4096 or b"\0" in (target := cursor.take(length)):
                raise _Damage("a link has no valid target")
            return Link(os.fsdecode(target)), {}
        return None, {}

    def _listing(self, block: int, offset: int, size: int) -> dict[str, int]:
        cursor = _Cursor(self, self.head.directory_table + block, offset)
        names: dict[str, int] = {}
        while size > 0:
            count, inodes, _ = cursor.unpack(fs.LISTING_HEADER)
            size -= fs.LISTING_HEADER.size
            for _ in range(count + 1):
                offset, _, _, length = cursor.unpack(fs.LISTING_ENTRY)
                if length >= _MAX_NAME or len(names) >= MAX_ENTRIES:
                    raise _Damage("a folder holds too long a name, or too many")
                name = os.fsdecode(cursor.take(length + 1))
                if name in (".", "..") or name in names or "/" in name or "\0" in name:
                    raise _Damage(f"a folder holds the name {name[:200]!r}")
                names[name] = inodes << 16 | offset
                size -= fs.LISTING_ENTRY.size + length + 1
        return names

    def outline(self) -> Folder:
        seen: set[int] = set()
        entries = blocks = 0

        def load(reference: int, depth: int, path_length: int) -> Node | None:
            nonlocal entries, blocks
            node, names = self._inode(reference)
            entries += len(names)
            blocks += len(node.content.lengths) if isinstance(node, File) else 0
            if entries > MAX_ENTRIES or blocks > MAX_BLOCKS or path_length > _MAX_PATH:
                raise _Damage(f"it is past the limit of {MAX_ENTRIES} files or blocks, or a path is too long")
            if isinstance(node, Folder):
                if reference in seen or depth > MAX_DEPTH:
                    raise _Damage(f"its folders loop, or nest deeper than {MAX_DEPTH} levels")
                seen.add(reference)
                for name, inode in names.items():
                    if child := load(inode, depth + 1, path_length + 1 + len(os.fsencode(name))):
                        node.children[name] = child
            return node

        if not isinstance(root := load(self.head.root, 0, 0), Folder):
            raise _Damage("it has no root folder")
        return root

    def _lookup(self, inside: str) -> tuple[Node | None, dict[str, int]]:
        node, names = self._inode(self.head.root)
        for name in filter(None, inside.split("/")):
            if name not in names:
                return None, {}
            node, names = self._inode(names[name])
        return node, names

    def find(self, inside: str) -> File | None:
        node, _ = self._lookup(inside)
        return node if isinstance(node, File) else None

    def names_in(self, inside: str) -> set[str] | None:
        """The names in a folder. Nothing, if that path is no folder."""
        node, names = self._lookup(inside)
        return set(names) if isinstance(node, Folder) else None

    def chunks(self, file: File) -> Iterator[bytes]:
        fragment, offset, position, lengths = file.content
        left = file.size
        for length in lengths:
            check_interrupt()
            expected = min(left, self.head.block_size)
            block = self._block(position, length) if length else bytes(expected)
            if len(block) != expected:
                raise _Damage("a block has the wrong size")
            position += length & ~fs.DATA_STORED
            left -= expected
            yield block
        if left:
            if len(tail := self._fragment(fragment)[offset : offset + left]) != left:
                raise _Damage("a fragment is cut short")
            yield tail

    def ignoring_damage(self) -> contextlib.suppress:
        """For reading on past a file whose blocks are damaged."""
        return contextlib.suppress(*_FAULTS)

    def packed_sizes(self, files: Iterable[File]) -> dict[File, int]:
        """The room that each file takes. Files divide a shared fragment by size, and a copy takes none."""
        sizes = dict.fromkeys(files, 0)
        distinct = {(file.content, file.size): file for file in reversed(sizes)}.values()
        tails: dict[int, dict[File, int]] = collections.defaultdict(dict)
        for file in distinct:
            fragment, _, _, lengths = file.content
            sizes[file] = sum(length & ~fs.DATA_STORED for length in lengths)
            if (tail := file.size - len(lengths) * self.head.block_size) > 0:
                tails[fragment][file] = tail
        for fragment, shares in tails.items():
            ratio = (self._fragment_extent(fragment)[1] & ~fs.DATA_STORED) / sum(shares.values())
            for file, tail in shares.items():
                sizes[file] += round(tail * ratio)
        return sizes

    def unpack(self, into: Path) -> None:
        def write(batch: list[tuple[str, File]], step: progress.Step) -> None:
            for path, file in batch:
                with open(path, "xb") as out:
                    out.writelines(counted(self.chunks(file), step))

        def fill(files: list[tuple[str, File]]) -> None:
            # In the order of the fragments, so that each is inflated once.
            files = sorted(files, key=lambda item: item[1].content)
            size = sum(file.size for _, file in files)
            space.require_space([(into, size, len(files))], into)
            with progress.step(f"Unpacking {self._path.name}", size) as step:
                batches = [files[start : start + 64] for start in range(0, len(files), 64)]
                parallel.each(lambda batch: write(batch, step), batches, MAX_STREAMS)
                step.summary = f"Unpacked {self._path.name}"

        materialise(self.outline(), into, fill)


@contextlib.contextmanager
def reading(path: Path, start: int = 0) -> Iterator[Squashfs]:
    """The squashfs at `start` in a file. Damage found inside the `with` becomes an `InputError`."""
    try:
        with path.open("rb") as stream:
            yield Squashfs(stream.fileno(), start, path)
    except _FAULTS as error:
        raise InputError(f"{path} is damaged: {error}.", remedy="Copy, pull or build it again.") from None
