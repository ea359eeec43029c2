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
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envkit.support.errors import InputError

StrPath = str | os.PathLike[str]
MIB = 1 << 20
MAX_NESTING = 32
PARTIAL, CLAIM = ".partial", ".claim"
"""The endings of something in the making, and of the marker that its maker holds."""
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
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


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some cluster file systems have no hard links, and all limit their number.
        shutil.copy2(source, target)


def writer_id() -> str:
    """Stands for this user on this machine. File locks are sure to hold only there."""
    return sha256_json([os.uname().nodename, os.getuid()])[:8]


@contextlib.contextmanager
def claim(marker: Path) -> Iterator[bool]:
    """Says whether this block now holds the marker. It can if no living process does."""
    while True:
        with marker.open("ab") as handle:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                break
            # Its last holder may have removed it since it was opened.
            if _is_at(handle.fileno(), marker):
                try:
                    yield True
                finally:
                    marker.unlink(missing_ok=True)
                return
    yield False


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _spare_stem(path: Path) -> Iterator[str]:
    """The same stem each time that it is free, so that the next run finds what a killed one left."""
    for number in itertools.count():
        stem = f"{path.parent}/.{path.name[:80]}.{sha256_json([path.name, writer_id(), number])[:8]}"
        with contextlib.ExitStack() as stack:
            try:
                mine = stack.enter_context(claim(Path(stem + CLAIM)))
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    raise OSError(error.errno, error.strerror, str(path)) from None
                mine, stem = True, f"{stem}-{uuid.uuid4().hex[:8]}"
            if mine:
                yield stem
                return


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two folders in one step, where the C library and the file system can."""
    import ctypes

    here, rename_exchange = -100, 2
    call = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(call and call(here, bytes(one), here, bytes(other), rename_exchange) == 0)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an unused name beside `path`. The file or folder made there becomes `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _spare_stem(path) as stem:
        staged, previous = Path(stem + PARTIAL), Path(f"{stem}.old{PARTIAL}")

        def tidy() -> None:
            if previous.exists() and not path.exists():
                previous.rename(path)
            remove(staged)
            remove(previous)

        tidy()
        try:
            yield staged
            if staged.is_dir() and path.is_dir():
                if _exchange(staged, path):
                    return
                path.rename(previous)
            staged.replace(path)
        finally:
            tidy()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as staged:
        staged.write_bytes(text.encode())


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"
