"""A whole squashfs: cached pieces joined end to end, under fresh tables."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from envkit.formats import apptainer
from envkit.formats.nodes import Folder, overlay
from envkit.formats.squashfs.blocks import Blocks, Place, storing
from envkit.formats.squashfs.compression import DEFAULT, Compression
from envkit.formats.squashfs.format import DATA_STORED, SUPERBLOCK
from envkit.formats.squashfs.tables import frame
from envkit.formats.tree import Tree, tree_entries
from envkit.store import pieces
from envkit.store.cache import Cache
from envkit.store.pieces import Data
from envkit.support import parallel, progress
from envkit.support.files import MIB, human_size
from envkit.support.streams import DISK_BLOCK, MAX_STREAMS, counted

Segment = bytes | Data
"""A stretch of an image file: new bytes, or the data of a piece."""

_ALIGNED_FROM = MIB
"""A piece of this size starts on a disk block, so that XFS, Btrfs and ZFS can share its blocks."""


def compress_trees(trees: Sequence[Tree], cache: Cache, compression: Compression = DEFAULT) -> None:
    """Makes the pieces that the cache lacks, the largest first."""
    new = pieces.uncached(trees, cache, compression)
    sizes = {tree: sum(entry.size for entry in tree_entries(tree)) for tree in new}
    with progress.step("Compressing", sum(sizes.values())) as step:
        largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
        parallel.each(
            lambda tree: pieces.piece_of(tree, cache, step, compression), largest_first, MAX_STREAMS
        )
        if new:
            step.summary = f"Compressed {len(new)} of {len(trees)} parts ({human_size(step.total)})"


def segments_of(
    trees: Sequence[Tree], launch: apptainer.Launch, cache: Cache, compression: Compression
) -> list[Segment]:
    """The file system, from its first byte to its last."""
    compress_trees(trees, cache, compression)
    root, blocks, position = Folder(), Blocks([], []), SUPERBLOCK.size
    segments: list[Segment] = []
    for tree in trees:
        piece = pieces.load(pieces.piece_of(tree, cache, None, compression))
        data = Data(piece.folder, piece.crc, piece.blocks.size)
        if data.size >= _ALIGNED_FROM and (gap := -position % DISK_BLOCK):
            # The gap is listed as a block that no file uses.
            segments.append(bytes(gap))
            blocks.lengths.append(gap | DATA_STORED)
            position += gap
        overlay(root, ((entry, _after(blocks, place)) for entry, place in piece.entries))
        blocks.fragments.extend(len(blocks.lengths) + block for block in piece.blocks.fragments)
        blocks.lengths.extend(piece.blocks.lengths)
        segments.append(data)
        position += data.size
    with storing(segments.append, blocks, compression) as store:
        apptainer.furnish(root, launch, store)
    head, tail = frame(root, blocks, compression)
    return [head, *segments, tail]


def _after(earlier: Blocks, place: Place) -> Place:
    return Place(place.number + len(earlier.lengths if place.offset < 0 else earlier.fragments), place.offset)


def size_of(segments: Iterable[Segment]) -> int:
    return sum(len(it) if isinstance(it, bytes) else it.size for it in segments)


def _chunks(segments: Iterable[Segment]) -> Iterator[bytes]:
    return itertools.chain.from_iterable(
        [it] if isinstance(it, bytes) else pieces.data(it.folder, it.crc) for it in segments
    )


def write_segments(segments: Sequence[Segment], path: Path, step: progress.Step) -> str:
    """Writes the file and returns its digest. May raise `DamagedPiece`.

    The kernel copies the pieces while another thread checks and hashes them, which is the slower half.
    """
    digest = hashlib.sha256()

    def hash_all() -> None:
        for chunk in counted(_chunks(segments), step):
            digest.update(chunk)

    def write_all() -> None:
        with path.open("wb") as out:
            for segment in segments:
                if isinstance(segment, bytes):
                    out.write(segment)
                else:
                    pieces.copy(segment, out)

    parallel.each(lambda work: work(), (hash_all, write_all), 2)
    return f"sha256:{digest.hexdigest()}"
