"""The GPUs for which a library has code. Only tiny payloads are unpacked."""

from typing import NamedTuple

import lz4.block
import zstandard

from envkit.formats.elf import MAGIC, Elf
from envkit.in_image.common.gpu_targets import split_target
from envkit.in_image.root.gpu_code import CUBIN, PTX, TINY, Entry, fat_binaries, is_trimmed

_LZ4, _ZSTD = 1 << 13, 1 << 15


class GpuCode(NamedTuple):
    cubins: list[str]
    """Such as `sm_90a`."""
    ptx: dict[str, str]
    """A target such as `compute_90`, to the CUDA version that a driver needs to compile it."""


def _is_empty(elf: Elf, entry: Entry) -> bool:
    """nvcc leaves an entry for each file with no kernels, and its link step one for its default target."""
    if is_trimmed(elf.data, entry):
        return True
    if not entry.is_tiny:
        return False
    payload = elf.data[entry.offset : entry.offset + (entry.packed_size or entry.size)]
    try:
        if entry.flags & _ZSTD:
            payload = zstandard.ZstdDecompressor().stream_reader(payload).read(TINY)
        elif entry.flags & _LZ4:
            payload = lz4.block.decompress(payload, uncompressed_size=TINY)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError):
        return False
    if entry.kind == PTX:
        return b".target" in payload and b".entry" not in payload
    return payload.startswith(MAGIC) and b".text." not in payload


def _cuda_of_isa(major: int, minor: int) -> tuple[int, int]:
    """PTX 8.5 came with CUDA 12.5 and 12.6, so the later 8.x run one behind."""
    return major + 4, minor + 1 if major == 8 and minor > 5 else minor


def read_gpu_code(elf: Elf) -> GpuCode:
    cubins: set[str] = set()
    ptx: dict[str, tuple[int, int]] = {}
    section = elf.sections.get(".nv_fatbin")
    for binary in fat_binaries(elf.data, section) if section else ():
        for entry in binary.entries:
            if entry.kind == CUBIN:
                if entry.target not in cubins and not _is_empty(elf, entry):
                    cubins.add(entry.target)
            elif entry.kind == PTX:
                cuda = _cuda_of_isa(entry.major, entry.minor)
                if cuda > ptx.get(entry.target, (0, 0)) and not _is_empty(elf, entry):
                    ptx[entry.target] = cuda
    versions = {target: "{}.{}".format(*ptx[target]) for target in sorted(ptx, key=split_target)}
    return GpuCode(sorted(cubins, key=split_target), versions)
