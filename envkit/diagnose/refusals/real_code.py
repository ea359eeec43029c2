"""Tells a Python file that does something from one that only marks a package."""

import ast
import json
import re
import zipfile
from pathlib import Path
from typing import IO

from envkit.diagnose.refusals.wheel_contents import read_wheel
from envkit.model.lock import Package
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support.files import MIB, holds_json, sha256_json

_INERT = re.compile(
    r"pass$|(import|from) (pkgutil|pkg_resources|__future__)\b|__\w+__ = ('[^']*'|\[\])$"
    r"|(__path__ = .*extend_path|.*declare_namespace|try:\n[\s\S]*declare_namespace)"
)


def code_digest(downloader: Downloader, wheel: Package, path: str) -> str:
    """The same for files that differ only in layout, comments or a version. Empty if that is all it has."""

    def read(file: Path | IO[bytes]) -> bytes:
        with zipfile.ZipFile(file) as archive:
            spellings = re.compile(rf"([^/]+\.data/(pure|plat)lib/)?{re.escape(path)}")
            with archive.open(next(filter(spellings.fullmatch, archive.namelist()))) as member:
                return member.read(MIB)

    def make(staged: Path) -> None:
        statements = _statements(read_wheel(wheel, downloader, read))
        staged.write_text(json.dumps(sha256_json(statements) if statements else ""))

    key = f"{wheel.sha256}-{sha256_json(['code', path])[:8]}"
    return str(json.loads(downloader.cache.entry(kinds.METADATA, key, make, holds_json).read_bytes()))


def _statements(source: bytes) -> list[str]:
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return [source.hex()]
    code = (it for it in body if not (isinstance(it, ast.Expr) and isinstance(it.value, ast.Constant)))
    return [text for text in map(ast.unparse, code) if not _INERT.match(text)]
