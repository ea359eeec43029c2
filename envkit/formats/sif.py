"""SIF, Apptainer's file format: a header, a table of descriptors, and the objects that they describe."""

import hashlib
import uuid
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from envkit.formats.apptainer import Launch, inspection
from envkit.in_image.common.layout import EPOCH
from envkit.model.platforms import Cpu
from envkit.support.errors import InputError
from envkit.support.files import MIB

# launch script, magic, version, CPU, id, two times, free and all descriptors, their extent, the data's extent
_HEADER = Struct("<32s10s3s3s16s8q")
# type, used, id, group, link, start, size, size with padding, two times, owner, group, name, details
_DESCRIPTOR = Struct("<i?III7q128s384s")
_PARTITION = Struct("<ii3s")  # file system, role, CPU

_MAGIC = b"SIF_MAGIC\0"
_CPUS: dict[Cpu, bytes] = {"x86_64": b"02\0", "aarch64": b"04\0"}
_PAGE = 4096
_UNCHANGED_BY_SIGNING = 64
"""The length of the header, up to its times."""
_SLOTS = 48
"""Spare descriptors leave room for `apptainer sign` and overlays."""
_GROUP = 0xF0000001
_PARTITION_TYPE, _SIGNATURE_TYPE, _JSON_TYPE = 0x4004, 0x4005, 0x4006
_SQUASHFS, _PRIMARY = 1, 2
_INSPECTION = b"inspect-metadata.json"
_NO_INSPECTION = b'{"data": {"attributes": {}}, "type": "container"}'
_MAX_INSPECTION = 1 << 24


class Partition(NamedTuple):
    start: int
    size: int
    cpu: Cpu | None


class _Object(NamedTuple):
    kind: int
    start: int
    size: int
    name: bytes
    details: bytes


def header(cpu: Cpu, launch: Launch, size: int) -> bytes:
    """All that comes before a squashfs of `size` bytes. Its length does not depend on `size`."""
    return header_with(cpu, inspection(launch), size)


def header_with(cpu: Cpu, metadata: bytes, size: int) -> bytes:
    """The same, given the JSON that `apptainer inspect` is to print."""
    data = _PAGE + _SLOTS * _DESCRIPTOR.size
    after = data + len(metadata)
    start = after + -after % _PAGE
    details = _PARTITION.pack(_SQUASHFS, _PRIMARY, _CPUS[cpu])
    objects = [
        (_JSON_TYPE, data, len(metadata), len(metadata), _INSPECTION, b""),
        (_PARTITION_TYPE, start, size, start - after + size, b"", details),
    ]
    table = b"".join(
        _DESCRIPTOR.pack(kind, True, number, _GROUP, 0, *extent, EPOCH, EPOCH, 0, 0, name, extra)
        for number, (kind, *extent, name, extra) in enumerate(objects, 1)
    )
    identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{cpu} {size} {metadata.decode(errors='replace')}").bytes
    counts = (_SLOTS - len(objects), _SLOTS, _PAGE, data - _PAGE, data, start + size - data)
    script = b"#!/usr/bin/env run-singularity\n"
    head = _HEADER.pack(script, _MAGIC, b"01", _CPUS[cpu], identity, EPOCH, EPOCH, *counts)
    return ((head.ljust(_PAGE, b"\0") + table).ljust(data, b"\0") + metadata).ljust(start, b"\0")


def is_sif(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(32 + len(_MAGIC))[32:] == _MAGIC


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is cut short or damaged.", remedy="Copy, pull or build it again.")


def _objects(path: Path) -> list[_Object]:
    length = path.stat().st_size
    with path.open("rb") as stream:
        if length < _HEADER.size:
            raise _damaged(path)
        slots, table = _HEADER.unpack(stream.read(_HEADER.size))[8:10]
        if not (0 <= slots <= 1 << 16 and 0 <= table <= length - slots * _DESCRIPTOR.size):
            raise _damaged(path)
        stream.seek(table)
        rows = _DESCRIPTOR.iter_unpack(stream.read(slots * _DESCRIPTOR.size))
    objects = [
        _Object(kind, start, size, name.rstrip(b"\0"), details)
        for kind, used, _, _, _, start, size, *_, name, details in rows
        if used
    ]
    if any(it.size < 0 or not 0 <= it.start <= length - it.size for it in objects):
        raise _damaged(path)
    return objects


def read_inspection(path: Path) -> bytes:
    """The JSON that `apptainer inspect` prints."""
    for it in _objects(path):
        if (it.kind, it.name) == (_JSON_TYPE, _INSPECTION) and it.size <= _MAX_INSPECTION:
            with path.open("rb") as stream:
                stream.seek(it.start)
                return stream.read(it.size)
    return _NO_INSPECTION


def _digest(path: Path, start: int, size: int) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        stream.seek(start)
        for position in range(0, size, MIB):
            digest.update(stream.read(min(MIB, size - position)))
    return digest.digest()


def is_signed_copy(path: Path, original: Path) -> bool:
    """Whether `path` has the launch script and the objects of `original`, and signatures besides."""
    objects = _objects(path)
    unsigned = [it for it in objects if it.kind != _SIGNATURE_TYPE]
    if unsigned == objects or unsigned != _objects(original):
        return False
    extents = [(0, _UNCHANGED_BY_SIGNING), *((it.start, it.size) for it in unsigned)]
    return all(_digest(path, *extent) == _digest(original, *extent) for extent in extents)


def root_partition(path: Path) -> Partition:
    """Where a SIF's root file system is."""
    for it in _objects(path):
        system, role, code = _PARTITION.unpack_from(it.details)
        if (it.kind, system, role) == (_PARTITION_TYPE, _SQUASHFS, _PRIMARY):
            return Partition(it.start, it.size, next((cpu for cpu in _CPUS if _CPUS[cpu] == code), None))
    raise InputError(
        f"{path} has no squashfs root file system: it is encrypted, or holds only data or OCI blobs.",
        remedy="Use a SIF from `envkit build --format sif` or `envkit pull`.",
    )
