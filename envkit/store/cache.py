"""The cache folder: entries named by their inputs, made once, and never seen half-made."""

import contextlib
import fcntl
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.store.kinds import Kind
from envkit.support import process, progress
from envkit.support.errors import BuildError, FetchError
from envkit.support.files import CLAIM, NO_LOCKS, PARTIAL, claim, remove, replacing, writer_id

if TYPE_CHECKING:
    from envkit.model.config import Config

log = logging.getLogger(__name__)

LAYOUT = "v1"
IN_USE = "in-use"
_OWN_CACHE = (
    "Point ENVKIT_CACHE_DIR at a folder of your own. To share compiled wheels with your group, "
    "name a common folder in `wheel-caches` in envkit's config, or in ENVKIT_WHEEL_CACHES."
)


@dataclass(frozen=True)
class Cache:
    """Entries are `<cache-dir>/v1/<kind>/<key>`, each a file or a folder."""

    config: "Config"
    checked: set[Path] = field(default_factory=set, compare=False, repr=False)
    """Large entries that this run has found whole, and folders that it has found fit for use."""

    @property
    def root(self) -> Path:
        return self.config.cache_dir / LAYOUT

    @property
    def offline(self) -> bool:
        return self.config.offline

    def configured(self, **settings: object) -> "Cache":
        """The same cache, with those keys of the config changed."""
        return replace(self, config=self.config.model_copy(update=settings))

    def require_network(self, what: str) -> None:
        if self.offline:
            raise FetchError(f"{what} needs the network, which is off.", remedy="Drop --offline.")

    @property
    def read_only(self) -> bool:
        """Such a cache still serves what it holds."""
        folders = (self.root / "locks", self.root, *self.root.parents)
        return not os.access(next(filter(os.path.exists, folders)), os.W_OK)

    def _require_own(self) -> None:
        """Users cannot write to one cache: entries are hard-linked, private in the making, and pruned."""
        if self.root in self.checked or not os.path.exists(self.root):
            return
        if not os.access(self.root, os.R_OK | os.X_OK) or (not self.read_only and _is_anothers(self.root)):
            raise BuildError(
                f"The cache {self.config.cache_dir} is another user's, and a cache has only one writer.",
                remedy=_OWN_CACHE,
                cause="read-only-cache",
            )
        self.checked.add(self.root)

    def _require_locks(self, folder: Path) -> None:
        if folder in self.checked:
            return
        with tempfile.TemporaryFile(dir=folder) as probe:
            try:
                fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    raise
                setting = "ENVKIT_CACHE_DIR" if folder.is_relative_to(self.root) else "ENVKIT_TMP_DIR"
                raise BuildError(
                    f"The file system of {folder} has no file locks (flock), which keep two builds apart.",
                    remedy=f"Point {setting} at another file system, such as a local disk. "
                    "Lustre has locks if it is mounted with the `flock` option.",
                    cause="no-file-locks",
                ) from None
        self.checked.add(folder)

    def _lock_file(self, name: str) -> Path:
        folder = self._made("locks")
        if not self.read_only:
            self._require_locks(folder)
        return folder / name

    def require_writable(self, lacking: str) -> None:
        self._require_own()
        if self.read_only:
            raise BuildError(
                f"The cache {self.config.cache_dir} is read-only, and {lacking}.",
                remedy=_OWN_CACHE,
                cause="read-only-cache",
            )

    def path(self, kind: Kind) -> Path:
        """The folder of that kind's entries, which may not exist yet."""
        return self.root / kind.folder

    def folder(self, kind: Kind) -> Path:
        return self._made(kind.folder)

    def _made(self, kind: str) -> Path:
        self._require_own()
        path = self.root / kind
        if not path.is_dir():
            self.require_writable(f"has no {kind} folder")
            path.mkdir(parents=True, exist_ok=True)
        return path

    @contextlib.contextmanager
    def lock(self, kind: str, key: str) -> Iterator[None]:
        """Excludes other threads and processes from making the same entry."""
        from filelock import FileLock, Timeout

        if self.read_only:
            yield
            return
        lock = FileLock(self._lock_file(f"{kind}-{key}"))
        while True:
            with contextlib.suppress(Timeout):
                lock.acquire(timeout=0.5)
                break
            if process.stopping.is_set():
                raise KeyboardInterrupt
        try:
            yield
        finally:
            lock.release()

    def entry(
        self,
        kind: Kind,
        key: str,
        make: Callable[[Path], object],
        sound: Callable[[Path], bool] | None = None,
    ) -> Path:
        """The entry's path. If it is absent or not `sound`, `make` first creates it at the path given."""
        path = self.path(kind) / key

        def ready() -> bool:
            return path.exists() and (sound is None or sound(path))

        if not ready():
            self.require_writable(f"{kind.folder}/{key[:12]} is missing or damaged there")
            with self.lock(kind.folder, key):
                if not ready():
                    if path.exists():
                        log.warning("The cache entry %s is damaged, and is made again.", path)
                    with replacing(path) as staged:
                        make(staged)
        self.touch(path)
        return path

    def touch(self, path: Path) -> None:
        """Records a use for pruning, in the access time. The modification time stays."""
        with contextlib.suppress(OSError):
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))

    def discard(self, path: Path) -> None:
        """Renames it first, so that a half-removed entry is never taken for a whole one."""
        with contextlib.suppress(FileNotFoundError):
            remove(path.rename(path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")))

    @contextlib.contextmanager
    def scratch(self, label: str) -> Iterator[Path]:
        """An empty private folder. If this run is killed, the next one here removes it."""
        parent = self.config.tmp_dir or (Path(tempfile.gettempdir()) if self.read_only else self._made("tmp"))
        parent.mkdir(parents=True, exist_ok=True)
        self._require_locks(parent)
        remove_dead_scratch(parent)
        while True:
            path = parent / f"envkit-{label}-{uuid.uuid4().hex[:8]}"
            with claim(Path(f"{path}.{writer_id()}{CLAIM}")) as mine:
                if mine:
                    try:
                        path.mkdir(0o700)
                        yield path
                    finally:
                        remove(path)
                    return

    @contextlib.contextmanager
    def in_use(self, *, exclusive: bool = False, wait: bool = True) -> Iterator[None]:
        """Builds and runs share the cache. Pruning takes it `exclusive`, so it waits for them."""
        marker, mode = self.root / "locks" / IN_USE, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        self._require_own()
        if exclusive:
            self.require_writable("nothing can be removed from it")
        if self.read_only and not os.access(marker, os.R_OK):
            yield
            return
        with self._lock_file(IN_USE).open("r" if self.read_only else "a+") as handle:
            try:
                fcntl.flock(handle, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise BuildError(
                        f"A build or run is using {self.config.cache_dir}.",
                        remedy="Run this again when it has ended.",
                        cause="cache-in-use",
                    ) from None
                title = "Waiting for builds and runs to end" if exclusive else "Waiting for a prune to end"
                log.info("%s", title)
                with progress.step(title):
                    fcntl.flock(handle, mode)
            except OSError as error:
                # Only a read-only cache gets here, and with no locks nobody can be pruning it.
                if error.errno not in NO_LOCKS:
                    raise
            yield


def _is_anothers(folder: Path) -> bool:
    owner = folder.stat().st_uid
    if os.geteuid() in (0, owner):
        return False
    # Some mounts show one owner for every file, including those that this user makes.
    with tempfile.TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_uid != owner


def remove_dead_scratch(parent: Path) -> None:
    """Removes the folders of this user's killed runs. A living run holds its folder's claim."""
    ending = f".{writer_id()}{CLAIM}"
    for marker in parent.glob(f"envkit-*{ending}"):
        with contextlib.suppress(OSError), claim(marker) as dead:
            if dead:
                remove(marker.with_name(marker.name.removesuffix(ending)))
