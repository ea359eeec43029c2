"""The licences that packages declare. A lock has none, so each is read once from the package's own file."""

import contextlib
import email.parser
import json
import logging
import re
import tarfile
import threading
import tomllib
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from envkit.diagnose.refusals.wheel_contents import read_wheel
from envkit.in_image.root import archives
from envkit.in_image.root.unpack import Placement, unpack, unpack_conda
from envkit.model.lock import Package, Source
from envkit.store import kinds
from envkit.store.downloads import CONNECTIONS, Downloader, git_key
from envkit.support import parallel, progress
from envkit.support.errors import EnvkitError, FetchError
from envkit.support.files import MIB, holds_json

log = logging.getLogger(__name__)

_LONGEST_NAME = 200
"""Some packages put a licence's whole text where its name belongs."""


def key_of(item: Package | Source) -> str:
    if isinstance(item, Package):
        return item.sha256
    origin = item.git.commit if item.git else item.archive.sha256 if item.archive else ""
    return f"{origin}-{item.name}"


def find_licences(items: Iterable[Package | Source], downloader: Downloader) -> dict[str, list[str]]:
    """By `key_of`. A file that cannot be had is left out, with a warning. No repository is cloned."""
    unreachable, items = threading.Event(), list(items)

    def find(item: Package | Source) -> list[str] | None:
        def make(staged: Path) -> None:
            if not _is_at_hand(item, downloader) and (
                downloader.cache.offline or unreachable.is_set() or _is_git(item)
            ):
                raise EnvkitError("It is not in the cache.")
            staged.write_text(json.dumps(_read(item, downloader)))

        try:
            return list(
                json.loads(
                    downloader.cache.entry(kinds.LICENCES, key_of(item), make, holds_json).read_bytes()
                )
            )
        except FetchError:
            unreachable.set()
        except (EnvkitError, archives.ArchiveError, OSError) as error:
            log.debug("No licence for %s: %s", item.name, error)
        return None

    with progress.step("Reading licences"):
        results = parallel.each(find, items, CONNECTIONS)
    if missing := [item.name for item, found in zip(items, results, strict=True) if found is None]:
        log.warning(
            "The SBOM lacks the licences of %d packages, such as %s, whose files are not at hand. "
            "`envkit build --fetch-only` fetches them.",
            len(missing),
            missing[0],
        )
    found = {key_of(item): names for item, names in zip(items, results, strict=True) if names}
    # A Debian package may link to the copyright file of another that has the same source.
    debs = [item for item in items if isinstance(item, Package) and item.kind == "deb"]
    by_folder = {Path(deb.path).parent: found[deb.sha256] for deb in debs if deb.sha256 in found}
    in_pool = (deb for deb in debs if deb.origin.startswith("debian"))
    return {deb.sha256: by_folder.get(Path(deb.path).parent, []) for deb in in_pool} | found


def _is_git(item: Package | Source) -> bool:
    return isinstance(item, Source) and item.git is not None


def _is_at_hand(item: Package | Source, downloader: Downloader) -> bool:
    if isinstance(item, Source) and item.git:
        return (downloader.cache.path(kinds.GIT) / git_key(item.git.commit, item.git.tag)).exists()
    file = item if isinstance(item, Package) else item.archive
    return file is not None and (file.origin == "local" or downloader.has(file))


def _read(item: Package | Source, downloader: Downloader) -> list[str]:
    if isinstance(item, Package) and item.kind == "wheel":
        return read_wheel(item, downloader, _of_wheel)
    with downloader.cache.scratch("licence") as scratch, archives.reading():
        if isinstance(item, Source):
            return _of_source(downloader.source_archive(item), item.subdirectory)
        if item.kind == "conda":
            unpack_conda(downloader.fetch(item), scratch, "", only="(?!)")
            records = (json.loads(path.read_bytes()) for path in scratch.glob("conda-meta/*.json"))
            return _names(record.get("license") for record in records)
        unpack(Placement("deb", only=r"usr/share/doc/[^/]+/copyright"), downloader.fetch(item), scratch)
        files = (path for path in scratch.glob("usr/share/doc/*/copyright") if not path.is_symlink())
        return _of_copyright("\n".join(path.read_text(errors="replace") for path in files))


def _names(values: Iterable[object]) -> list[str]:
    texts = {value.strip() for value in values if isinstance(value, str)}
    return sorted(it for it in texts if it.isprintable() and 0 < len(it) <= _LONGEST_NAME and it != "UNKNOWN")


def _of_copyright(text: str) -> list[str]:
    """Older copyright files are prose, and name a licence only by the path of its text."""
    declared = re.findall(r"(?m)^License:[ \t]*(\S.*)$", text)
    return _names(declared or re.findall(r"/usr/share/common-licenses/([\w.+-]*\w)", text))


def _of_metadata(data: bytes) -> list[str]:
    fields = email.parser.Parser().parsestr(data.decode(errors="replace"), headersonly=True)
    classifiers = [it for it in fields.get_all("Classifier", []) if it.startswith("License ::")]
    return (
        _names([fields["License-Expression"]])
        or _names([fields["License"]])
        or _names(it.rpartition("::")[2] for it in classifiers)
    )


def _of_wheel(file: Path | IO[bytes]) -> list[str]:
    with zipfile.ZipFile(file) as wheel:
        for name in wheel.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                with wheel.open(name) as metadata:
                    return _of_metadata(metadata.read(MIB))
    return []


def _of_source(archive: Path, subdirectory: str) -> list[str]:
    """From PKG-INFO or pyproject.toml. A licence that only setup.py states is not found."""
    pattern = rf"[^/]+/{re.escape(subdirectory.strip('/'))}/?(PKG-INFO|pyproject\.toml)"
    texts = {}
    if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                if found := re.fullmatch(pattern, name):
                    texts[found[1]] = zipped.open(name).read(MIB)
    else:
        with tarfile.open(archive, tarinfo=archives.BoundedMember) as tar:
            for member in tar:
                if (found := re.fullmatch(pattern, member.name)) and (stream := tar.extractfile(member)):
                    texts[found[1]] = stream.read(MIB)
    if names := _of_metadata(texts.get("PKG-INFO", b"")):
        return names
    with contextlib.suppress(ValueError, KeyError, TypeError):
        declared = tomllib.loads(texts["pyproject.toml"].decode("utf-8-sig"))["project"]["license"]
        return _names([declared["text"] if isinstance(declared, dict) else declared])
    return []
