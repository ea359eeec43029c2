"""The one rule for what is taken from a local folder, and its archive, whose bytes depend on content alone.

A source leaves out what git ignores. A folder under `[files]` is taken `whole`, ignored files included.
Neither holds a secret, or what envkit itself wrote there.
"""

import hashlib
import io
import logging
import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from pathspec import GitIgnoreSpec

from envkit.support.git_ignores import OuterIgnores, Patterns, read_patterns, verdict
from envkit.support.secret_files import looks_secret
from envkit.support.wording import some

log = logging.getLogger(__name__)

_ALWAYS_IGNORED = (
    ".git",
    "__pycache__/",
    "*.egg-info/",
    "/build/",
    "/dist/",
    ".venv/",
    "/*.lock",
    "!/Cargo.lock",
)
_NEVER_WANTED = (".git", "__pycache__/")
_RENDERED = ("Dockerfile", "apptainer.def", "flake.nix", "addresses.txt", "builder", "plans")
_SIGNATURES = {".lock": b"# Written by `envkit lock`", ".bundle": b"manifest.json\0"}
_IMAGE_SIGNATURES = {".sif": b"#!/usr/bin/env run-singularity", ".squashfs": b"hsqs"}
_BUILT_IMAGE = re.compile(r".*-(x86_64|aarch64)")
_SCRIPTS = ("", ".sh", ".bash", ".sbatch", ".slurm", ".pbs", ".job")
_JOB_SCRIPT = re.compile(rb"#!.*\n(#.*\n)*?# Written by `envkit job`")
_JOB_LOG = re.compile(r"(slurm|envkit)-\d+(_\d+)?\.out|envkit\.[oe]\d+|.+\.[oe]\d{4,}")
_IN_THE_MAKING = re.compile(r"\..*\.[0-9a-f]{8}(-[0-9a-f]{8})?(\.old)?\.(partial|claim)")
_IN_EVERY_IMAGE = re.compile(r"/(usr|s?bin|lib\w*|etc|dev|proc|sys|opt/(venv|python|conda|envkit))(/.*)?")

_SECRET = "{} may hold a secret, and is left out. If the image needs it, name that very file under [files]."
_IMAGE = "{} is an image that envkit built, and is left out. To keep it, name that very file under [files]."
_BROKEN_LINK = "{} is a link that leads nowhere, and is left out."
_HOST_LINK = "{} stays a link, and what it leads to is not copied. Bind that, or name it under [files]."


class _Found(NamedTuple):
    path: Path
    taken: bool = True
    is_link: bool = False
    """Whether it is stored as a link. Otherwise a link stands for what it leads to."""
    warning: str = ""


def _head(path: Path, size: int = 400) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(size)


def _is_image(path: Path) -> bool:
    if path.suffix in _IMAGE_SIGNATURES:
        return _head(path).startswith(_IMAGE_SIGNATURES[path.suffix])
    return path.suffix == ".oci" and (path / "oci-layout").is_file()


def _is_envkits_output(path: Path) -> bool:
    """A lock, a rendered file or a job's file inside its own source would change that source for ever."""
    if path.suffix in _SIGNATURES:
        return _head(path).startswith(_SIGNATURES[path.suffix])
    if path.name in _RENDERED:
        marked = path if path.name in _RENDERED[:3] else path.with_name("apptainer.def")
        return b"Written by `envkit render`" in _head(marked)
    if path.is_dir():
        return (path / "v1/locks/in-use").exists() or b"envkit" in _head(path / "CACHEDIR.TAG")
    if _IN_THE_MAKING.fullmatch(path.name) or _JOB_LOG.fullmatch(path.name):
        return True
    return path.suffix in _SCRIPTS and bool(_JOB_SCRIPT.match(_head(path, 4096)))


def _holds_secret(path: Path) -> bool:
    return looks_secret(path) or (path.is_symlink() and looks_secret(Path(os.path.realpath(path))))


