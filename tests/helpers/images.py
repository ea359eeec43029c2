"""Small real images for the tests of packing, opening, pushing and pulling."""

import gzip
import hashlib
import io
import os
import random
import re
import shutil
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

import zstandard

from envkit.formats.tree import Tree, seal
from envkit.in_image.common.layout import IMAGE_INFO
from envkit.in_image.root.oci_writer import canonical
from envkit.model import manifests
from envkit.model.image_info import ImageInfo
from envkit.model.manifests import Index, Manifest, describe, digest_of
from envkit.model.platforms import NAMES, host_cpu
from envkit.store import kinds
from envkit.store.assembled import Assembled
from envkit.support.files import sha256_file


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def make_tree(cache, name, files, layer=None):
    """`files` maps a path to bytes, a link's target as text, a file to copy, or None for a folder."""
    folder = Path(tempfile.mkdtemp(dir=cache.folder(kinds.TREES)))
    (folder / "root").mkdir()
    for inside, content in files.items():
        path = folder / "root" / inside.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir(exist_ok=True)
        elif isinstance(content, str):
            path.symlink_to(content)
        elif isinstance(content, Path):
            shutil.copy(content, path)
        else:
            path.write_bytes(content)
    seal(folder)
    final = folder.with_name(sha256_file(folder / "entries.json"))
    shutil.rmtree(folder) if final.exists() else folder.rename(final)
    return Tree(name, layer or name, final)


def make_image(cache, *trees, cpu=None, env=None, **facts):
    info = ImageInfo(
        id="0123456789ab",
        lock_digest="0" * 64,
        platform=cpu or host_cpu(),
        python="3.12",
        cuda="13.0",
        gpus=("sm_90",),
        env={"PATH": "/bin", **(env or {})},
        labels={"org.example.purpose": "testing"},
        **facts,
    )
    return Assembled(info, (*trees, make_tree(cache, "info", {IMAGE_INFO: canonical(info.plain())})))


def shell_tree(cache):
    """This machine's bash and its libraries: enough for an engine to start."""
    bash = Path(shutil.which("bash"))
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", bash], text=True))
    files = {"bin/bash": bash, "bin/sh": "bash", **{library: Path(library) for library in libraries}}
    return make_tree(cache, "shell", files)


def listing(root):
    """Everything under `root`: a file's mode and hash, a link's target, or None for a folder."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in (*folders, *files):
            path = Path(folder, name)
            inside, mode = str(path.relative_to(root)), path.lstat().st_mode
            if stat.S_ISREG(mode):
                found[inside] = (stat.S_IMODE(mode), sha256_file(path))
            else:
                found[inside] = os.readlink(path) if stat.S_ISLNK(mode) else None
    return found


def file_entry(data, mode=0o644):
    return mode, hashlib.sha256(data).hexdigest()


def tar_layer(*entries):
    """Each entry is a name and bytes, a link's target, None for a folder, or a tar type with a target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
            elif content is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            else:
                member.type, member.linkname = content if isinstance(content, tuple) else (b"2", content)
            archive.addfile(member, io.BytesIO(content) if isinstance(content, bytes) else None)
    return buffer.getvalue()


def foreign_layout(folder, layers_by_cpu, config=None):
    """A layout as other tools write it: a nested index, and gzip, zstd and plain layers in turn."""
    (folder / "blobs/sha256").mkdir(parents=True)
    codecs = [("+gzip", gzip.compress), ("+zstd", zstandard.compress), ("", bytes)]

    def add(media_type, data, **more):
        (folder / "blobs" / digest_of(data).replace(":", "/")).write_bytes(data)
        return describe(media_type, data, **more)

    images = []
    for cpu, layers in layers_by_cpu.items():
        blobs = [
            add("application/vnd.oci.image.layer.v1.tar" + suffix, compress(layer))
            for layer, (suffix, compress) in zip(layers, codecs * len(layers), strict=False)
        ]
        rootfs = {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]}
        document = {"architecture": NAMES[cpu].debian, "os": "linux", "rootfs": rootfs, "config": config}
        manifest = Manifest(config=add(manifests.CONFIG, canonical(document)), layers=blobs)
        images.append(add(manifests.MANIFEST, manifest.encode(), platform=manifests.platform_of(cpu)))
    nested = add(manifests.INDEX, Index(manifests=images).encode())
    (folder / "index.json").write_bytes(Index(manifests=[nested]).encode())
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder
