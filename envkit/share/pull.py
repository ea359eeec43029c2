"""`envkit pull`: from a registry to a SIF."""

import contextlib
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from envkit.formats import layer_pieces, sif
from envkit.formats.convert import recompress_sif, sif_from_layers, sif_from_pieces
from envkit.formats.image_files import image_compression
from envkit.formats.squashfs.compression import DEFAULT, Compression, codec_of, parse_compression
from envkit.model.manifests import Descriptor, Manifest
from envkit.model.platforms import Cpu, parse_cpu
from envkit.net.registry.client import Registry, connect
from envkit.net.registry.images import RemoteImage, resolve_image
from envkit.net.registry.reference import Reference
from envkit.share import sif_parts
from envkit.store import kinds, stamps
from envkit.store.cache import Cache
from envkit.store.packing import REVISION, check_destination
from envkit.support import parallel, progress
from envkit.support.errors import InputError
from envkit.support.files import human_size, replacing, sha256_json
from envkit.support.streams import counted

log = logging.getLogger(__name__)

_DOWNLOADS = 3
_SOURCE = "user.envkit.repository"
"""An extended attribute, which tells other users and other caches too where a file came from."""


@dataclass(frozen=True)
class Pulled:
    digest: str
    """What the reference names in the registry, as `push` reported it."""
    path: Path
    file_digest: str
    platform: Cpu | None
    compression: str | None = None
    """That of the SIF. None if it holds no squashfs."""


def _file_name(reference: Reference, repository: str, cpu: Cpu | None) -> str:
    version = reference.tag or reference.target.removeprefix("sha256:")[:12]
    name = f"{re.sub('[/:]', '-', repository)[-100:]}-{version}"
    return f"{name}.sif" if cpu is None or name.endswith(cpu) else f"{name}-{cpu}.sif"


def _source_of(path: Path, cache: Cache) -> str:
    """The repository that the file was pulled from, if that is known."""
    with contextlib.suppress(OSError, AttributeError):
        return os.getxattr(path, _SOURCE).decode(errors="replace")
    stamp = stamps.recall(path, cache)
    return stamp.inputs.partition(" ")[2] if stamp else ""


def _destination(reference: Reference, image: RemoteImage, cpu: Cpu | None, out: Path, cache: Cache) -> Path:
    """A file gives way only to a newer image from its own repository."""
    source = _repository(reference)
    for name in (source.rpartition("/")[2], source):
        check_destination("sif", path := (out / _file_name(reference, name, cpu)).resolve())
        if not path.exists() or (found := _source_of(path, cache)) == source:
            return path
        if not found:
            if image.manifest.sif and stamps.file_digest(path, cache) == image.manifest.sif.digest:
                return path
            break
    raise InputError(
        f"Will not replace {path}: it is not known to come from {source}.",
        remedy="Remove it, or choose another --out.",
    )


def _repository(reference: Reference) -> str:
    return f"{reference.host}/{reference.repository}"


def _compression(path: Path) -> str | None:
    """Other tools also push SIFs that are encrypted or hold ext3."""
    try:
        return image_compression(path)
    except InputError:
        return None


def _convert(
    registry: Registry, image: RemoteImage, compression: Compression, path: Path, cache: Cache
) -> str:
    """Fetches and compresses only the layers that no earlier pull did."""
    reference, blobs = registry.reference, image.manifest.layers
    if image.cpu is None:
        raise InputError(f"{reference} does not say which CPU it is for.")
    fetched: list[Descriptor] = []

    def piece_of(blob: Descriptor) -> Path:
        def make(staged: Path) -> None:
            fetched.append(blob)
            layer_pieces.write_piece(counted(registry.chunks(blob), step), staged, reference, compression)

        key = sha256_json([layer_pieces.FORMAT, codec_of(compression).settings, blob.digest])
        piece = cache.entry(kinds.PULLED_LAYERS, key, make, layer_pieces.is_intact)
        step.done += 0 if blob in fetched else blob.size
        return piece

    with progress.step(f"Pulling {reference}", sum(blob.size for blob in blobs), "bytes") as step:
        if cache.read_only:
            layers = (counted(registry.chunks(blob), step) for blob in blobs)
            return sif_from_layers(layers, image.config, image.cpu, path, reference, compression)
        pieces = parallel.each(piece_of, blobs, _DOWNLOADS)
        size = human_size(sum(blob.size for blob in fetched))
        step.summary = f"Pulled {len(fetched)} of {len(blobs)} layers of {reference} ({size})"
        return sif_from_pieces(pieces, image.config, image.cpu, path, reference, compression)


