"""One cache of compiled kernels: a folder on this node, and zip files on a file system that all nodes share.

An archive never changes, and is removed only after another one holds its kernels. So writers need no lock
across nodes, and one that is killed leaves only a hidden file, which `prune` removes.
"""

import contextlib
import fcntl
import fnmatch
import hashlib
import json
import os
import re
import shutil
import stat
import struct
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MOST_ARCHIVES = 8
"""More are merged into one."""
MOST_BYTES = 2 << 30
"""A larger store starts again, since every job would otherwise unpack all that was ever compiled."""

_KEPT_TOGETHER = re.compile(r"build\.ninja|__grp__.*|kernel\.cubin")
"""A folder with such a file is one entry: ninja's log and Triton's group describe the files beside them."""
_NOT_KERNELS = re.compile(
    "|".join(map(fnmatch.translate, ("lock", "locks", "*.lock", "*.log", "tmp", "tmp.*", "*.tmp", "*.pyc")))
)
_BUSY = "lock"
"""torch waits for ever for this file to go, if the build that made it was killed."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, NotImplementedError)

LocalFiles = dict[str, os.stat_result]


class Version(NamedTuple):
    modified: int
    size: int


class Stored(NamedTuple):
    version: Version
    archive: zipfile.ZipFile
    members: list[zipfile.ZipInfo]


class DamagedArchive(Exception):
    pass


@dataclass
class KernelStore:
    """An entry is one file, or a folder whose files belong together. Of two versions the newer counts."""

    local: Path
    shared: Path
    generation: str
    """Archives of other generations are from before the last clean start."""

    def __post_init__(self) -> None:
        self._handled: dict[str, Version] = {}
        """Local entries that are saved, or were here first: a killed job may have cut those short."""
        self._at_start: dict[str, Version] = {}

    def restore(self) -> int:
        """Unpacks the entries that this node lacks, and returns their number."""
        self.local.mkdir(parents=True, exist_ok=True)
        with self._alone_on_the_node():
            try:
                return self._restore()
            except (OSError, DamagedArchive):
                # Another node has merged the archives meanwhile, or the damaged one is gone now.
                return self._restore()
            finally:
                self._handled = {name: _version(files) for name, files in _entries(self.local)}

    def save(self, before: float | None = None) -> int:
        """Stores the entries that are new and were last written `before` that time. Returns their number."""
        new = {
            name: files
            for name, files in _entries(self.local)
            if self._handled.get(name) != _version(files)
            and (before is None or max(file.st_ctime for file in files.values()) < before)
        }
        if not new:
            return 0
        with self._alone_on_the_node():
            with self._stored() as stored:
                wanted = {name: new[name] for name in new if not self._saved_by_another(name, new, stored)}
            saved = self._write(wanted) if wanted else []
            for name in (*saved, *(new.keys() - wanted.keys())):
                self._handled[name] = _version(new[name])
            self._tidy()
        return len(saved)

    def _restore(self) -> int:
        staging = self.local.with_name(f"{self.local.name}.unpacking-{os.uname().nodename}")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            with self._stored() as stored:
                self._at_start = {name: entry.version for name, entry in stored.items()}
                missing = [name for name in stored if not os.path.lexists(self.local / name)]
                for name in missing:
                    for member, data in _contents(stored[name]):
                        _unpack(member, data, staging / member.filename)
            _move_into(staging, self.local)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        for path in self._archives():
            with contextlib.suppress(OSError):
                os.utime(path)  # `prune` goes by this.
        return len(missing)

    def _saved_by_another(self, name: str, new: dict[str, LocalFiles], stored: dict[str, Stored]) -> bool:
        """The nodes of a job compile the same kernels."""
        if name not in stored or stored[name].version == self._at_start.get(name):
            return False
        return stored[name].version.size == _version(new[name]).size

    def _write(self, entries: dict[str, LocalFiles]) -> list[str]:
        # Nodes that save the same entries at the same moment write one file.
        listing = [(name, _version(entries[name]).size, self._at_start.get(name)) for name in sorted(entries)]
        saved = []
        with self._new_archive(hashlib.sha256(repr(listing).encode()).hexdigest()[:20]) as archive:
            for name, files in entries.items():
                if contents := _read_finished(self.local, files):
                    saved.append(name)
                    for path, data in contents.items():
                        note = json.dumps([name, files[path].st_mtime_ns]).encode()
                        _add(archive, path, files[path].st_mode << 16, note, data)
        return saved

    def _tidy(self) -> None:
        sizes = {}
        for path in self._archives():
            with contextlib.suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        if sum(sizes.values()) <= MOST_BYTES:
            if len(sizes) <= MOST_ARCHIVES:
                return
            try:
                with _opened(sizes) as stored, self._new_archive(os.urandom(10).hex()) as merged:
                    for entry in stored.values():
                        for member, data in _contents(entry):
                            _add(merged, member.filename, member.external_attr, member.comment, data)
            except (OSError, DamagedArchive):
                return  # Another writer is merging them too. If not, the next one will.
        for path in sizes:
            path.unlink(missing_ok=True)

    def _archives(self) -> list[Path]:
        return [Path(file) for file in _listing(self.shared) if file.name.startswith(f"{self.generation}-")]

    @contextlib.contextmanager
    def _stored(self) -> Iterator[dict[str, Stored]]:
        with contextlib.ExitStack() as stack:
            while True:
                paths = self._archives()
                try:
                    stored = stack.enter_context(_opened(paths))
                    break
                except (FileNotFoundError, DamagedArchive):
                    if all(map(os.path.lexists, paths)):
                        raise
            yield stored

    @contextlib.contextmanager
    def _new_archive(self, name: str) -> Iterator[zipfile.ZipFile]:
        make_private(self.shared)
        part = self.shared / f".{os.urandom(10).hex()}.partial"
        try:
            with part.open("xb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    yield archive
                file.flush()
                os.fsync(file.fileno())
            if archive.namelist():
                part.rename(self.shared / f"{self.generation}-{name}.zip")
        finally:
            part.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _alone_on_the_node(self) -> Iterator[None]:
        with self.local.with_name(f"{self.local.name}.lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def make_private(folder: Path) -> None:
    """Whoever can write there chooses code that this user will load."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(
            f"Other users can write to {folder}. Remove it, and envkit makes a private one."
        )


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except FileNotFoundError:
        return []


