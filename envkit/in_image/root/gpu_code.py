"""Where a library's GPU code lies: its ELF sections, their fat binaries, and the entries of each.

A fat binary holds one source file's code for several targets. Each entry has an uncompressed header.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

ELF_MAGIC = b"\x7fELF"
SHT_NOBITS = 8
PTX, CUBIN = 1, 2
TINY = 8192
"""An entry with no kernels is never larger."""

_LONGEST_NAME = 256
_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4xHHQ")
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 1 << 20, 1 << 21


class Section(NamedTuple):
    type: int
    offset: int
    size: int


class Entry(NamedTuple):
    offset: int
    """Of its payload, in the file."""
    kind: int
    header_size: int
    size: int
    packed_size: int
    minor: int
    major: int
    capability: int
    flags: int
    unpacked_size: int

    @property
    def target(self) -> str:
        """Such as `sm_90a` for a cubin, or `compute_90` for PTX."""
        suffix = "a" if self.flags & _ARCH_SPECIFIC else "f" if self.flags & _FAMILY_SPECIFIC else ""
        return f"{'sm' if self.kind == CUBIN else 'compute'}_{self.capability}{suffix}"

    @property
    def is_tiny(self) -> bool:
        return max(self.size, self.packed_size, self.unpacked_size) <= TINY


class FatBinary(NamedTuple):
    entries: list[Entry]
    is_whole: bool
    """Whether the entries fill it exactly."""


def read_sections(data: mmap.mmap) -> dict[str, Section]:
    """Those of a 64-bit little-endian ELF file. Tools that strip or pack a file may leave none to read."""
    sections = {}
    with contextlib.suppress(ValueError, IndexError, struct.error):
        start, count, names = struct.unpack_from("<Q12xHH", data, 40)
        headers = list(struct.iter_unpack("<II16xQQ24x", data[start : start + 64 * count]))
        text = headers[names][2]
        for at, *header in headers:
            name = data[text + at : text + at + _LONGEST_NAME].partition(b"\0")[0]
            sections[name.decode(errors="replace")] = Section(*header)
    return sections


def fat_binaries(data: mmap.mmap, section: Section) -> Iterator[FatBinary]:
    if section.type == SHT_NOBITS:
        return
    end = min(section.offset + section.size, len(data))
    start = min(section.offset, end)
    while 0 <= (start := data.find(_MAGIC, start, end)) <= end - _CONTAINER.size:
        version, header_size, size = _CONTAINER.unpack_from(data, start)
        offset, stop = start + header_size, start + header_size + size
        if version != 1 or header_size < _CONTAINER.size or stop > end:
            start += len(_MAGIC)
            continue
        entries = []
        while offset + _ENTRY.size <= stop:
            kind, header_size, *rest = _ENTRY.unpack_from(data, offset)
            if header_size < _ENTRY.size:
                break
            entries.append(entry := Entry(offset + header_size, kind, header_size, *rest))
            offset = entry.offset + entry.size
        yield FatBinary(entries, offset == stop)
        start = stop


def is_trimmed(data: mmap.mmap, entry: Entry) -> bool:
    """No cubin, PTX or compressed form of either starts with zeros."""
    return not any(data[entry.offset : entry.offset + min(entry.size, 16)])
