"""From an assembled image to an OCI layout, a SIF or a squashfs: whole or not at all, and always the same."""

import json
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from envkit.formats import sif
from envkit.formats.apptainer import Launch
from envkit.formats.oci_layout import is_layout
from envkit.formats.squashfs import compression as codecs
from envkit.formats.squashfs.compression import DEFAULT, Compression, codec_of
from envkit.formats.tree import Tree
from envkit.model.platforms import Cpu
from envkit.store import kinds, layers, pieces, stamps
from envkit.store.assembled import Assembled
from envkit.store.cache import Cache
from envkit.store.joined_pieces import compress_trees, segments_of, size_of, write_segments
from envkit.support import progress
from envkit.support.errors import BuildError, InputError
from envkit.support.files import human_size, sha256_json, write_text
from envkit.support.wording import did_you_mean

log = logging.getLogger(__name__)

Format = Literal["oci", "sif", "squashfs"]
FORMATS: tuple[Format, ...] = ("oci", "sif", "squashfs")
REVISION = 3
"""Raised whenever the same trees come to be packed into other bytes."""


def parse_formats(given: str | Sequence[str]) -> list[Format]:
    text = given if isinstance(given, str) else ",".join(given)
    words = [word.strip() for word in text.lower().split(",")]
    for word in words:
        if word not in FORMATS:
            raise InputError(
                f"Unknown format '{word}'.{did_you_mean(word, FORMATS)}",
                remedy="Use oci, sif or squashfs, or several with commas.",
            )
    return sorted((kind for kind in FORMATS if kind in words), key=words.index)


def parse_compression(text: str | None, formats: Collection[Format]) -> Compression:
    compression = codecs.parse_compression(text)
    if compression != "gzip" and "oci" in formats:
        log.warning("%s is for SIF and squashfs. An OCI image's layers are always gzip.", compression)
    return compression


def prepare(
    trees: Sequence[Tree],
    format: Format,
    cache: Cache,
    unfinished: Collection[str] = (),
    compression: Compression = DEFAULT,
) -> None:
    """Compresses trees ahead of `pack`. OCI compresses whole layers, so it leaves the `unfinished` ones."""
    if format == "oci":
        finished = [run for run in layers.runs_of(trees) if run[0].layer not in unfinished]
        layers.layers_of(layers.uncached(finished, cache), cache)
    else:
        compress_trees(trees, cache, compression)


def check_destination(format: Format, path: Path) -> None:
    """Refuses a path where packing would destroy something other than an earlier image."""
    if format == "oci" and path.is_dir():
        own = {"oci-layout", "index.json", "blobs"} if is_layout(path) else set()
        fault = "a folder that is not just an OCI layout" if {it.name for it in path.iterdir()} - own else ""
    elif format == "oci":
        fault = "a file, and an OCI layout is a folder" if path.exists() else ""
    else:
        fault = "not a regular file" if path.exists() and not path.is_file() else ""
    if fault:
        raise InputError(
            f"Will not replace {path}: it is {fault}.", remedy="Move it, or choose another --out."
        )


def pack(
    image: Assembled, format: Format, path: Path, cache: Cache, compression: Compression = DEFAULT
) -> str:
    """Writes the image at `path`. Returns the digest of the OCI manifest, or of the file."""
    path = path.resolve()
    check_destination(format, path)

    def write(staged: Path) -> str:
        if format == "oci":
            return layers.write_layout(image, staged, cache)
        return write_file(image, format, staged, cache, compression)

    digest = stamps.produce(path, _inputs(image, format, compression), write, cache)
    if not cache.read_only:
        record = _last_output(image.info.lock_digest, image.info.platform, format, cache)
        write_text(record, json.dumps(str(path)))
    return digest


def needs_no_trees(
    image: Assembled, format: Format, path: Path, cache: Cache, compression: Compression
) -> bool:
    """Whether `pack` would find the image at `path` already, or all its compressed parts in the cache."""
    if (stamp := stamps.recall(path, cache)) and stamp.inputs == _inputs(image, format, compression):
        return True
    if format == "oci":
        return not layers.uncached(layers.runs_of(image.trees), cache)
    return not pieces.uncached(image.trees, cache, compression)


def was_packed(lock_digest: str, cpu: Cpu, cache: Cache) -> bool:
    """Whether this cache has built that lock for that CPU, in any format."""
    return any(_last_output(lock_digest, cpu, format, cache).exists() for format in FORMATS)


def packed_at(image: Assembled, format: Format, cache: Cache) -> Path | None:
    """Where this image was last written, if it is still there unchanged and has the default compression."""
    try:
        record = _last_output(image.info.lock_digest, image.info.platform, format, cache)
        path = Path(json.loads(record.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None
    stamp = stamps.recall(path, cache)
    return path if stamp and stamp.inputs == _inputs(image, format, DEFAULT) else None


def _last_output(lock_digest: str, cpu: Cpu, format: Format, cache: Cache) -> Path:
    return cache.path(kinds.STAMPS) / sha256_json([stamps.FORMAT, lock_digest, cpu, format])


def _inputs(image: Assembled, format: Format, compression: Compression) -> str:
    settings = layers.SETTINGS if format == "oci" else codec_of(compression).settings
    trees = [(tree.key, tree.layer) for tree in image.trees]
    return sha256_json([REVISION, format, settings, image.info.plain(), trees])


def write_file(image: Assembled, format: Format, path: Path, cache: Cache, compression: Compression) -> str:
    """Writes a SIF or a squashfs straight to `path`, and returns its digest."""
    launch = Launch.of(image.info)
    for _ in range(len(image.trees) + 1):
        try:
            segments = segments_of(image.trees, launch, cache, compression)
            size = size_of(segments)
            head = sif.header(image.info.platform, launch, size) if format == "sif" else b""
            with progress.step(f"Writing the {format} image", size) as step:
                digest = write_segments([head, *segments], path, step)
                step.summary = f"Wrote the {format} image ({human_size(size)})"
            return digest
        except pieces.DamagedPiece as damaged:
            log.warning("The cache entry %s was damaged, and is made again.", damaged)
    raise BuildError(
        f"Files in {cache.root} keep changing after they are written.",
        remedy="Check that disk, or point ENVKIT_CACHE_DIR at another.",
    )
