"""Writes OCI layouts. The built-in builder brings its own cached layers, and engines bring a root folder."""

import functools
import gzip
import hashlib
import json
import os
import stat
import tarfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from ..common import layout

_TYPE = "application/vnd.oci.image"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_SHARED_FOLDERS = ("tmp", "var/tmp")

Descriptor = dict[str, Any]


class _Hashing:
    def __init__(self, out: IO[bytes] | gzip.GzipFile) -> None:
        self._out, self._hash = out, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self._hash.update(data)
        return self._out.write(data)

    def flush(self) -> None:
        self._out.flush()

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"


def _add_blob(folder: Path, kind: str, write: Callable[[IO[bytes]], object]) -> Descriptor:
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    with (folder / "blob").open("wb") as out:
        write(cast(IO[bytes], hashing := _Hashing(out)))
        size = out.tell()
    (folder / "blob").rename(folder / "blobs" / hashing.digest.replace(":", "/"))
    return {"mediaType": f"{_TYPE}.{kind}", "digest": hashing.digest, "size": size}


def add_layer(folder: Path, write_tar: Callable[[IO[bytes]], object]) -> tuple[Descriptor, str]:
    """Returns the compressed blob, and the digest of the tar in it."""
    plain = ""

    def compress(out: IO[bytes]) -> None:
        nonlocal plain
        with gzip.GzipFile("", "wb", 1, out, 0) as zipped:
            write_tar(cast(IO[bytes], hashing := _Hashing(zipped)))
        plain = hashing.digest

    return _add_blob(folder, "layer.v1.tar+gzip", compress), plain


def canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def image_config(info: Mapping[str, Any], layers: Sequence[tuple[str, str]]) -> bytes:
    """`info` is the content of image.json. Each layer is its name and the digest of its tar."""
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(layout.EPOCH))
    environment = [f"{name}={value}" for name, value in sorted(info["env"].items())]
    command = list(info.get("command") or ([] if info.get("entrypoint") else ["/bin/bash"]))
    names = {"Entrypoint": "entrypoint", "User": "user", "WorkingDir": "workdir"}
    start = {key: info[name] for key, name in names.items() if info.get(name)}
    config = {
        "architecture": _ARCHITECTURES[info["platform"]],
        "os": "linux",
        "created": created,
        "config": {"Env": environment, "Cmd": command, "Labels": info["labels"], **start},
        "rootfs": {"type": "layers", "diff_ids": [digest for _, digest in layers]},
        "history": [{"created": created, "created_by": f"envkit: {name}"} for name, _ in layers],
    }
    return canonical(config)


def add_image(folder: Path, config: bytes, layers: Sequence[Descriptor]) -> str:
    """Completes a layout that holds the layers' blobs. Returns the digest of its manifest."""
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_TYPE}.manifest.v1+json",
        "config": _add_blob(folder, "config.v1+json", lambda out: out.write(config)),
        "layers": layers,
    }
    top = _add_blob(folder, "manifest.v1+json", lambda out: out.write(canonical(manifest)))
    top["platform"] = {"architecture": json.loads(config)["architecture"], "os": "linux"}
    top["annotations"] = {"org.opencontainers.image.ref.name": "latest"}
    index = {"schemaVersion": 2, "mediaType": f"{_TYPE}.index.v1+json", "manifests": [top]}
    (folder / "index.json").write_bytes(canonical(index))
    (folder / "oci-layout").write_bytes(canonical({"imageLayoutVersion": "1.0.0"}))
    return str(top["digest"])


def _write_tar(root: Path, paths: Iterable[str], out: IO[bytes]) -> None:
    """Modes are worked out again, since the Nix store makes everything read-only."""
    wanted = {str(it) for path in map(PurePosixPath, paths) for it in (path, *path.parents[:-1])}
    with tarfile.open(fileobj=out, mode="w|", bufsize=1 << 16) as archive:
        for path in sorted(wanted, key=lambda path: path.split("/")):
            member, status = tarfile.TarInfo(path), os.lstat(root / path)
            member.mtime = layout.EPOCH
            member.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
            if stat.S_ISREG(status.st_mode):
                member.size = status.st_size
                with (root / path).open("rb") as stream:
                    archive.addfile(member, stream)
                continue
            if stat.S_ISLNK(status.st_mode):
                member.type, member.mode, member.linkname = tarfile.SYMTYPE, 0o777, os.readlink(root / path)
            else:
                member.type, member.mode = tarfile.DIRTYPE, 0o1777 if path in _SHARED_FOLDERS else 0o755
            archive.addfile(member)


def write_layout(root: Path, layers: Mapping[str, Sequence[str]], folder: Path) -> None:
    info = json.loads((root / layout.IMAGE_INFO[1:]).read_bytes())
    written = {
        name: add_layer(folder, functools.partial(_write_tar, root, paths))
        for name, paths in layers.items()
        if paths
    }
    config = image_config(info, [(name, digest) for name, (_, digest) in written.items()])
    add_image(folder, config, [blob for blob, _ in written.values()])