def _source(folder: Path, inner: list[Patterns], outer: OuterIgnores) -> Iterator[_Found]:
    inner = [*inner, *read_patterns(folder / ".gitignore", folder)]
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        ignored = verdict(inner, path, is_folder)
        if ignored or (ignored is None and outer.ignores(path, is_folder)):
            continue
        if _is_envkits_output(path) or _is_image(path):
            continue
        if looks_secret(path):
            yield _Found(path, taken=False, warning=_SECRET)
        elif is_folder:
            yield from _source(path, inner, OuterIgnores(path) if os.path.lexists(path / ".git") else outer)
        elif path.is_symlink() or path.is_file():
            yield _Found(path, is_link=path.is_symlink())


def _link(path: Path, top: Path) -> _Found:
    """A link that would lead nowhere in the image, as in a Hugging Face snapshot, gives way to its file."""
    text = os.readlink(path)
    if _IN_EVERY_IMAGE.fullmatch(text):
        return _Found(path, is_link=True)
    if os.path.isabs(text):
        # A folder may be a whole file system that jobs mount.
        return _Found(path) if path.is_file() else _Found(path, is_link=True, warning=_HOST_LINK)
    if not os.path.exists(path):
        return _Found(path, taken=False, warning=_BROKEN_LINK)
    if Path(os.path.normpath(path.parent / text)).is_relative_to(top):
        return _Found(path, is_link=True)
    if any(above.resolve().is_relative_to(path.resolve()) for above in path.parents):
        return _Found(path, is_link=True, warning=_HOST_LINK)  # Following it would never end.
    return _Found(path)


def _whole(folder: Path, rules: Patterns) -> Iterator[_Found]:
    for path in sorted(folder.iterdir()):
        if verdict([rules], path, path.is_dir() and not path.is_symlink()) or _is_envkits_output(path):
            continue
        found = _link(path, rules.folder) if path.is_symlink() else _Found(path)
        if _holds_secret(path):
            yield _Found(path, taken=False, warning=_SECRET)
        elif _BUILT_IMAGE.fullmatch(path.stem) and _is_image(path):
            yield _Found(path, taken=False, warning=_IMAGE)
        elif found.is_link or not found.taken or path.is_file():
            yield found
        elif path.is_dir():
            # Only an empty folder gets an entry, so that a folder of images counts as no change.
            yield from _whole(path, rules) if any(path.iterdir()) else [found]


def _walk(folder: Path, whole: bool, skip: Iterable[str] = ()) -> Iterator[_Found]:
    """Its paths start with the folder's real path."""
    top = folder.resolve()
    skipped = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", name) for name in skip)
    rules = Patterns(
        top, GitIgnoreSpec.from_lines([*(_NEVER_WANTED if whole else _ALWAYS_IGNORED), *skipped])
    )
    return _whole(top, rules) if whole else _source(top, [rules], OuterIgnores(top))


def source_files(folder: Path, whole: bool = False, skip: Iterable[str] = ()) -> Iterator[Path]:
    """The files, links and (if `whole`) empty folders that are taken. `skip` has names at the top."""
    top = folder.resolve()
    return (folder / found.path.relative_to(top) for found in _walk(top, whole, skip) if found.taken)


def _write(top: Path, contents: Iterable[_Found], out: IO[bytes]) -> None:
    with tarfile.open(fileobj=out, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        for path, _, is_link, _ in (found for found in contents if found.taken):
            member = tarfile.TarInfo(f"source/{path.relative_to(top)}")
            if is_link:
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
                archive.addfile(member)
            elif path.is_dir():
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(member)
            else:
                status = path.stat()
                member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
                with path.open("rb") as stream:
                    archive.addfile(member, stream)


def archive_folder(folder: Path, out: IO[bytes], whole: bool = False, skip: Iterable[str] = ()) -> None:
    """Warns of what the user might expect in it and will not find."""
    contents = list(_walk(folder, whole, skip))
    for warning in (_SECRET, _IMAGE, _BROKEN_LINK, _HOST_LINK):
        if paths := [os.path.relpath(found.path) for found in contents if found.warning == warning]:
            log.warning("%s", warning.format(some(paths)))
    _write(folder.resolve(), contents, out)


class _Hasher(io.BytesIO):
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return len(data)


def folder_digest(folder: Path, whole: bool = False) -> str:
    """The sha256 of `archive_folder`'s bytes."""
    _write(folder.resolve(), _walk(folder, whole), hasher := _Hasher())
    return hasher.hash.hexdigest()