def _download(
    registry: Registry, manifest: Manifest, blob: Descriptor, earlier: Path | None, path: Path
) -> None:
    with progress.step(f"Pulling {registry.reference}", blob.size, "bytes") as step:
        fetched = sif_parts.fetch_changes(registry, manifest, blob, earlier, path) if earlier else None
        if fetched is None:
            with path.open("wb") as out:
                out.writelines(counted(registry.chunks(blob), step))
        step.summary = (
            f"Pulled {registry.reference} ({human_size(blob.size if fetched is None else fetched)})"
        )


def _as_asked(
    reference: Reference, blob: Descriptor, cpu: Cpu | None, compression: Compression | None, path: Path
) -> str:
    """Checks the SIF that was downloaded, and compresses it again if need be. Returns its digest."""
    if not sif.is_sif(path):
        raise InputError(f"{reference} is marked as a SIF, but holds some other file.")
    if cpu and (found := sif.root_partition(path).cpu) != cpu:
        raise InputError(f"{reference} is a SIF for {found or 'another CPU'}, not {cpu}.")
    if compression is None or compression == _compression(path):
        return blob.digest
    with progress.step(f"Compressing it with {compression}"), replacing(path) as converted:
        return recompress_sif(path, converted, compression)


def pull(
    reference: str,
    out: Path,
    cache: Cache,
    *,
    platform: str | None = None,
    plain_http: bool = False,
    compression: str | None = None,
) -> Pulled:
    """Writes a SIF into the folder `out`, whole and verified or not at all, unless it is already there.

    A SIF in the registry stays byte for byte as it is, unless `compression` names another than its own.
    """
    cpu = parse_cpu(platform) if platform else None
    asked = None if compression is None else parse_compression(compression)
    if out.exists() and not out.is_dir():
        raise InputError(
            f"{out} is not a folder.", remedy="Give --out a folder; the SIF is written inside it."
        )
    cache.require_network("A pull")
    registry = connect(reference, plain_http=plain_http, typed=True)
    image, source = resolve_image(registry, cpu), _repository(registry.reference)
    path = _destination(registry.reference, image, image.cpu or cpu, out, cache)
    last = cache.path(kinds.STAMPS) / sha256_json(["pulled", source, image.cpu])

    def write(staged: Path) -> str:
        if blob := image.manifest.sif:
            earlier = [path, *([Path(os.fsdecode(last.read_bytes()))] if last.exists() else [])]
            _download(registry, image.manifest, blob, next(filter(os.path.isfile, earlier), None), staged)
            digest = _as_asked(registry.reference, blob, cpu, asked, staged)
        else:
            digest = _convert(registry, image, asked or DEFAULT, staged, cache)
        with contextlib.suppress(OSError, AttributeError):
            os.setxattr(staged, _SOURCE, source.encode())
        return digest

    wanted = asked if image.manifest.sif else asked or DEFAULT
    inputs = sha256_json([REVISION, layer_pieces.FORMAT, wanted and codec_of(wanted).settings, image.digest])
    digest = stamps.produce(path, f"{inputs} {source}", write, cache)
    if not cache.read_only:
        with replacing(last) as staged:
            staged.write_bytes(bytes(path))
    if (found := _compression(path)) == "zstd" and not asked:
        log.warning(
            "This SIF is compressed with zstd, which Apptainer before 1.4, SingularityCE and RHEL 8 cannot "
            "read. If it does not start, pull it with --compression gzip."
        )
    return Pulled(image.top, path, digest, image.cpu or cpu, found)
