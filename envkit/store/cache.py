"""The cache: entries named by their inputs, never seen half-made, and never replaced while they are sound.

Nothing here needs a lock across nodes. The first writer of an entry wins, and locks only save work.
"""

import contextlib
import functools
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.store import places
from envkit.store.in_use import Usage
from envkit.store.kinds import Kind, Place
from envkit.support import mounts, process
from envkit.support.errors import BuildError, FetchError
from envkit.support.files import CLAIM, PARTIAL, abandoned, claim, put_first, remove, staging, writer_id

if TYPE_CHECKING:
    from envkit.model.config import Config

log = logging.getLogger(__name__)

LAYOUT = "v1"
LOCKS, SCRATCH = "locks", "scratch"
MOUNT_POINT = "mounted"
"""Where in a scratch folder an image is mounted."""
_OWN_CACHE = (
    "Point ENVKIT_CACHE_DIR at a folder of your own. To share compiled wheels with your group, "
    "name a common folder in `wheel-caches` in envkit's config, or in ENVKIT_WHEEL_CACHES."
)


@dataclass(frozen=True)
class Cache:
    """An entry is a file or a folder, `<kind>/<key>`, under `root` or `tmp` as its kind says."""

    config: "Config"
    _usage: Usage = field(default_factory=Usage, compare=False, repr=False)

    @property
    def root(self) -> Path:
        return self.config.cache_dir / LAYOUT

    @functools.cached_property
    def _tmp(self) -> Path:
        self._require_own()
        return places.choose_tmp(self.root, self.config.tmp_dir)

    @property
    def tmp(self) -> Path:
        """The folder of all that is unpacked. It may vanish, and be made again by another user."""
        if not self._tmp.is_relative_to(self.root):
            places.require_own_tmp(self._tmp)
        return self._tmp

    @property
    def likely_tmp(self) -> Path:
        """`tmp`, for reports. Asking makes no folder."""
        return places.likely_tmp(self.root, self.config.tmp_dir)

    @property
    def outlives_tmp(self) -> bool:
        """Whether later commands, on this node or another, must expect to find nothing unpacked."""
        return bool(self.config.tmp_dir) or mounts.is_network(mounts.file_system(self.root))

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
        return not os.access(mounts.nearest_existing(self.root), os.W_OK)

    @functools.cached_property
    def _is_anothers(self) -> bool:
        folder = self.root if os.path.exists(self.root) else self.config.cache_dir
        if not os.path.exists(folder) or os.geteuid() == 0:
            return False
        if not os.access(folder, os.R_OK | os.X_OK):
            return True
        return folder == self.root and not self.read_only and places.is_anothers(folder.resolve())

    def _require_own(self) -> None:
        """Users cannot write to one cache: entries are hard-linked, private in the making, and pruned."""
        if self._is_anothers:
            raise BuildError(
                f"The cache {self.config.cache_dir} is another user's, and a cache has only one writer.",
                remedy=_OWN_CACHE,
                cause="read-only-cache",
            )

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
        return self._top(kind.place) / kind.folder

    def folder(self, kind: Kind) -> Path:
        path = self._made(kind.place, kind.folder)
        if kind.one_entry:
            self.touch(path)
        return path

    def _top(self, place: Place) -> Path:
        return self.root if place is Place.CACHE else self.tmp

    def _made(self, place: Place, name: str) -> Path:
        self._require_own()
        if not (path := self._top(place) / name).is_dir():
            if path.is_relative_to(self.root):
                self.require_writable(f"has no {name} folder")
                places.make_cache(self.root)
            path.mkdir(parents=True, exist_ok=True)
        return path

    @contextlib.contextmanager
    def lock(self, kind: str, key: str, place: Place = Place.CACHE) -> Iterator[None]:
        """Waits while another thread or process does the same work, where locks hold between the two."""
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError, BuildError):
                marker, pause = self._made(place, LOCKS) / f"{kind}-{key}", 0.01
                while not held.enter_context(claim(marker, without_locks=True)):
                    if process.stopping.wait(pause := min(pause * 1.5, 0.5)):
                        raise KeyboardInterrupt
            yield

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
            return self.touch(path) and (sound is None or sound(path))

        if ready():
            return path
        if kind.place is Place.CACHE:
            self.require_writable(f"{kind.folder}/{key[:12]} is missing or damaged there")
        self.folder(kind)
        with self.lock(kind.folder, key, kind.place):
            if not ready():
                with staging(path) as staged:
                    make(staged)
                    self.touch(staged)
                    while not put_first(staged, path) and not ready():
                        log.warning("The cache entry %s was damaged, and has been made again.", path)
                        self.set_aside(path)
        return path

    def touch(self, path: Path) -> bool:
        """Records a use for `prune`, by this node's clock. Says whether the path exists."""
        try:
            os.utime(path, (time.time(), time.time()))
        except FileNotFoundError:
            return False
        except OSError:
            return os.path.exists(path)
        return True

    def discard(self, path: Path) -> None:
        """Renames it first, so that a half-removed entry is never taken for a whole one."""
        with contextlib.suppress(FileNotFoundError):
            remove(path.rename(leftover_beside(path)))

    def set_aside(self, path: Path) -> None:
        """Frees the entry's name. A folder may be mounted in a container, so it is left to `prune`."""
        with contextlib.suppress(FileNotFoundError):
            if path.is_dir():
                self.touch(path.rename(leftover_beside(path)))
            else:
                path.unlink()

    def scratch(self, label: str) -> contextlib.AbstractContextManager[Path]:
        """An empty private folder in `tmp`. If this run is killed, the next one here removes it."""
        return _scratch(self._made(Place.TMP, SCRATCH), label)

    def small_scratch(self, label: str) -> contextlib.AbstractContextManager[Path]:
        """For the many tiny files of each start. They stay out of the cache, on whatever disk that is."""
        parent = None if self.config.tmp_dir else places.user_tmp()
        return _scratch(parent, label) if parent else self.scratch(label)

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Until the block ends, `prune` spares the entries that this object has used."""
        self._require_own()
        with contextlib.suppress(OSError):
            places.make_cache(self.root)
        return self._usage.marked(self.root)


@contextlib.contextmanager
def _scratch(parent: Path, label: str) -> Iterator[Path]:
    _remove_dead_scratch(parent)
    while True:
        path = parent / f"{label}-{uuid.uuid4().hex[:8]}"
        with claim(Path(f"{path}.{writer_id()}{CLAIM}")) as mine:
            if mine:
                try:
                    path.mkdir(0o700)
                    with places.spared_by_systemd(path):
                        yield path
                finally:
                    remove(path)
                return


def leftover_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")


def remove_leftover(path: Path) -> None:
    """A job that was killed whole leaves its image mounted."""
    if path.is_dir() and MOUNT_POINT in os.listdir(path):
        mounts.unmount(path / MOUNT_POINT)
    remove(path)


def _remove_dead_scratch(parent: Path) -> None:
    """Removes the folders of this user's killed runs on this node. A living run holds its folder's claim."""
    ending = f".{writer_id()}{CLAIM}"
    for marker in parent.glob(f"*{ending}"):
        with contextlib.suppress(OSError), abandoned(marker) as dead:
            if dead:
                remove_leftover(marker.with_name(marker.name.removesuffix(ending)))
                marker.unlink()
