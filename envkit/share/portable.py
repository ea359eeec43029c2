"""envkit as a folder that runs anywhere: the lock's Python, envkit's dependencies, and envkit."""

import importlib.metadata
import io
import os
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.in_image.common import layout
from envkit.model.lock import Lock
from envkit.model.platforms import Cpu
from envkit.net import trust
from envkit.plan.parts import python_parts
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.store.tools import Tools
from envkit.support import process, progress, shipped
from envkit.support.errors import FetchError, InputError
from envkit.support.files import sha256_json
from envkit.support.version import __version__

TOP = f"envkit-{__version__}"
GLIBC = "2.28"
_LAUNCHER = """\
#!/bin/sh
exec "$(dirname "$(readlink -f "$0")")/python/bin/python3" -I -m envkit "$@"
"""


def write_portable_envkit(lock: Lock, host: Cpu, downloader: Downloader, path: Path) -> None:
    """Writes a gzipped tar of one folder, in which `envkit` is the command."""
    minor = lock.stack.python.rpartition(".")[0]
    site, prefix = f"python/lib/python{minor}/site-packages", layout.HOST_PYTHON_PREFIX
    files: dict[str, Path] = {}
    trees = Tools(lock, downloader).trees.get_all(python_parts(lock, host, prefix, False), {})
    for tree in trees:
        for name, file in _files(tree.root / prefix.lstrip("/")):
            if name.startswith(("bin/", "lib/", "ssl/")):
                files[f"python/{name}"] = file
    for name, file in _files(_dependencies(minor, host, downloader)):
        # The other programs are scripts that name this machine's Python.
        if name == "bin/uv" or not name.startswith("bin/"):
            files[f"python/{name}" if name == "bin/uv" else f"{site}/{name}"] = file
    files |= {f"{site}/envkit/{name}": file for name, file in _files(shipped.PACKAGE)}
    for folder in (shipped.DEFINITIONS, shipped.LOCKFILES, shipped.TEMPLATES):
        files |= {f"{site}/envkit/shipped/{folder.name}/{name}": file for name, file in _files(folder)}
    metadata = _own_distribution().read_text("METADATA") or ""
    texts = {"envkit": _LAUNCHER, f"{site}/{TOP}.dist-info/METADATA": metadata}
    with progress.step("Packing envkit"), tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, text in texts.items():
            archive.addfile(_member(name, len(text.encode()), name == "envkit"), io.BytesIO(text.encode()))
        for name, file in sorted(files.items()):
            if file.is_symlink():
                member = _member(name, 0, True)
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(file)
                archive.addfile(member)
                continue
            with file.open("rb") as stream:
                status = os.fstat(stream.fileno())
                archive.addfile(_member(name, status.st_size, bool(status.st_mode & 0o100)), stream)


def _member(name: str, size: int, executable: bool) -> tarfile.TarInfo:
    member = tarfile.TarInfo(f"{TOP}/{name}")
    member.size, member.mtime, member.mode = size, layout.EPOCH, 0o755 if executable else 0o644
    return member


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in folder.rglob("*"):
        if path.parent.name != "__pycache__" and (path.is_symlink() or path.is_file()):
            yield str(path.relative_to(folder)), path


def _own_distribution() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution("envkit")
    except importlib.metadata.PackageNotFoundError:
        raise InputError(
            "envkit runs from a checkout that is not installed, so its dependencies are unknown.",
            remedy="Run `pip install .` there, or add --no-envkit.",
        ) from None


def _installed_pins() -> list[str]:
    """The versions that run here, so that the other machine packs the same bytes."""
    versions: dict[str, str] = {}
    pending = list(_own_distribution().requires or ())
    for requirement in map(Requirement, pending):
        name = canonicalize_name(requirement.name)
        if name not in versions and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            for found in list(importlib.metadata.distributions(name=name))[:1]:
                versions[name] = found.version
                pending += found.requires or ()
    return sorted(f"{name}=={version}" for name, version in versions.items())


def _dependencies(python: str, host: Cpu, downloader: Downloader) -> Path:
    wanted, pins = _own_distribution().requires or [], _installed_pins()

    def make(staged: Path) -> None:
        command: list[str | Path] = [uv.find_uv_bin(), "pip", "install", "--target", staged, "-c", "-"]
        command += ["--python", sys.executable, "--python-version", python, "--only-binary=:all:"]
        command += ["--python-platform", f"{host}-manylinux_{GLIBC.replace('.', '_')}", "--system-certs"]
        command += ["--no-config", "--cache-dir", downloader.cache.folder(kinds.UV)]
        if downloader.cache.offline:
            command.append("--offline")
        with progress.step("Fetching envkit's dependencies"), trust.uv_environment() as env:
            env["UV_DEFAULT_INDEX"] = downloader.addresses.bases("pypi")[0]
            done = process.capture([*command, *wanted], env=env, stdin="\n".join(pins))
        if done.returncode:
            raise FetchError(
                f"Cannot fetch envkit's dependencies for Python {python} on {host}:\n{done.stderr.strip()}",
                remedy="Check the network, or add --no-envkit if the other machine has envkit.",
            )

    return downloader.cache.entry(kinds.DEPENDENCIES, sha256_json([wanted, pins, python, host, GLIBC]), make)
