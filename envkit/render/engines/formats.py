"""From the one format that an engine gives to those that the user asked for."""

import shutil
from pathlib import Path

from envkit.formats import sif
from envkit.formats.convert import recompress_sif, sif_from_layers
from envkit.formats.image_files import image_compression
from envkit.formats.oci_layout import Layout
from envkit.formats.squashfs.compression import DEFAULT, Compression
from envkit.formats.squashfs.read import reading
from envkit.in_image.rendered import roots
from envkit.in_image.root import oci_writer
from envkit.model.manifests import ImageConfig
from envkit.model.platforms import Cpu
from envkit.store.packing import Format
from envkit.support.files import link_or_copy, sha256_file


def _sif(image: Path, cpu: Cpu, compression: Compression) -> Path:
    """A SIF with `compression`, which also has the files that enroot needs."""
    path = image.with_suffix(".sif")
    if image.is_file() and not path.exists():
        recompress_sif(image, path, compression)
    elif not path.exists():
        layout = Layout(image)
        manifest = layout.manifest(layout.image(cpu))
        config = ImageConfig.parse(layout.read(manifest.config), image)
        sif_from_layers(map(layout.chunks, manifest.layers), config, cpu, path, image, compression)
    return path


def _oci(image: Path) -> Path:
    if image.is_dir():
        return image
    root, path = image.with_suffix(".root"), image.with_suffix(".oci")
    with reading(image, sif.root_partition(image).start) as squashed:
        squashed.unpack(root)
    oci_writer.write_layout(root, {"all": [name for name, _ in roots.entries(root)]}, path)
    return path


def write_format(image: Path, cpu: Cpu, kind: Format, path: Path, compression: Compression = DEFAULT) -> str:
    """`image` is an OCI layout or a SIF, with room for other forms beside it. Returns the digest."""
    if kind == "oci":
        shutil.copytree(_oci(image), path, copy_function=link_or_copy)
        return Layout(path).image(cpu).digest
    if kind == "sif":
        is_ready = image.is_file() and image_compression(image) == compression
        link_or_copy(image if is_ready else _sif(image, cpu, compression), path)
    else:
        whole = _sif(image, cpu, compression)
        partition = sif.root_partition(whole)
        with whole.open("rb") as source, path.open("wb") as out:
            source.seek(partition.start)
            shutil.copyfileobj(source, out, 1 << 20)
            out.truncate(partition.size)
    return f"sha256:{sha256_file(path)}"
