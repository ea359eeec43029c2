"""All of a squashfs but its data blocks: the superblock, and the inode, directory, fragment and id tables."""

import itertools
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from envkit.formats.nodes import File, Folder, Link, Node, in_order, walk
from envkit.formats.squashfs import format as fs
from envkit.formats.squashfs.blocks import Blocks, compress
from envkit.formats.squashfs.compression import DEFAULT, Compression, codec_of
from envkit.in_image.common.layout import EPOCH

_PADDING = 4096
"""A loop device ignores a last part of a sector."""


class _Metadata:
    """A table, as a run of separately compressed blocks."""

    def __init__(self, compression: Compression) -> None:
        self.compression = compression
        self.packed, self.rest = bytearray(), bytearray()
        self.starts: list[int] = []

    @property
    def position(self) -> tuple[int, int]:
        return len(self.packed), len(self.rest)

    def add(self, data: bytes) -> None:
        self.rest += data
        while len(self.rest) >= fs.METADATA_SIZE:
            self._end_block()

    def finish(self) -> bytearray:
        if self.rest:
            self._end_block()
        return self.packed

    def _end_block(self) -> None:
        data, stored = compress(bytes(self.rest[: fs.METADATA_SIZE]), self.compression)
        del self.rest[: fs.METADATA_SIZE]
        self.starts.append(len(self.packed))
        self.packed += struct.pack("<H", len(data) | (fs.METADATA_STORED if stored else 0)) + data


class _Inode(NamedTuple):
    name: bytes
    type: int
    number: int
    block: int
    offset: int


class _Writer:
    def __init__(self, blocks: Blocks, compression: Compression) -> None:
        self.lengths, self.block_size = blocks.lengths, codec_of(compression).sizes.block
        sizes = (length & ~fs.DATA_STORED for length in blocks.lengths)
        self.starts = list(itertools.accumulate(sizes, initial=fs.SUPERBLOCK.size))
        self.inodes, self.listings = _Metadata(compression), _Metadata(compression)
        self.numbers = itertools.count(1)

    def add(self, name: str, node: Node, number: int, parent: int) -> _Inode:
        if isinstance(node, Link):
            target = os.fsencode(node.target)
            kind, wide, body = fs.LINK, False, fs.LINK_INODE.pack(1, len(target)) + target
        elif isinstance(node, File):
            kind, (wide, body) = fs.FILE, self._file(node)
        else:
            kind, (wide, body) = fs.FOLDER, self._folder(node, number, parent)
        inode = _Inode(os.fsencode(name), kind, number, *self.inodes.position)
        stored_kind = kind + fs.EXTENDED if wide else kind
        self.inodes.add(fs.INODE.pack(stored_kind, node.mode, 0, 0, node.mtime, number) + body)
        return inode

    def _file(self, file: File) -> tuple[bool, bytes]:
        number, offset = file.content
        if offset >= 0:
            return False, fs.FILE_INODE.pack(0, number, offset, file.size)
        count = -(-file.size // self.block_size)
        start = self.starts[number] if count else 0
        lengths = struct.pack(f"<{count}I", *self.lengths[number : number + count])
        if max(start, file.size) <= fs.NONE_32:
            return False, fs.FILE_INODE.pack(start, fs.NONE_32, 0, file.size) + lengths
        return True, fs.WIDE_FILE_INODE.pack(start, file.size, 0, 1, fs.NONE_32, 0, fs.NONE_32) + lengths

    def _folder(self, folder: Folder, number: int, parent: int) -> tuple[bool, bytes]:
        numbered = [(name, node, next(self.numbers)) for name, node in in_order(folder)]
        # Subfolders go first, so that the inodes of this folder's files lie together.
        numbered.sort(key=lambda child: not isinstance(child[1], Folder))
        children = sorted(self.add(*child, parent=number) for child in numbered)
        block, offset = self.listings.position
        size, indexed = 0, block
        index: list[bytes] = []
        for run in _runs(children):
            first, here = run[0], self.listings.position[0]
            # The index lets the kernel find a name in a long listing without reading all of it.
            if here != indexed and len(index) < 0xFFFF:
                index.append(fs.FOLDER_INDEX.pack(size, here, len(first.name) - 1) + first.name)
                indexed = here
            listing = fs.LISTING_HEADER.pack(len(run) - 1, first.block, first.number) + b"".join(
                fs.LISTING_ENTRY.pack(it.offset, it.number - first.number, it.type, len(it.name) - 1)
                + it.name
                for it in run
            )
            self.listings.add(listing)
            size += len(listing)
        size += 3  # stands for "." and ".."
        links = 2 + sum(child.type == fs.FOLDER for child in children)
        if not index and size <= 0xFFFF:
            return False, fs.FOLDER_INODE.pack(block, links, size, offset, parent)
        head = fs.WIDE_FOLDER_INODE.pack(links, size, block, parent, len(index), offset, fs.NONE_32)
        return True, head + b"".join(index)


def _runs(children: list[_Inode]) -> Iterator[list[_Inode]]:
    """One listing header serves up to 256 names whose inodes are in one block."""
    for _, group in itertools.groupby(children, key=lambda child: child.block):
        while run := list(itertools.islice(group, 256)):
            yield run


def frame(root: Folder, blocks: Blocks, compression: Compression = DEFAULT) -> tuple[bytes, bytes]:
    """What goes before the data blocks and what goes after. Each file's `content` is its `Place`."""
    writer, count = _Writer(blocks, compression), 1 + sum(1 for _ in walk(root))
    top = writer.add("", root, count, count + 1)
    inode_table = writer.starts[-1]
    tables = bytearray(writer.inodes.finish())
    directory_table = inode_table + len(tables)
    tables += writer.listings.finish()

    def add_lookup_table(rows: bytes) -> int:
        table, start = _Metadata(compression), inode_table + len(tables)
        table.add(rows)
        tables.extend(table.finish())
        position = inode_table + len(tables)
        tables.extend(b"".join(struct.pack("<Q", start + block) for block in table.starts))
        return position

    fragments = (
        fs.FRAGMENT.pack(writer.starts[block], blocks.lengths[block], 0) for block in blocks.fragments
    )
    fragment_table = add_lookup_table(b"".join(fragments))
    id_table = add_lookup_table(struct.pack("<I", 0))
    end = inode_table + len(tables)
    superblock = fs.Superblock(
        magic=fs.MAGIC,
        inodes=count,
        mtime=EPOCH,
        block_size=writer.block_size,
        fragments=len(blocks.fragments),
        compression=codec_of(compression).number,
        block_log=writer.block_size.bit_length() - 1,
        flags=fs.NO_XATTRS,
        ids=1,
        major=4,
        minor=0,
        root=top.block << 16 | top.offset,
        bytes_used=end,
        id_table=id_table,
        xattr_table=fs.NONE_64,
        inode_table=inode_table,
        directory_table=directory_table,
        fragment_table=fragment_table,
        export_table=fs.NONE_64,
    )
    return fs.SUPERBLOCK.pack(*superblock), bytes(tables) + bytes(-end % _PADDING)
