"""The cache folder: entries named by their inputs, made once, and never seen half-made."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from envkit.config import Config
from envkit.files import remove, replacing

LAYOUT = "v1"


@dataclass(frozen=True)
class Cache:
    """Entries are `<cache-dir>/v1/<kind>/<key>`, each a file or a folder."""

    config: Config

    @property
    def root(self) -> Path:
        return self.config.cache_dir / LAYOUT

    def folder(self, kind: str) -> Path:
        path = self.root / kind
        path.mkdir(parents=True, exist_ok=True)
        return path

    def lock(self, kind: str, key: str) -> FileLock:
        """Excludes other threads and processes from making the same entry."""
        return FileLock(self.folder("locks") / f"{kind}-{key}")

    def entry(
        self, kind: str, key: str, make: Callable[[Path], object], sound: Callable[[Path], bool] | None = None
    ) -> Path:
        """The entry's path. If it is absent or not `sound`, `make` first creates it at the path given."""
        path = self.root / kind / key

        def ready() -> bool:
            return path.exists() and (sound is None or sound(path))

        if not ready():
            with self.lock(kind, key):
                if not ready():
                    with replacing(path) as staged:
                        make(staged)
        self.touch(path)
        return path

    def touch(self, path: Path) -> None:
        """Records a use for pruning, in the access time. The modification time stays."""
        with contextlib.suppress(OSError):
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))

    @contextlib.contextmanager
    def scratch(self, label: str) -> Iterator[Path]:
        parent = self.config.tmp_dir or self.folder("tmp")
        parent.mkdir(parents=True, exist_ok=True)
        path = Path(tempfile.mkdtemp(prefix=f"envkit-{label}-", dir=parent))
        try:
            yield path
        finally:
            remove(path)

    @contextlib.contextmanager
    def in_use(self, *, exclusive: bool = False) -> Iterator[None]:
        """Builds and runs share the cache. Pruning takes it `exclusive`, so it waits for them."""
        with (self.folder("locks") / "in-use").open("a+") as handle:
            fcntl.flock(handle, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield
