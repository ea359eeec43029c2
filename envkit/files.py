"""Reading users' files within limits, and writing files whole or not at all."""

import contextlib
import hashlib
import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envkit.errors import InputError

MIB = 1 << 20
MAX_NESTING = 32


def read_text(path: Path, limit: int = MIB) -> str:
    """UTF-8 text, with a BOM dropped and line ends made `\\n`."""
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(limit + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.", remedy="Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // MIB} MiB.")
    return text


def read_toml(path: Path, limit: int = MIB) -> dict[str, Any]:
    too_deep = InputError(f"{path} nests deeper than the limit of {MAX_NESTING} levels.")
    text = read_text(path, limit)
    # A long dotted key costs the parser quadratic time and memory, so it is refused unparsed.
    if any(line.partition("=")[0].count(".") > 4096 for line in text.splitlines()):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", remedy="Mend that line.") from None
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
def replacing(path: Path) -> Iterator[Path]:
    """Yields an unused name beside `path`. The file or folder made there becomes `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged, previous = (path.with_name(f".{path.name[:80]}.{uuid.uuid4().hex[:8]}.partial") for _ in range(2))
    try:
        yield staged
        if staged.is_dir() and path.is_dir():
            path.rename(previous)
        staged.replace(path)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        remove(staged)
        remove(previous)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as staged:
        staged.write_bytes(text.encode())


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"
