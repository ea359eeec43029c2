"""`envkit pull`: from a registry to a SIF."""

import logging
from dataclasses import dataclass
from pathlib import Path

from envkit.formats import sif
from envkit.formats.convert import recompress_sif, sif_from_layers
from envkit.formats.image_files import image_compression
from envkit.formats.oci_layers import apply_layers
from envkit.formats.squashfs.compression import DEFAULT, Compression, codec_of, parse_compression
from envkit.model.platforms import Cpu, parse_cpu
from envkit.net.registry.client import Registry, connect
from envkit.net.registry.images import RemoteImage, resolve_image
from envkit.net.registry.reference import Reference
from envkit.store import stamps
from envkit.store.cache import Cache
from envkit.store.packing import REVISION, check_destination
from envkit.support import progress
from envkit.support.errors import InputError
from envkit.support.files import human_size, replacing, sha256_json
from envkit.support.streams import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pulled:
    digest: str
    """What the reference names in the registry, as `push` reported it."""
    path: Path
    file_digest: str
    platform: Cpu | None
    compression: str | None = None
    """That of the SIF. None if it holds no squashfs."""


def _file_name(reference: Reference, cpu: Cpu | None) -> str:
    version = reference.tag or reference.target.removeprefix("sha256:")[:12]
    name = f"{reference.repository.rpartition('/')[2][:100]}-{version}"
    return f"{name}.sif" if cpu is None or name.endswith(cpu) else f"{name}-{cpu}.sif"


def _compression(path: Path) -> str | None:
    """Other tools also push SIFs that are encrypted or hold ext3."""
    try:
        return image_compression(path)
    except InputError:
        return None


def _write(
    registry: Registry, image: RemoteImage, cpu: Cpu | None, compression: Compression | None, path: Path
) -> str:
    reference, artifact = registry.reference, image.manifest.sif
    blobs = [artifact] if artifact else image.manifest.layers
    with progress.step(f"Pulling {reference}", sum(blob.size for blob in blobs)) as step:
        step.summary = f"Pulled {reference} ({human_size(step.total)})"
        layers = (counted(registry.chunks(blob), step) for blob in blobs)
        if artifact is None:
            if image.cpu is None:
                raise InputError(f"{reference} does not say which CPU it is for.")
            return sif_from_layers(layers, image.config, image.cpu, path, reference, compression or DEFAULT)
        with path.open("wb") as out:
            out.writelines(next(layers))
        if not sif.is_sif(path):
            raise InputError(f"{reference} is marked as a SIF, but holds some other file.")
        if cpu and (found := sif.root_partition(path).cpu) != cpu:
            raise InputError(f"{reference} is a SIF for {found or 'another CPU'}, not {cpu}.")
    if compression in (None, _compression(path)):
        return artifact.digest
    assert compression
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
    registry = connect(reference, plain_http=plain_http)
    image = resolve_image(registry, cpu)
    path = (out / _file_name(registry.reference, image.cpu or cpu)).resolve()
    check_destination("sif", path)
    wanted = asked if image.manifest.sif else asked or DEFAULT
    inputs = sha256_json([REVISION, wanted and codec_of(wanted).settings, image.digest])
    digest = stamps.produce(path, inputs, lambda staged: _write(registry, image, cpu, asked, staged), cache)
    if (found := _compression(path)) == "zstd" and not asked:
        log.warning(
            "This SIF is compressed with zstd, which Apptainer before 1.4, SingularityCE and RHEL 8 cannot "
            "read. If it does not start, pull it with --compression gzip."
        )
    return Pulled(image.top, path, digest, image.cpu or cpu, found)


def unpack_image(registry: Registry, image: RemoteImage, folder: Path) -> None:
    """Streams the image's layers into an empty or absent folder."""
    if image.manifest.sif:
        raise InputError(f"{registry.reference} is a SIF, which has no layers.", remedy="Name an OCI image.")
    blobs = image.manifest.layers
    with progress.step(f"Pulling {registry.reference}", sum(blob.size for blob in blobs)) as step:
        apply_layers((counted(registry.chunks(blob), step) for blob in blobs), folder, registry.reference)
        step.summary = f"Pulled {registry.reference}"
