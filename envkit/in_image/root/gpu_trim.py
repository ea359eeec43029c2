"""Removes from prebuilt libraries the code that a stack's GPUs cannot run.

The code is overwritten with zeros, which compress to almost nothing. Every header, offset and size stays.
"""

import base64
import csv
import hashlib
import io
import json
import mmap
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from ..common import layout
from ..common.gpu_targets import runs_on, split_target
from .gpu_code import CUBIN, ELF_MAGIC, PTX, Entry, Section, fat_binaries, is_trimmed, read_sections

REPORT = f"{layout.ENVKIT}/trimmed.json"
"""In a trimmed image: each package's list of `Change`."""

_DRIVER_SECTION = ".nv_fatbin"
"""Its code goes to the driver, which takes a cubin before PTX."""
_OTHER_SECTIONS = ("__nv_relfatbin", ".cask_resource")
"""Code for the device linker, and kernels that NVIDIA's libraries load themselves.

Fat binaries among a library's ordinary data stay, since nothing says how the library reads them.
"""
_RUN_TIME_LINKER = b"nvJitLink"
_CHUNK = 1 << 20

Span = tuple[int, int]


class Change(TypedDict):
    path: str
    original_sha256: str
    sha256: str


def _serves(entry: Entry, gpu: str) -> bool:
    """A GPU that ends in `+ptx` stands for all later ones too."""
    capability = split_target(gpu)[0]
    return runs_on(entry.target, capability) or (gpu.endswith("+ptx") and entry.capability >= capability)


def _is_needed(entry: Entry, beside: Sequence[Entry], gpus: Sequence[str], keep_ptx: bool) -> bool:
    if entry.kind not in (PTX, CUBIN):
        return True
    served = [gpu for gpu in gpus if _serves(entry, gpu)]
    if entry.kind == CUBIN or keep_ptx:
        return bool(served)
    cubins = [other for other in beside if other.kind == CUBIN]
    return any(gpu.endswith("+ptx") or not any(_serves(it, gpu) for it in cubins) for gpu in served)


def _links_at_run_time(data: mmap.mmap, sections: Mapping[str, Section]) -> bool:
    texts = (sections[name] for name in (".dynstr", ".rodata") if name in sections)
    return any(
        data.find(_RUN_TIME_LINKER, min(it.offset, len(data)), min(it.offset + it.size, len(data))) >= 0
        for it in texts
    )


def _unneeded(
    data: mmap.mmap, name: str, sections: Mapping[str, Section], gpus: Sequence[str]
) -> list[Entry]:
    keep_ptx = name != _DRIVER_SECTION or _links_at_run_time(data, sections)
    groups = []
    for binary in fat_binaries(data, sections[name]):
        if binary.is_whole:
            entries = [entry for entry in binary.entries if not is_trimmed(data, entry)]
            kept = [entry for entry in entries if _is_needed(entry, entries, gpus, keep_ptx)]
            groups.append((kept, [entry for entry in entries if entry not in kept]))
        # Pages that were read would count as this process's memory.
        data.madvise(mmap.MADV_DONTNEED)
    # A library with no code for these GPUs keeps what it has, so that the audit can still name that fault.
    has_code = name != _DRIVER_SECTION or any(not entry.is_tiny for kept, _ in groups for entry in kept)
    return [entry for kept, rest in groups if kept or has_code for entry in rest]


def unneeded_spans(path: Path, gpus: Sequence[str]) -> list[Span]:
    """The start and end of each payload that can go, in order. A file that is no ELF library has none."""
    with path.open("rb") as stream:
        if stream.read(6) != ELF_MAGIC + b"\x02\x01":
            return []
        with mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            sections = read_sections(data)
            names = [name for name in (_DRIVER_SECTION, *_OTHER_SECTIONS) if name in sections]
            entries = [entry for name in names for entry in _unneeded(data, name, sections, gpus)]
    return sorted((entry.offset, entry.offset + entry.size) for entry in entries)


def _write_without(source: Path, spans: Sequence[Span], target: Path) -> tuple[str, str]:
    """Returns the sha256 of both files. The spans become holes, where the file system has them."""
    before, after, size = hashlib.sha256(), hashlib.sha256(), source.stat().st_size
    with source.open("rb") as stream, target.open("wb") as out:

        def chunks_until(position: int) -> Iterator[bytes]:
            while chunk := stream.read(max(0, min(_CHUNK, position - stream.tell()))):
                before.update(chunk)
                yield chunk

        for start, end in (*spans, (size, size)):
            for chunk in chunks_until(start):
                after.update(chunk)
                out.write(chunk)
            for chunk in chunks_until(end):
                after.update(bytes(len(chunk)))
            out.seek(stream.tell())
        out.truncate(size)
    return before.hexdigest(), after.hexdigest()


def libraries_to_trim(root: Path, gpus: Sequence[str]) -> dict[str, list[Span]]:
    """By their paths under `root`."""
    libraries = (path for path in sorted(root.rglob("*.so*")) if path.is_file() and not path.is_symlink())
    found = {str(path.relative_to(root)): unneeded_spans(path, gpus) for path in libraries}
    return {path: spans for path, spans in found.items() if spans}


def _update_record(record: Path, digests: Mapping[str, str]) -> None:
    """`digests` has the new sha256 of each changed file, by its path on this machine."""
    rows = list(csv.reader(io.StringIO(record.read_bytes().decode())))
    changed = False
    for row in filter(None, rows):
        if digest := digests.get(os.path.normpath(record.parent.parent / row[0])):
            row[1:2] = ["sha256=" + base64.urlsafe_b64encode(bytes.fromhex(digest)).rstrip(b"=").decode()]
            changed = True
    if changed:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        record.unlink()
        record.write_bytes(text.getvalue().encode())


def trim_tree(root: Path, gpus: Sequence[str]) -> list[Change]:
    """Trims an installed wheel, and corrects its RECORD. Files are replaced, so hard links are safe."""
    changes = []
    for inside, spans in libraries_to_trim(root, gpus).items():
        path = root / inside
        staged = path.with_name(".trimmed.partial")
        before, after = _write_without(path, spans, staged)
        shutil.copymode(path, staged)
        staged.replace(path)
        changes.append(Change(path=f"/{inside}", original_sha256=before, sha256=after))
    digests = {os.path.normpath(f"{root}{change['path']}"): change["sha256"] for change in changes}
    for record in sorted(root.rglob("*.dist-info/RECORD")) if changes else ():
        _update_record(record, digests)
    return changes


def write_report(root: Path, changes: Mapping[str, Sequence[Change]]) -> None:
    """`changes` has what `trim_tree` returned for each package."""
    path = root / REPORT.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    changed = {name: files for name, files in changes.items() if files}
    path.write_text(json.dumps(changed, indent=2, sort_keys=True) + "\n")
