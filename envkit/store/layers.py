"""OCI layers in the cache, the layouts that are made of them, and the archive that `docker load` takes."""

import hashlib
import itertools
import json
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import deflate

from envkit.formats.nodes import File, Folder, Link, Node, overlay, walk
from envkit.formats.oci_layers import WHITEOUT
from envkit.formats.oci_layout import Layout
from envkit.formats.tree import Tree, tree_entries, tree_file
from envkit.in_image.root.oci_writer import add_image, canonical, image_config
from envkit.model import manifests
from envkit.store import kinds
from envkit.store.assembled import Assembled
from envkit.store.cache import Cache
from envkit.support import parallel, progress
from envkit.support.errors import BuildError
from envkit.support.files import MIB, link_or_copy, sha256_json
from envkit.support.streams import MAX_STREAMS, Pipeline, counted, file_chunks, rechunk

FORMAT = 1
LEVEL = 1
MEMBER_SIZE = MIB
"""A layer is a run of gzip members, so that all cores compress it and their number changes no byte."""
SETTINGS = (FORMAT, LEVEL, MEMBER_SIZE, deflate.__version__)

_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class Layer(NamedTuple):
    digest: str
    diff_id: str
    size: int
    crc: int


def _tar_header(path: str, node: Node) -> bytes:
    member = tarfile.TarInfo(path)
    member.mode, member.mtime = node.mode, node.mtime
    if isinstance(node, File):
        member.size = node.size
    elif isinstance(node, Link):
        member.type, member.linkname = tarfile.SYMTYPE, node.target
    else:
        member.type = tarfile.DIRTYPE
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _tar(trees: Sequence[Tree], step: progress.Step) -> Iterator[bytes]:
    # Merged first, because engines refuse a layer that holds one path twice.
    root = Folder()
    for tree in trees:
        overlay(root, ((entry, (tree, entry)) for entry in tree_entries(tree)))
    for path, node in walk(root):
        if path.rpartition("/")[2].startswith(WHITEOUT):
            raise BuildError(
                f"/{path} cannot be in an OCI image, where such a name deletes a file.",
                remedy="Rename it, or build with --format sif.",
            )
        yield _tar_header(path, node)
        if isinstance(node, File):
            yield from counted(tree_file(*node.content), step)
            yield bytes(-node.size % tarfile.BLOCKSIZE)
    yield _END_OF_TAR


def _gzip(chunk: bytes) -> bytes:
    return bytes(deflate.gzip_compress(chunk, LEVEL))


def _make_layer(trees: Sequence[Tree], folder: Path, step: progress.Step) -> None:
    digest, diff_id, crc = hashlib.sha256(), hashlib.sha256(), 0

    def write(member: bytes) -> None:
        nonlocal crc
        digest.update(member)
        crc = deflate.crc32(member, crc)
        out.write(member)

    folder.mkdir()
    with (
        (folder / "blob").open("wb") as out,
        Pipeline(_gzip, write) as pipeline,
    ):
        for chunk in rechunk(_tar(trees, step), MEMBER_SIZE):
            diff_id.update(chunk)
            pipeline.put(chunk)
    size = (folder / "blob").stat().st_size
    layer = Layer(f"sha256:{digest.hexdigest()}", f"sha256:{diff_id.hexdigest()}", size, crc)
    (folder / "layer.json").write_text(json.dumps([sha256_json(layer), *layer]))


def layer_is_sound(folder: Path) -> bool:
    try:
        checksum, *fields = json.loads((folder / "layer.json").read_bytes())
        crc = 0
        for chunk in file_chunks(folder / "blob"):
            crc = deflate.crc32(chunk, crc)
    except (FileNotFoundError, ValueError, TypeError):
        return False
    return bool(checksum == sha256_json(fields) and crc == Layer(*fields).crc)


def _layer_key(trees: Sequence[Tree]) -> str:
    return sha256_json([SETTINGS, [tree.key for tree in trees]])


def layer_of(trees: Sequence[Tree], cache: Cache, step: progress.Step | None = None) -> tuple[Path, Layer]:
    """The gzipped tar of these trees, from the cache if it is there and whole."""
    counter = step or progress.Step("")
    folder = cache.entry(
        kinds.LAYERS, _layer_key(trees), lambda at: _make_layer(trees, at, counter), layer_is_sound
    )
    return folder / "blob", Layer(*json.loads((folder / "layer.json").read_bytes())[1:])


def runs_of(trees: Sequence[Tree]) -> list[list[Tree]]:
    """The trees of each layer."""
    return [list(run) for _, run in itertools.groupby(trees, key=lambda tree: tree.layer)]


def uncached(runs: Sequence[Sequence[Tree]], cache: Cache) -> list[Sequence[Tree]]:
    return [run for run in runs if not cache.touch(cache.path(kinds.LAYERS) / _layer_key(run))]


def layers_of(runs: Sequence[Sequence[Tree]], cache: Cache) -> list[tuple[Path, Layer]]:
    new = uncached(runs, cache)
    total = sum(entry.size for run in new for tree in run for entry in tree_entries(tree))
    with progress.step("Compressing layers", total) as step:
        layers = parallel.each(lambda run: layer_of(run, cache, step), runs, MAX_STREAMS)
        step.summary = f"Compressed {len(new)} of {len(runs)} layers" if new else ""
    return layers


def write_layout(image: Assembled, folder: Path, cache: Cache) -> str:
    """Creates `folder` and returns the digest of its manifest."""
    runs = runs_of(image.trees)
    layers = layers_of(runs, cache)
    (blobs := folder / "blobs/sha256").mkdir(parents=True)
    for digest, source in {layer.digest: source for source, layer in layers}.items():
        link_or_copy(source, blobs / digest.removeprefix("sha256:"))
    names = [(run[0].layer, layer.diff_id) for run, (_, layer) in zip(runs, layers, strict=True)]
    described = [{"mediaType": manifests.LAYER, "digest": it.digest, "size": it.size} for _, it in layers]
    return add_image(folder, image_config(image.info.model_dump(), names), described)


def docker_archive(layout: Path, tag: str, platform: str | None = None) -> Iterator[bytes]:
    """A layout's image as the tar that every version of `docker load` and `podman load` takes."""
    source = Layout(layout)
    manifest = source.manifest(source.image(platform))
    names = {blob.digest: blob.digest.removeprefix("sha256:") for blob in (manifest.config, *manifest.layers)}
    listing = {
        "Config": names[manifest.config.digest],
        "RepoTags": [tag if ":" in tag.rpartition("/")[2] else f"{tag}:latest"],
        "Layers": [names[layer.digest] for layer in manifest.layers],
    }
    text = canonical([listing])
    members = {names[it.digest]: (it.size, source.chunks(it)) for it in (manifest.config, *manifest.layers)}
    members["manifest.json"] = (len(text), iter([text]))
    for name, (size, chunks) in members.items():
        yield _tar_header(name, File(0o644, size, None))
        # An empty chunk would end a chunked HTTP request.
        yield from filter(None, itertools.chain(chunks, [bytes(-size % tarfile.BLOCKSIZE)]))
    yield _END_OF_TAR
