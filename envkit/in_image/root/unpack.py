"""Puts one package's files in their places under a root folder. None of its scripts run."""

import contextlib
import json
import re
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal, NamedTuple

from ..common import layout
from .archives import ArchiveError, BoundedMember, Destination, Rename, clean
from .wheel_install import install_wheel

_MERGED_USR = re.compile(r"(bin|sbin|lib|lib64)(/|$)")
_DEBIAN_UNUSED = re.compile(r"usr/share/(man|info|locale|lintian|bug)/|usr/share/doc/[^/]+/(?!copyright$)")
_CONDA_UNUSED = re.compile(r"(share/)?(man|doc|info)/|compiler_compat/|.*/__pycache__(/|$)|lib/[^/]+\.a$")
_TOOLKIT_PATHS = (
    (r"^(nvidia|targets)/[^/]+/", ""),
    (r"^lib/", "lib64/"),
    (r"^bin/nvcc$", "libexec/nvcc"),
)


class Placement(NamedTuple):
    how: Literal["deb", "conda", "wheel", "toolkit", "base", "program", "file", "executable", "folder"]
    """`base` is the user's base image, which is not unpacked here. The last three are for `[files]`."""
    prefix: str = ""
    """The prefix of a conda package, the site-packages of a wheel, or the path of an added file."""
    only: str = ""
    """A pattern for the package's paths to take, if not all."""


def unpack(placement: Placement, archive: Path, root: Path) -> None:
    destination = Destination(root)
    if placement.how == "deb":
        _unpack_deb(archive, destination, placement.only)
    elif placement.how == "conda":
        unpack_conda(archive, root / placement.prefix.lstrip("/"), placement.prefix, placement.only)
    elif placement.how == "wheel":
        install_wheel(archive, destination, placement.prefix, placement.only)
    elif placement.how == "toolkit":
        _unpack_toolkit(archive, Destination(root / layout.CUDA_HOME.lstrip("/")), placement.only)
    elif placement.how in ("file", "executable"):
        size, executable = archive.stat().st_size, placement.how == "executable"
        destination.copy(placement.prefix.lstrip("/"), archive.open("rb"), size, executable)
    else:
        # A program's tar starts at the image's root. A folder's tar holds it as `source/`.
        top = "source" if placement.how == "folder" else ""
        with tarfile.open(archive, tarinfo=BoundedMember) as tar:
            Destination(root / placement.prefix.lstrip("/")).extract_tar(
                tar, lambda name: name.removeprefix(top).lstrip("/")
            )


def merged_usr(path: str) -> str:
    """Where Debian really keeps a path that is given without its first slash."""
    return f"usr/{path}" if _MERGED_USR.match(path) else path


def _zstd_tar(stream: IO[bytes]) -> tarfile.TarFile:
    # The one import beyond the standard library, which has no zstd before Python 3.14.
    import zstandard

    return tarfile.open(
        fileobj=zstandard.ZstdDecompressor().stream_reader(stream, closefd=False),
        mode="r|",
        tarinfo=BoundedMember,
    )


def _deb_members(archive: Path) -> Iterator[tuple[str, tarfile.TarFile]]:
    with archive.open("rb") as stream:
        if stream.read(8) != b"!<arch>\n":
            raise ArchiveError("it is not a Debian package")
        while header := stream.read(60):
            name, size, start = header[:16].decode().strip(" /"), int(header[48:58]), stream.tell()
            if name.endswith(".tar.zst"):
                # Debian itself does not use zstd. Packages that were built on Ubuntu do.
                with _zstd_tar(stream) as member:
                    yield name.partition(".")[0], member
            elif ".tar" in name:
                with tarfile.open(fileobj=stream, mode="r|*", tarinfo=BoundedMember) as member:
                    yield name.partition(".")[0], member
            stream.seek(start + size + size % 2)