def _entries(folder: Path, prefix: str = "") -> Iterator[tuple[str, LocalFiles]]:
    listed = _listing(folder)
    together = bool(prefix) and any(_KEPT_TOGETHER.fullmatch(file.name) for file in listed)
    if together and any(file.name == _BUSY for file in listed):
        return
    files: LocalFiles = {}
    for file in listed:
        if _NOT_KERNELS.match(file.name):
            continue
        with contextlib.suppress(FileNotFoundError):
            if file.is_file(follow_symlinks=False):
                files[prefix + file.name] = file.stat()
            elif file.is_dir(follow_symlinks=False):
                for name, below in _entries(Path(file), f"{prefix}{file.name}/"):
                    if together:
                        files |= below
                    else:
                        yield name, below
    if not together:
        yield from ((path, {path: status}) for path, status in files.items() if status.st_size)
    elif files:
        yield prefix.removesuffix("/"), files


def _version(files: LocalFiles) -> Version:
    return Version(max(f.st_mtime_ns for f in files.values()), sum(f.st_size for f in files.values()))


def _read_finished(folder: Path, files: LocalFiles) -> dict[str, bytes]:
    """Nothing if one of the files is still being written, or its writer was killed."""
    contents = {}
    for path, seen in files.items():
        try:
            data, now = (folder / path).read_bytes(), (folder / path).stat()
        except FileNotFoundError:
            return {}
        if (now.st_mtime_ns, len(data)) != (seen.st_mtime_ns, seen.st_size) or _is_cut_short(path, data):
            return {}
        contents[path] = data
    return contents


def _is_cut_short(path: str, data: bytes) -> bool:
    try:
        if path.endswith(".json"):
            json.loads(data)
        elif path.endswith(".so") or data.startswith(b"\x7fELF\x02"):
            # Linkers put the table of sections last.
            magic, start, size, count = struct.unpack_from("<4s36xQ10xHH", data)
            return bool(magic != b"\x7fELF" or start + size * count > len(data))
    except (ValueError, struct.error):
        return True
    return False


def _add(archive: zipfile.ZipFile, path: str, attributes: int, note: bytes, data: bytes) -> None:
    """The note holds the entry's name and the file's time, which ninja compares to the nanosecond."""
    member = zipfile.ZipInfo(path)
    member.external_attr, member.comment = attributes, note
    archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=1)


@contextlib.contextmanager
def _removed_if_damaged(path: str | Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        Path(path).unlink(missing_ok=True)
        raise DamagedArchive(f"{path} was damaged: {error}") from error


@contextlib.contextmanager
def _opened(paths: Iterable[Path]) -> Iterator[dict[str, Stored]]:
    """The newest version of each entry in those archives."""
    newest: dict[str, Stored] = {}
    with contextlib.ExitStack() as stack:
        for path in sorted(paths):
            with _removed_if_damaged(path):
                archive = stack.enter_context(zipfile.ZipFile(path))
                for name, entry in _index(archive):
                    if name not in newest or entry.version > newest[name].version:
                        newest[name] = entry
        # A folder can have been saved file by file, before the file that ties them together was written.
        yield {
            name: entry
            for name, entry in newest.items()
            if not any(str(folder) in newest for folder in Path(name).parents)
        }


def _index(archive: zipfile.ZipFile) -> Iterator[tuple[str, Stored]]:
    members: dict[str, list[zipfile.ZipInfo]] = {}
    for member in archive.infolist():
        if {"", ".", ".."} & set(member.filename.split("/")):
            raise ValueError(f"it holds the path {member.filename}")
        members.setdefault(json.loads(member.comment)[0], []).append(member)
    for name, files in members.items():
        version = Version(max(map(_modified, files)), sum(file.file_size for file in files))
        yield name, Stored(version, archive, files)


def _modified(member: zipfile.ZipInfo) -> int:
    return int(json.loads(member.comment)[1])


def _contents(entry: Stored) -> Iterator[tuple[zipfile.ZipInfo, bytes]]:
    with _removed_if_damaged(str(entry.archive.filename)):
        for member in entry.members:
            yield member, entry.archive.read(member)


def _unpack(member: zipfile.ZipInfo, data: bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(stat.S_IMODE(member.external_attr >> 16) & 0o777)
    os.utime(path, ns=(time.time_ns(), _modified(member)))


def _move_into(source: Path, target: Path) -> None:
    """Another job may be using `target`, so each new folder appears there with all its files at once."""
    for path in source.iterdir():
        if not os.path.lexists(target / path.name):
            with contextlib.suppress(OSError):  # That job has just made it.
                path.rename(target / path.name)
        elif path.is_dir() and not any(_KEPT_TOGETHER.fullmatch(name) for name in os.listdir(path)):
            _move_into(path, target / path.name)
