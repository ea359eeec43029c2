"""Making a SIF out of another form of an image, with no temporary tree."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from envkit.formats import apptainer, sif
from envkit.formats.apptainer import Launch
from envkit.formats.image_files import find_image_info
from envkit.formats.layer_pieces import Joining, write_piece
from envkit.formats.nodes import File, Folder, walk
from envkit.formats.oci_layout import Layout
from envkit.formats.squashfs.blocks import Blocks, Store, storing
from envkit.formats.squashfs.compression import DEFAULT, Compression
from envkit.formats.squashfs.format import SUPERBLOCK
from envkit.formats.squashfs.read import reading
from envkit.formats.squashfs.tables import frame
from envkit.model.image_info import ImageInfo
from envkit.model.manifests import ImageConfig, Process
from envkit.model.platforms import Cpu
from envkit.support.errors import InputError
from envkit.support.files import sha256_file
from envkit.support.streams import file_chunks, write_hashed


def _write_sif(
    fill: Callable[[Store], Folder],
    cpu: Cpu,
    metadata: bytes,
    path: Path,
    compression: Compression,
    joining: Joining | None = None,
) -> str:
    """`fill` stores each file and returns the outline, after the blocks of `joining`. Headers come last."""
    blocks = Blocks([], [])
    with path.open("wb") as out:
        out.seek(len(sif.header_with(cpu, metadata, 0)) + SUPERBLOCK.size)
        if joining:
            joining.copy(out.write, blocks)
        with storing(out.write, blocks, compression) as store:
            root = fill(store)
        head, tail = frame(root, blocks, compression)
        out.write(tail)
        out.seek(0)
        out.write(sif.header_with(cpu, metadata, len(head) + blocks.size + len(tail)) + head)
    return f"sha256:{sha256_file(path)}"


def sif_from_layers(
    layers: Iterable[Iterable[bytes]],
    config: ImageConfig,
    cpu: Cpu,
    path: Path,
    origin: object,
    compression: Compression = DEFAULT,
) -> str:
    """Returns the SIF's digest."""
    with tempfile.TemporaryDirectory(prefix=".layers.", suffix=".partial", dir=path.parent) as folder:
        pieces = []
        for number, layer in enumerate(layers):
            pieces.append(Path(folder, str(number)))
            write_piece(layer, pieces[-1], origin, compression)
        return sif_from_pieces(pieces, config, cpu, path, origin, compression)


def sif_from_pieces(
    pieces: Sequence[Path],
    config: ImageConfig,
    cpu: Cpu,
    path: Path,
    origin: object,
    compression: Compression,
) -> str:
    """`pieces` are the layers as `write_piece` wrote them. Returns the SIF's digest."""
    start = config.config or Process()
    entrypoint = start.entrypoint or ()
    command = start.cmd or (() if entrypoint else ("/bin/sh",))
    launch = Launch(config.env, start.labels or {}, entrypoint, command, start.working_dir or "")
    joining = Joining(pieces, origin, compression)
    joining.root.children.pop(apptainer.HOME, None)  # `furnish` replaces it.

    def fill(store: Store) -> Folder:
        joining.store_the_rest(store)
        apptainer.furnish(joining.root, launch, store)
        return joining.root

    return _write_sif(fill, cpu, apptainer.inspection(launch), path, compression, joining)


def sif_from_layout(layout: Layout, cpu: Cpu, path: Path, compression: Compression = DEFAULT) -> str:
    manifest = layout.manifest(layout.image(cpu))
    config = ImageConfig.parse(layout.read(manifest.config), layout.path)
    return sif_from_layers(map(layout.chunks, manifest.layers), config, cpu, path, layout.path, compression)


def recompress_sif(source: Path, path: Path, compression: Compression) -> str:
    """Writes the files of a SIF as a new one, and returns its digest. Signatures and overlays are left out.

    An envkit image also gets enroot's files, if it lacks them.
    """
    partition, info = sif.root_partition(source), find_image_info(source)
    if partition.cpu is None:
        raise InputError(f"{source} is a SIF for neither x86_64 nor aarch64.")

    def fill(store: Store) -> Folder:
        with reading(source, partition.start) as image:
            root = image.outline()
            places: dict[tuple[object, int], object] = {}
            files = (node for _, node in walk(root) if isinstance(node, File))
            # In the order of the old blocks, so that each is inflated once. Equal files stay shared.
            for file in sorted(files, key=lambda file: file.content):
                if (extent := (file.content, file.size)) not in places:
                    places[extent] = store(image.chunks(file), file.size)
                file.content = places[extent]
        etc = root.children.get("etc")
        if info and isinstance(etc, Folder) and "rc" not in etc.children:
            apptainer.furnish(root, Launch.of(info), store)
        return root

    return _write_sif(fill, partition.cpu, sif.read_inspection(source), path, compression)


def sif_from_squashfs(source: Path, info: ImageInfo, path: Path) -> str:
    head = sif.header(info.platform, Launch.of(info), source.stat().st_size)
    return write_hashed(itertools.chain([head], file_chunks(source)), path)
