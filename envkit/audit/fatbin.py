"""The GPU code in a library, and the rules for which GPU runs it.

Each entry of a fat binary has an uncompressed header that names its target, so no payload is unpacked.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from envkit.audit.elf import SHT_NOBITS, Elf

_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4xHHQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _CUBIN = 1, 2
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 1 << 20, 1 << 21


class GpuCode(NamedTuple):
    cubins: list[str]
    """Such as `sm_90a`."""
    ptx: dict[str, str]
    """A target such as `compute_90`, to the CUDA version that a driver needs to compile it."""


def _entries(elf: Elf, start: int, end: int) -> Iterator[tuple[int, ...]]:
    while (start := elf.data.find(_MAGIC, start, end)) >= 0:
        version, header_size, size = _CONTAINER.unpack_from(elf.data, start)
        offset, stop = start + header_size, start + header_size + size
        if version != 1 or header_size < _CONTAINER.size or stop > end:
            start += len(_MAGIC)
            continue
        while offset + _ENTRY.size <= stop:
            kind, header_size, size, *fields = _ENTRY.unpack_from(elf.data, offset)
            if header_size < _ENTRY.size:
                break
            yield kind, *fields
            offset += header_size + size
        start = stop


def _cuda_of_isa(major: int, minor: int) -> tuple[int, int]:
    """PTX 8.5 came with CUDA 12.5 and 12.6, so the later 8.x run one behind."""
    return major + 4, minor + (major == 8 and minor > 5)


def read_gpu_code(elf: Elf) -> GpuCode:
    cubins: set[str] = set()
    ptx: dict[str, tuple[int, int]] = {}
    section = elf.sections.get(".nv_fatbin")
    if section and section.type != SHT_NOBITS:
        for kind, minor, major, number, flags in set(_entries(elf, section.offset, sum(section[1:]))):
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            if kind == _CUBIN:
                cubins.add(f"sm_{number}{suffix}")
            elif kind == _PTX:
                target = f"compute_{number}{suffix}"
                ptx[target] = max(ptx.get(target, (0, 0)), _cuda_of_isa(major, minor))
    versions = {target: "{}.{}".format(*ptx[target]) for target in sorted(ptx, key=_split)}
    return GpuCode(sorted(cubins, key=_split), versions)


def _split(target: str) -> tuple[int, str]:
    _, number, suffix = re.split(r"(\d+)", target)
    return int(number), suffix


def runs_on(target: str, capability: int) -> bool:
    """Whether a cubin (`sm_80`) or PTX (`compute_80`) runs on a GPU, such as 90 for an H100."""
    number, suffix = _split(target)
    if suffix == "a":
        return number == capability
    portable = target.startswith("compute_") and not suffix
    return number <= capability and (portable or number // 10 == capability // 10)
