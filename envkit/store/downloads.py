"""Verified files in the cache, named by their sha256."""

import contextlib
import functools
import json
import logging
import shlex
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import uv

from envkit.in_image.common import git, index_pages
from envkit.in_image.root.archives import MAX_BYTES
from envkit.model.lock import PROJECT_PREFIX, File, Package, Source
from envkit.model.locked import Locked
from envkit.model.manifests import Descriptor
from envkit.model.stack import local_path
from envkit.net.addresses import Addresses, file_path
from envkit.store import git_exports, kinds
from envkit.store.cache import Cache
from envkit.store.foreign_paths import require_url_within_reach, require_within_reach
from envkit.support import parallel, process, progress, shipped
from envkit.support.errors import FetchError, InputError, NotFoundError
from envkit.support.files import CLAIM, claim, holds_json, human_size, sha256_file, sha256_json, writer_id
from envkit.support.project_files import archive_project
from envkit.support.public_index import default_index
from envkit.support.source_folders import archive_folder

log = logging.getLogger(__name__)

CONNECTIONS = 8


class Downloader:
    """What locking and building share. Local paths are relative to `lock_path`."""

    def __init__(self, cache: Cache, addresses: Addresses, lock_path: Path, foreign: bool = False) -> None:
        self.cache = cache
        self.foreign = foreign
        self.addresses = addresses
        self.lock_path = lock_path
        self._verified: set[str] = set()
        addresses.default_index = functools.cache(self._default_index)

    @classmethod
    def of(cls, cache: Cache, locked: Locked) -> "Downloader":
        addresses = Addresses.of_lock(cache.config, locked.lock.stack, locked.foreign)
        return cls(cache, addresses, locked.path, locked.foreign)

    def _default_index(self) -> str:
        """uv's answer, kept for as long as the same uv is installed."""
        program = Path(uv.find_uv_bin()).stat()
        key = sha256_json([program.st_size, program.st_mtime_ns])
        entry = self.cache.entry(
            kinds.DEFAULT_INDEX,
            key,
            lambda staged: staged.write_text(json.dumps(default_index())),
            holds_json,
        )
        return str(json.loads(entry.read_bytes()))

    def has(self, file: File) -> bool:
        return self.cache.touch(self.cache.path(kinds.BLOBS) / file.sha256)

    def fetch(self, file: File, step: progress.Step | None = None) -> Path:
        def sound(path: Path) -> bool:
            return file.sha256 in self._verified or sha256_file(path) == file.sha256

        path = self.cache.entry(kinds.BLOBS, file.sha256, lambda staged: self._get(file, staged, step), sound)
        self._verified.add(file.sha256)
        return path

    def fetch_all(self, files: Iterable[File]) -> None:
        missing = {file.sha256: file for file in files if not self.has(file)}.values()
        size = sum(file.size for file in missing)
        with progress.step("Fetching", size, "bytes") as step:
            parallel.each(lambda f: self.fetch(f, step), sorted(missing, key=lambda f: -f.size), CONNECTIONS)
            step.summary = f"Fetched {len(missing)} files ({human_size(size)})" if missing else ""

    def _get(self, file: File, staged: Path, step: progress.Step | None) -> None:
        if self.foreign:
            require_within_reach(file, self.lock_path)
        if file.origin == "local":
            self._copy_local(file.path, staged)
            if sha256_file(staged) != file.sha256:
                raise InputError(f"{file.path} changed since it was locked.", remedy="Run `envkit lock`.")
            return
        if file.origin == "git":
            self._export(file.path, staged)
            if sha256_file(staged) != file.sha256:
                raise FetchError(f"{file.path} is not what was locked.", cause="hash-mismatch")
            return
        if self.cache.offline:
            raise FetchError(
                f"{file.filename} is not in the cache, or is damaged there, and the network is off.",
                remedy="Build once without --offline, or use a bundle.",
            )
        if file.origin == "registry":
            self._pull(file, staged)
            return
        # Its name is fixed, so that this node's next run resumes a download that this one did not finish.
        resumable = self.cache.folder(kinds.PARTIAL_DOWNLOADS) / f"{file.sha256}.{writer_id()}"
        problems: list[FetchError] = []
        with claim(Path(f"{resumable}{CLAIM}")) as mine:
            partial = resumable if mine else staged
            for url in self._urls(file, problems):
                try:
                    _download_verified(url, partial, file, step)
                except FetchError as problem:
                    problems.append(problem)
                else:
                    partial.rename(staged)
                    return
        raise self._failure(file, problems)

    def _urls(self, file: File, problems: list[FetchError]) -> Iterator[str]:
        """A site that names a mirror expects no other traffic, unless the mirror lacks a file."""
        tried = []
        try:
            for url in self.addresses.urls(file):
                tried.append(url)
                yield url
            if any(isinstance(problem, NotFoundError) for problem in problems):
                yield from (url for url in self.addresses.archived_urls(file) if url not in tried)
        except FetchError as problem:
            problems.append(problem)

    def _failure(self, file: File, problems: list[FetchError]) -> FetchError:
        message = "\n  ".join([f"Cannot fetch {file.filename}:", *(problem.message for problem in problems)])
        if any(problem.cause == "hash-mismatch" for problem in problems):
            remedy = "The server's file or the lock was altered. Restore the lock, or try another mirror."
            return FetchError(message, remedy=remedy, cause="hash-mismatch")
        remedy = "Check the network, or name a mirror under [mirrors] in envkit's config."
        if not any(isinstance(problem, NotFoundError) for problem in problems):
            return FetchError(message, remedy=remedy)
        if file.origin == "url":
            return FetchError(message, remedy="The file is gone. Give its new URL in the definition.")
        is_shipped = self.lock_path.parent == shipped.LOCKFILES
        stack = self.lock_path.stem if is_shipped else shlex.quote(str(self.lock_path.with_suffix(".toml")))
        name = file.name if isinstance(file, Package) else index_pages.project_of(file.filename)
        remedy = (
            f"The pinned file is gone from {file.origin}. Move the pin with "
            f"`envkit lock {stack} --upgrade-package {name}`, or name a mirror that has it under [mirrors]."
        )
        return FetchError(message, remedy=remedy)

    def _pull(self, layer: File, staged: Path) -> None:
        from envkit.net.registry.client import connect

        blob = Descriptor(
            media_type="application/octet-stream", digest=f"sha256:{layer.sha256}", size=layer.size
        )
        connect(self.addresses.registry(layer.path)).download(blob, staged)

    def _copy_local(self, portable: str, staged: Path) -> None:
        path = local_path(portable, self.lock_path)
        if portable.startswith(PROJECT_PREFIX):
            with staged.open("wb") as out:
                archive_project(path, out)
        elif path.is_dir():
            with staged.open("wb") as out:
                archive_folder(path, out, whole=portable.endswith("/"))
        else:
            shutil.copyfile(path, staged)

    def _export(self, path: str, staged: Path) -> None:
        url, _, commit = path.rpartition("@")
        git_exports.export(self.checkout(url, commit, "") / "source.tar", staged)

    def measure(self, origin: str, path: str, url: str = "") -> File:
        """Fetches a file whose hash is not known yet, to lock it."""
        with self.cache.scratch("measure") as scratch:
            staged = scratch / "file"
            if origin == "local":
                self._copy_local(path, staged)
            elif origin == "git":
                self._export(path, staged)
            else:
                self.cache.require_network(f"Locking {path}")
                _download(self.addresses.redirect(url or path), staged, Path(path.partition("?")[0]).name)
            file = File(origin=origin, path=path, size=staged.stat().st_size, sha256=sha256_file(staged))
            self.cache.entry(kinds.BLOBS, file.sha256, lambda blob: shutil.copyfile(staged, blob))
        return file

    def checkout(self, url: str, revision: str, tag: str) -> Path:
        """A cache folder with `source.tar`, its `sha256`, and `commits` by submodule path."""

        def make(staged: Path) -> None:
            if self.foreign:
                require_url_within_reach(url, self.lock_path)
            if self.cache.offline:
                raise FetchError(
                    f"{url} is not in the cache, and the network is off.", remedy="Drop --offline."
                )
            with self.cache.scratch("git") as scratch, progress.step(f"Cloning {url}"):
                folder, mirrors = scratch / "source", self.addresses.mirrors
                try:
                    commits = git.checkout(url, revision, tag, folder, mirrors, process.capture_detached)
                except git.GitError as error:
                    raise FetchError(
                        f"Cannot fetch {revision} from {url}:\n{error}",
                        remedy="Check the URL and the revision, or name a mirror in envkit's config.",
                    ) from None
                staged.mkdir()
                with tarfile.open(staged / "source.tar", "w") as archive:
                    archive.add(folder, "source")
            (staged / "commits").write_text(json.dumps(commits))
            (staged / "sha256").write_text(sha256_file(staged / "source.tar"))

        return self.cache.entry(kinds.GIT, git_key(revision, tag), make, is_whole_checkout)

    def source_archive(self, source: Source) -> Path:
        if source.git:
            return self.checkout(source.git.url, source.git.commit, source.git.tag) / "source.tar"
        assert source.archive
        return self.fetch(source.archive)


