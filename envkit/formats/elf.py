"""Reads 64-bit little-endian ELF files as the loader does, from their program headers.

pyelftools takes a minute over the symbol tables of a torch environment, so this uses `struct` directly.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from envkit.in_image.root.gpu_code import ELF_MAGIC, Section, read_sections

MAGIC = ELF_MAGIC
MACHINES = {3: "i386", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv"}
ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC = 1, 2
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ = 1, 4, 5, 6, 10
DT_SONAME, DT_RPATH, DT_RUNPATH = 14, 15, 29
DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
SHT_DYNSYM = 11
STB_GLOBAL = 1
VER_FLG_BASE, VER_FLG_WEAK = 1, 2
_MAX_VERSION_RECORDS = 1 << 17
"""Symbols can name only 32,767 versions."""


class DamagedError(ValueError):
    """The file starts as ELF and then contradicts itself."""


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical: int
    size: int
    memory_size: int
    alignment: int


class Symbols(NamedTuple):
    exported: list[bytes]
    imported: list[bytes]
    """Strong references that any loaded library may satisfy."""
    bound: list[bytes]
    """Strong references that name a version, and so a library."""


class Elf:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.type, machine = struct.unpack_from("<HH" if data[5] == 1 else ">HH", data, 16)
        self.cpu = MACHINES.get(machine, "")
        """Empty for the code of GPUs and other devices."""
        self.segments: list[Segment] = []
        self.sections: dict[str, Section] = {}
        self.dynamic: dict[int, list[int]] = {}
        self.strings = b""
        self._records_read = 0
        if data[4:6] == b"\x02\x01" and self.cpu and self.type in (ET_EXEC, ET_DYN):
            self._read_tables()

    def _bytes(self, offset: int, size: int) -> bytes:
        if offset + size > len(self.data):
            raise DamagedError("it is cut short")
        return self.data[offset : offset + size]

    def _read_tables(self) -> None:
        programs, count = struct.unpack_from("<Q16xH", self.data, 32)
        rows = struct.iter_unpack("<IIQQQQQQ", self._bytes(programs, 56 * count))
        self.segments = [Segment(*row) for row in rows]
        if any(load.size and load.offset + load.size > len(self.data) for load in self.loads):
            raise DamagedError("it is cut short")
        self.sections = read_sections(self.data)
        for segment in self.segments:
            if segment.type == PT_DYNAMIC:
                for tag, value in struct.iter_unpack("<QQ", self._bytes(segment.offset, segment.size & ~15)):
                    if not tag:
                        break
                    self.dynamic.setdefault(tag, []).append(value)
        if DT_STRTAB in self.dynamic:
            self.strings = self._bytes(self._table(DT_STRTAB), self.dynamic[DT_STRSZ][0])

    @property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == PT_LOAD]

    def _table(self, tag: int) -> int:
        address = self.dynamic[tag][0]
        for load in self.loads:
            if load.address <= address < load.address + load.size:
                return address - load.address + load.offset
        raise DamagedError("a dynamic table lies outside every segment")

    def _string(self, offset: int) -> str:
        return self.strings[offset : self.strings.index(0, offset)].decode(errors="replace")

    def texts(self, tag: int) -> list[str]:
        return [self._string(offset) for offset in self.dynamic.get(tag, ())]

    def _chain(self, offset: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Each record's offset and fields. Its last field is the distance to the next record."""
        while True:
            self._records_read += 1
            if self._records_read > _MAX_VERSION_RECORDS:
                raise DamagedError("its version tables overlap")
            *fields, step = struct.unpack_from(layout, self.data, offset)
            yield offset, *fields
            if not step:
                return
            offset += step

    def versions_needed(self) -> dict[str, list[str]]:
        needs: dict[str, list[str]] = {}
        if DT_VERNEED in self.dynamic:
            for offset, library, first in self._chain(self._table(DT_VERNEED), "<4xIII"):
                entries = self._chain(offset + first, "<4xH2xII")
                names = [self._string(name) for _, flags, name in entries if not flags & VER_FLG_WEAK]
                needs.setdefault(self._string(library), []).extend(names)
        return needs

    def versions_defined(self) -> list[str]:
        if DT_VERDEF not in self.dynamic:
            return []
        entries = self._chain(self._table(DT_VERDEF), "<12xII")
        return [self._string(*struct.unpack_from("<I", self.data, at + first)) for at, first in entries]

    def _symbol_count(self) -> int:
        for section in self.sections.values():
            if section.type == SHT_DYNSYM:
                return section.size // 24
        if DT_HASH in self.dynamic:
            return int(struct.unpack_from("<I", self.data, self._table(DT_HASH) + 4)[0])
        start = self._table(DT_GNU_HASH)
        buckets, first, words = struct.unpack_from("<III", self.data, start)
        start += 16 + 8 * words
        last: int = max(memoryview(self._bytes(start, 4 * buckets)).cast("I"), default=0)
        if last < first:
            return int(first)
        while not self.data[start + 4 * (buckets + last - first)] & 1:
            last += 1
        return last + 1

    def symbols(self) -> Symbols:
        found = Symbols([], [], [])
        if DT_SYMTAB not in self.dynamic:
            return found
        count, strings = self._symbol_count(), self.strings
        table = self._bytes(self._table(DT_SYMTAB), 24 * count)
        versioned = DT_VERSYM in self.dynamic
        versions = self._bytes(self._table(DT_VERSYM), 2 * count) if versioned else bytes(2 * count)
        rows = zip(struct.iter_unpack("<IBxH16x", table), memoryview(versions).cast("H"), strict=True)
        for (start, info, section), version in rows:
            binding = info >> 4
            if section and binding:
                found.exported.append(strings[start : strings.index(0, start)])
            elif binding == STB_GLOBAL:
                names = found.bound if version & 0x7FFF > 1 else found.imported
                names.append(strings[start : strings.index(0, start)])
        return found


@contextlib.contextmanager
def open_elf(path: str) -> Iterator[Elf]:
    """Raises `DamagedError` for whatever, in the block too, reads outside the file."""
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
        # Read-ahead would pull in gigabytes of kernels to show a few headers.
        data.madvise(mmap.MADV_RANDOM)
        try:
            yield Elf(data)
        except DamagedError:
            raise
        except (struct.error, LookupError, ValueError, OverflowError):
            raise DamagedError("its tables point outside the file") from None