def _unpack_deb(archive: Path, destination: Destination, only: str) -> None:
    control: dict[str, bytes] = {}
    listed: list[str] = []

    def rename(name: str) -> str | None:
        path = merged_usr(name)
        if _DEBIAN_UNUSED.match(path) or not re.fullmatch(only or ".*", path):
            return None
        listed.append(f"/{path or '.'}\n")
        return path

    for kind, tar in _deb_members(archive):
        if kind == "data":
            destination.extract_tar(tar, rename)
            continue
        for member in tar:
            if clean(member.name) in ("control", "postinst") and (stream := tar.extractfile(member)):
                control[clean(member.name)] = stream.read()
    fields = dict(re.findall(r"^(\S+): (.*)$", control["control"].decode(), re.MULTILINE))
    name = fields["Package"] + (f":{fields['Architecture']}" if fields.get("Multi-Arch") == "same" else "")
    for suffix, content in (*control.items(), ("list", "".join(listed).encode())):
        destination.write(f"var/lib/dpkg/info/{name}.{suffix}", content)


def _conda_tars(archive: Path) -> Iterator[tarfile.TarFile]:
    if not zipfile.is_zipfile(archive):
        with tarfile.open(archive, tarinfo=BoundedMember) as tar:
            yield tar
        return
    with zipfile.ZipFile(archive) as outer:
        for name in sorted(outer.namelist()):
            if name.endswith(".tar.zst"):
                with _zstd_tar(outer.open(name)) as tar:
                    yield tar


def _extract_conda(archive: Path, destination: Destination, rename: Rename) -> None:
    for tar in _conda_tars(archive):
        destination.extract_tar(tar, rename)


def unpack_conda(archive: Path, folder: Path, prefix: str, only: str = "") -> None:
    """Unpacks into `folder`, for use at `prefix`, which replaces the build's own prefix in the files."""
    destination = Destination(folder)
    wanted = {"info/paths.json": "conda-meta/paths", "info/index.json": "conda-meta/index"}

    def rename(name: str) -> str | None:
        taken = not _CONDA_UNUSED.match(name) and re.fullmatch(only or ".*", name)
        return wanted.get(name, name if taken else None)

    _extract_conda(archive, destination, rename)
    for entry in json.loads((folder / "conda-meta/paths").read_bytes())["paths"]:
        path = folder / clean(entry["_path"])
        if "prefix_placeholder" in entry and path.is_file() and not path.is_symlink():
            old, new = entry["prefix_placeholder"].encode(), prefix.encode()
            replace = _replace_in_binary if entry.get("file_mode") == "binary" else bytes.replace
            executable = bool(path.stat().st_mode & 0o100)
            destination.write(entry["_path"], replace(path.read_bytes(), old, new), executable)
    index = json.loads((folder / "conda-meta/index").read_bytes())
    record = destination.place("conda-meta/{name}-{version}-{build}.json".format_map(index))
    (folder / "conda-meta/index").rename(record)
    (folder / "conda-meta/paths").unlink()


def _replace_in_binary(data: bytes, old: bytes, new: bytes) -> bytes:
    """Each C string keeps its length, so that no offset moves."""
    if len(new) > len(old):
        raise ArchiveError(f"the prefix is longer than the {len(old)} bytes that the package has room for")
    strings = re.compile(re.escape(old) + b"[^\0]*")
    return strings.sub(lambda found: found[0].replace(old, new).ljust(len(found[0]), b"\0"), data)


def _toolkit_path(name: str) -> str | None:
    if re.match(r"targets/[^/]+/(bin|nvvm)(/|$)", name):
        return None
    for pattern, replacement in _TOOLKIT_PATHS:
        name = re.sub(pattern, replacement, name)
    return name if name.startswith(("bin/", "libexec/", "include/", "lib64/", "nvvm/")) else None


def _unpack_toolkit(archive: Path, destination: Destination, only: str) -> None:
    """NVIDIA's wheels and conda-forge's packages both come out in the layout of NVIDIA's installer."""

    def rename(name: str) -> str | None:
        path = _toolkit_path(name)
        return path if path and re.fullmatch(only or ".*", path) else None

    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(archive) as wheel:
        if "metadata.json" not in wheel.namelist():
            destination.extract_zip(wheel, rename)
            return
    # Outside targets/, conda-forge's lib/ and include/ only hold links into it.
    _extract_conda(archive, destination, lambda n: None if re.match("lib/|include/", n) else rename(n))