def git_key(commit: str, tag: str) -> str:
    return f"{commit}-{sha256_json(tag)[:8]}"


def _download(
    url: str, path: Path, name: str, size: int | None = None, step: progress.Step | None = None
) -> None:
    from envkit.net import http

    def advance(count: int) -> None:
        own.done += count
        if step:
            step.done += count

    if not url.startswith("file:"):
        with progress.step(f"Downloading {name}", size or 0, "bytes") as own:
            http.download(url, path, MAX_BYTES if size is None else size, advance)
    elif file_path(url).is_file():
        shutil.copyfile(file_path(url), path)
    else:
        raise NotFoundError(f"{url}: no such file")


def _download_verified(url: str, path: Path, file: File, step: progress.Step | None) -> None:
    # What an earlier run left may be the part that is wrong, so a resumed download gets a second attempt.
    for _ in range(2 if path.exists() else 1):
        _download(url, path, file.filename, file.size, step)
        if (found := sha256_file(path)) == file.sha256:
            return
        path.unlink()
    raise FetchError(f"{url}: its sha256 is {found}, not {file.sha256}", cause="hash-mismatch")


def is_whole_checkout(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        recorded = (folder / "sha256").read_text()
        return holds_json(folder / "commits") and sha256_file(folder / "source.tar") == recorded
    return False
