"""All that the audit needs from one ELF file, read once and kept in the cache."""

import contextlib
import hashlib
import json
import os
import zlib
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

from envkit.diagnose.audit import pages
from envkit.formats import elf
from envkit.formats.fatbin import read_gpu_code
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.files import replacing

FORMAT = 2
_SAMPLE = 4096
_INTERPRETER_API = (b"Py", b"_Py")
_TABLES = ("exported", "imported", "bound")


def fingerprint(symbol: bytes) -> int:
    """64 bits stand for a name, so that a million symbols take 8 MB."""
    return zlib.crc32(symbol) << 32 | zlib.adler32(symbol)


def _fingerprints(symbols: Iterable[bytes] = ()) -> "array[int]":
    return array("Q", map(fingerprint, symbols))


@dataclass
class Facts:
    cpu: str = ""
    kind: str = "data"
    """`module` (of Python), `library`, `program`, or `data` for object files and device code."""
    damage: str = ""
    soname: str = ""
    needed: list[str] = field(default_factory=list)
    rpath: list[str] = field(default_factory=list)
    runpath: list[str] = field(default_factory=list)
    versions_needed: dict[str, list[str]] = field(default_factory=dict)
    versions_defined: list[str] = field(default_factory=list)
    alignment: int = 0
    maps_on_large_pages: bool = True
    jemalloc_page_size: int = 0
    cubins: list[str] = field(default_factory=list)
    ptx: dict[str, str] = field(default_factory=dict)
    exported: "array[int]" = field(default_factory=_fingerprints)
    imported: "array[int]" = field(default_factory=_fingerprints)
    bound: "array[int]" = field(default_factory=_fingerprints)


def _read(path: str) -> Facts:
    with elf.open_elf(path) as file:
        if not file.cpu or file.type not in (elf.ET_EXEC, elf.ET_DYN):
            return Facts(file.cpu)
        symbols, soname = file.symbols(), "".join(file.texts(elf.DT_SONAME)[:1])
        module = b"PyInit_" + os.fsencode(os.path.basename(path).partition(".")[0])
        is_program = file.type == elf.ET_EXEC or not (soname or ".so" in os.path.basename(path))
        runpath = [folder for text in file.texts(elf.DT_RUNPATH) for folder in text.split(":")]
        rpath = [folder for text in file.texts(elf.DT_RPATH) for folder in text.split(":")]
        may_hold_jemalloc = file.cpu == "aarch64" and b"sysconf" in symbols.bound
        code = read_gpu_code(file)
        return Facts(
            cpu=file.cpu,
            kind="program" if is_program else "module" if module in symbols.exported else "library",
            soname=soname,
            needed=file.texts(elf.DT_NEEDED),
            rpath=[] if runpath else rpath,
            runpath=runpath,
            versions_needed=file.versions_needed(),
            versions_defined=file.versions_defined(),
            alignment=min((load.alignment for load in file.loads), default=0),
            maps_on_large_pages=pages.maps_on_large_pages(file),
            jemalloc_page_size=pages.jemalloc_page_size(file) if may_hold_jemalloc else 0,
            cubins=code.cubins,
            ptx=code.ptx,
            exported=_fingerprints(symbols.exported),
            imported=_fingerprints(s for s in symbols.imported if not s.startswith(_INTERPRETER_API)),
            bound=_fingerprints(symbols.bound),
        )


def _encode(facts: Facts) -> bytes:
    header = vars(facts) | {name: len(getattr(facts, name)) for name in _TABLES}
    return json.dumps(header).encode() + b"\n" + b"".join(getattr(facts, name) for name in _TABLES)


def _decode(stored: bytes) -> Facts:
    line, _, rest = stored.partition(b"\n")
    header, numbers = json.loads(line), array("Q", rest)
    if sum(header[name] for name in _TABLES) != len(numbers):
        raise ValueError("a partial entry")
    for name in _TABLES:
        header[name], numbers = numbers[: header[name]], numbers[header[name] :]
    return Facts(**header)


def _key(path: str) -> str | None:
    """Names the file's identity, or is None if it is no ELF file.

    Files of images share one date, and a pruned file's inode is used again, so both ends are hashed too:
    they hold the build ID and the section table.
    """
    with open(path, "rb", buffering=0) as stream:
        head = stream.read(_SAMPLE)
        if not head.startswith(elf.MAGIC):
            return None
        status = os.fstat(stream.fileno())
        tail = os.pread(stream.fileno(), _SAMPLE, max(0, status.st_size - _SAMPLE))
    identity = (FORMAT, os.path.basename(path), status.st_ino, status.st_size, status.st_mtime_ns)
    return hashlib.sha256(repr(identity).encode() + head + tail).hexdigest()[:32]


def facts_of(path: str, cache: Cache) -> Facts | None:
    """None for what is no ELF file. A cache that is damaged or read-only only costs time."""
    if (key := _key(path)) is None:
        return None
    entry = cache.path(kinds.ELF_FACTS) / key
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return _decode(entry.read_bytes())
    try:
        facts = _read(path)
    except elf.DamagedError as error:
        facts = Facts(kind="library", damage=str(error))
    with contextlib.suppress(OSError), replacing(entry) as staged:
        staged.write_bytes(_encode(facts))
    return facts
