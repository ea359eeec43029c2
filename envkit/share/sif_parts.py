"""Fetching only the parts of a pushed SIF that an earlier one lacks.

A registry holds a SIF as one blob. `push` lists its parts in the artifact's configuration. They are cut where
the bytes say, so a part stays the same when what lies before it grows or shrinks.
"""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from envkit.model.manifests import SIF_CONFIG, Descriptor, Manifest, Platform
from envkit.net.registry.client import Registry
from envkit.support.errors import InputError
from envkit.support.files import MIB
from envkit.support.streams import file_chunks

# In compressed data these three bytes come about every 256 KiB.
_CUT = re.compile(rb"\x5a\xa5[\x40-\x7f]")
_SMALLEST, _LARGEST = 16 << 10, 4 * MIB
_LARGEST_REQUEST = 32 * MIB
_MOST_PARTS = 200_000
"""They must fit in a document."""

Part = tuple[Annotated[int, Field(gt=0, le=_LARGEST)], str]
"""Its size, and the start of its sha256. The whole file's digest is what is trusted."""


class SifConfig(Platform):
    envkit_parts: tuple[Part, ...] | None = None


def _parts(path: Path) -> Iterator[Part]:
    held = bytearray()

    def cut(size: int) -> Part:
        part = size, hashlib.sha256(held[:size]).hexdigest()[:16]
        del held[:size]
        return part

    for chunk in file_chunks(path):
        held += chunk
        while len(held) >= _LARGEST:
            yield cut(found.end() if (found := _CUT.search(held, _SMALLEST, _LARGEST)) else _LARGEST)
    while held:
        yield cut(found.end() if (found := _CUT.search(held, _SMALLEST)) else len(held))


def config_of(path: Path, platform: Platform) -> bytes:
    parts = tuple(_parts(path))
    listed = parts if len(parts) <= _MOST_PARTS else None
    return SifConfig(architecture=platform.architecture, envkit_parts=listed).encode()


def _listed(registry: Registry, manifest: Manifest) -> tuple[Part, ...]:
    if manifest.config.media_type != SIF_CONFIG:
        return ()
    try:
        return SifConfig.parse(registry.read(manifest.config), registry.reference).envkit_parts or ()
    except InputError:
        return ()  # Other tools write an empty one.


def fetch_changes(
    registry: Registry, manifest: Manifest, blob: Descriptor, earlier: Path, path: Path
) -> int | None:
    """Writes `blob` at `path` and returns how many bytes were fetched. None if it must be fetched whole."""
    wanted = _listed(registry, manifest)
    if sum(size for size, _ in wanted) != blob.size:
        return None
    starts, position = {}, 0
    for known in _parts(earlier):
        starts[known] = position
        position += known[0]
    if sum(part[0] for part in wanted if part in starts) < blob.size / 10:
        return None
    digest, fetched, owed = hashlib.sha256(), 0, 0
    with earlier.open("rb") as old, path.open("wb") as out:
        for part in (*wanted, None):
            if owed and (part is None or part in starts or owed >= _LARGEST_REQUEST):
                if (data := registry.read_range(blob, out.tell(), owed)) is None:
                    return None
                digest.update(data)
                fetched, owed = fetched + out.write(data), 0
            if part and part in starts:
                old.seek(starts[part])
                digest.update(data := old.read(part[0]))
                out.write(data)
            elif part:
                owed += part[0]
    return fetched if f"sha256:{digest.hexdigest()}" == blob.digest else None
