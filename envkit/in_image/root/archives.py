"""Writing archive entries into a folder, and never outside it."""

import contextlib
import errno
import lzma
import os
import posixpath
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from ..common.layout import SOURCE_DATE

MAX_ENTRIES = 1_000_000
MAX_BYTES = 64 * 2**30
MAX_DEPTH = 128
MAX_HEADER = 2**20

Rename = Callable[[str], "str | None"]
"""From an entry's name to its path under the destination, or None to leave it out."""


class ArchiveError(tarfile.TarError):
    pass


_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    KeyError,
    ValueError,
    OverflowError,
    RuntimeError,  # zipfile raises it for an encrypted entry and for an unknown compression method.
)
# An offset before the file's start, a name that is too long, or a file and a folder of one name.
_DAMAGE_ERRNOS = (None, errno.EINVAL, errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Turns what a damaged archive raises into an ArchiveError. A full disk stays an OSError."""
    try:
        yield
    except ArchiveError:
        raise
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _DAMAGE_ERRNOS:
            raise
        raise ArchiveError(f"it is damaged ({str(error)[:300] or 'it ends too early'})") from None


class BoundedMember(tarfile.TarInfo):
    """tarfile reads an extended header into memory whole, whatever size it declares."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in b"xXgLK" and self.size > MAX_HEADER:
            raise ArchiveError(f"a header is past the limit of {MAX_HEADER >> 20} MiB")
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


class Destination:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._folders = {""}
        self._entries = self._bytes = 0
        root.mkdir(parents=True, exist_ok=True)

    def folder(self, path: str) -> None:
        if path not in self._folders:
            self.folder(posixpath.dirname(path))
            if (self.root / path).is_symlink():
                raise ArchiveError(f"an entry lies behind the link '{path}'")
            (self.root / path).mkdir(exist_ok=True)
            self._folders.add(path)

    def place(self, path: str, size: int = 0) -> Path:
        """Where to make a new entry. What was there is unlinked, as it may be shared with the cache."""
        path = clean(path)
        self._entries, self._bytes = self._entries + 1, self._bytes + size
        if self._entries > MAX_ENTRIES or self._bytes > MAX_BYTES:
            raise ArchiveError(f"it is past the limit of {MAX_ENTRIES} entries or {MAX_BYTES >> 30} GiB")
        self.folder(posixpath.dirname(path))
        (self.root / path).unlink(missing_ok=True)
        return self.root / path

    def copy(self, path: str, stream: IO[bytes], size: int, executable: bool) -> None:
        target = self.place(path, size)
        with stream, target.open("xb") as out:
            shutil.copyfileobj(stream, out, 1 << 20)
        target.chmod(0o755 if executable else 0o644)

    def write(self, path: str, data: bytes, executable: bool = False) -> None:
        target = self.place(path)
        target.write_bytes(data)
        target.chmod(0o755 if executable else 0o644)

    def extract_tar(self, archive: tarfile.TarFile, rename: Rename) -> None:
        for member in archive:
            if not (path := rename(clean(member.name))):
                continue
            if member.isdir():
                self.folder(clean(path))
            elif member.issym():
                # Debian 13 ships `bin -> usr/bin`, and `rename` has already merged the two.
                if member.linkname != path or path == clean(member.name):
                    self.place(path).symlink_to(member.linkname)
            elif member.islnk():
                original = clean(rename(clean(member.linkname)) or "")
                self.folder(posixpath.dirname(original))
                if (self.root / original).is_file():
                    shutil.copy(self.root / original, self.place(path), follow_symlinks=False)
            elif member.isfile() and (stream := archive.extractfile(member)):
                self.copy(path, stream, member.size, bool(member.mode & stat.S_IXUSR))

    def extract_zip(self, archive: zipfile.ZipFile, rename: Rename) -> None:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ArchiveError(f"it is past the limit of {MAX_BYTES >> 30} GiB")
        for member in archive.infolist():
            if not member.is_dir() and (path := rename(clean(member.filename))):
                executable = bool(member.external_attr >> 16 & 0o111)
                self.copy(path, archive.open(member), member.file_size, executable)


def clean(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise ArchiveError(f"the entry '{name}' points outside its folder")
    if len(parts) > MAX_DEPTH:
        raise ArchiveError(f"an entry nests deeper than the limit of {MAX_DEPTH} folders")
    return "/".join(parts)


def unpack_source(archive: Path, folder: Path) -> None:
    """Unpacks a tar or zip file as `folder`, without the one folder that wraps its content."""
    staged = Destination(folder.with_name(folder.name + ".unpacking"))
    with archive.open("rb") as stream:
        is_zip = stream.read(4) == b"PK\x03\x04"
    if not is_zip:
        with tarfile.open(archive, tarinfo=BoundedMember) as tar:
            staged.extract_tar(tar, str)
    else:
        with zipfile.ZipFile(archive) as zipped:
            staged.extract_zip(zipped, str)
    top = list(staged.root.iterdir())
    if len(top) == 1 and top[0].is_dir() and not top[0].is_symlink():
        top[0].rename(folder)
        staged.root.rmdir()
    else:
        staged.root.rename(folder)
    # Equal times keep make and ninja from regenerating what the source ships.
    for parent, _, names in os.walk(folder):
        for name in names:
            os.utime(os.path.join(parent, name), (SOURCE_DATE, SOURCE_DATE), follow_symlinks=False)
