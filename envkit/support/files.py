"""Reading users' files within limits, and writing files whole or not at all."""

import contextlib
import errno
import fcntl
import hashlib
import io
import itertools
import json
import os
import re
import shutil
import stat
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envkit.support.errors import InputError

StrPath = str | os.PathLike[str]
MIB = 1 << 20
DAY = 24 * 3600
MAX_NESTING = 32
PARTIAL, CLAIM = ".partial", ".claim"
"""The endings of something in the making, and of the marker that its maker holds."""
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
"""How a file system says that it has no `flock`."""
_KEY_PART = r"""(?:[\w-]+|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\n]*')"""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[{{,])[ \t\[]*(?:{_KEY_PART}[ \t]*\.[ \t]*){{{MAX_NESTING}}}")


def read_text(path: Path, limit: int = MIB) -> str:
    """UTF-8 text, or UTF-16 as Windows saves it, with a BOM dropped and line ends made `\\n`."""
    try:
        with path.open("rb") as raw, io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4))) as stream:
            text = stream.read(limit + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.", remedy="Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // MIB} MiB.")
    return text


def read_toml(path: Path, limit: int = MIB) -> dict[str, Any]:
    return parse_toml(read_text(path, limit), path)


def parse_toml(text: str, origin: object) -> dict[str, Any]:
    """`origin` names the text in messages."""
    too_deep = InputError(f"{origin} nests deeper than the limit of {MAX_NESTING} levels.")
    # A long dotted key costs the parser quadratic time and memory, so it is refused unparsed.
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{origin} is not valid TOML: {error}.", remedy="Mend that line.") from None
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [data]
    for _ in range(MAX_NESTING):
        nested = (item for item in level if isinstance(item, dict | list))
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise too_deep
    return data


def sha256_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def sha256_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def holds_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return True


def remove(path: Path) -> None:
    """Removes a file or a tree, if it is there, including folders that were left read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for folder, names, _ in os.walk(path):
            for name in names:
                if not (child := Path(folder, name)).is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(path)


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    """Leaves the block if another process removed its file. NFS has an error of its own for that."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
            raise


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some cluster file systems have no hard links, and all limit their number.
        shutil.copy2(source, target)


def set_folder_mode(path: StrPath, mode: int) -> None:
    """Keeps the setgid bit, without which files made there would be charged to another group's quota."""
    present = stat.S_IMODE(os.stat(path).st_mode)
    if present & ~stat.S_ISGID != mode:
        os.chmod(path, mode | present & stat.S_ISGID)


def writer_id() -> str:
    """Stands for this user on this machine. File locks are sure to hold only there."""
    return sha256_json([os.uname().nodename, os.getuid()])[:8]


@contextlib.contextmanager
def claim(marker: Path, *, without_locks: bool = False) -> Iterator[bool]:
    """Says whether this block now holds the marker. It can if no living process of this node does.

    On a file system with no locks, it can if the marker is new, or with `without_locks`.
    """
    while True:
        try:
            descriptor, is_new = os.open(marker, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), True
        except FileExistsError:
            descriptor, is_new = os.open(marker, os.O_WRONLY | os.O_CREAT, 0o666), False
        try:
            locked = _try_lock(descriptor)
            if not (is_new or without_locks if locked is None else locked):
                break
            # Its last holder may have removed it since it was opened.
            if _is_at(descriptor, marker):
                try:
                    yield True
                finally:
                    with contextlib.suppress(OSError):
                        marker.unlink()
                return
        finally:
            os.close(descriptor)
    yield False


def _try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool | None:
    """None if the file system has no locks."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return None
    return True


@contextlib.contextmanager
def abandoned(marker: Path) -> Iterator[bool]:
    """Whether the process that claimed a marker named `*.<writer_id>.claim` is gone.

    A lock shows that only on the node that took it. From any other, a day of silence does. This makes no
    file, so it works with no quota left, and on this node nobody can claim the marker during the block.
    """
    with contextlib.ExitStack() as stack:
        try:
            descriptor = stack.enter_context(marker.open("rb")).fileno()
            is_local = marker.name.endswith(f".{writer_id()}{CLAIM}")
            free = _try_lock(descriptor, fcntl.LOCK_SH) if is_local else None
            if free is None:
                free = time.time() - os.fstat(descriptor).st_mtime > DAY
            free = free and _is_at(descriptor, marker)
        except OSError:
            free = False
        yield free


def _is_at(descriptor: int, path: Path) -> bool:
    with unless_gone():
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


@contextlib.contextmanager
def _spare_stem(path: Path) -> Iterator[str]:
    """The same stem each time that it is free, so that the next run finds what a killed one left."""
    for number in itertools.count():
        stem = f"{path.parent}/.{path.name[:80]}.{sha256_json([path.name, writer_id(), number])[:8]}"
        with contextlib.ExitStack() as stack:
            try:
                mine = stack.enter_context(claim(Path(f"{stem}.{writer_id()}{CLAIM}")))
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
            if mine:
                yield stem
                return


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two folders in one step, where the C library and the file system can."""
    import ctypes

    here, rename_exchange = -100, 2
    call = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(call and call(here, bytes(one), here, bytes(other), rename_exchange) == 0)


def _displaced(staged: Path) -> Path:
    return staged.with_suffix(f".old{PARTIAL}")


@contextlib.contextmanager
def staging(path: Path) -> Iterator[Path]:
    """Yields an unused name beside `path`. Whatever is left there afterwards is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _spare_stem(path) as stem:
        previous = _displaced(staged := Path(stem + PARTIAL))

        def tidy() -> None:
            if previous.exists() and not path.exists():
                previous.rename(path)
            remove(staged)
            remove(previous)

        tidy()
        try:
            yield staged
        finally:
            tidy()


def put_first(staged: Path, path: Path) -> bool:
    """Makes `staged` into `path`, unless something is there. Of several nodes that try, one succeeds."""
    if not staged.is_dir():
        try:
            os.link(staged, path)
            return True
        except FileExistsError:
            return False
        except OSError:
            pass  # With no hard links, a file that came in the last instant is replaced.
    if os.path.lexists(path):
        return False
    try:
        staged.rename(path)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    return True


def put_over(staged: Path, path: Path) -> None:
    """`staged` is from `staging`."""
    if staged.is_dir() and path.is_dir():
        if _exchange(staged, path):
            return
        path.rename(_displaced(staged))
    staged.replace(path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an unused name beside `path`. The file or folder made there becomes `path` on success."""
    with staging(path) as staged:
        yield staged
        put_over(staged, path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as staged:
        staged.write_bytes(text.encode())


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"
