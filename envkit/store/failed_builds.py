"""The `/build` folder of each source's last failed compile, kept for `envkit shell --build`."""

import contextlib
import shutil
from pathlib import Path

from envkit.plan import Compile
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.files import replacing, sha256_json


def _entry(job: Compile, cache: Cache) -> Path:
    return cache.path(kinds.FAILED_BUILDS) / f"{job.name}-{job.cpu}"


def _tree(job: Compile, entry: Path) -> Path:
    """Named after the source and its patches, so that a tree of other code is never taken for this one."""
    return entry / sha256_json([str(job.facts["source"]), job.job["patches"]])[:16]


def keep_failure(job: Compile, build: Path, cache: Cache) -> None:
    """Moves `build` into the cache. If there is no room, the compile's own error is the one to report."""
    with contextlib.suppress(OSError), replacing(_entry(job, cache)) as staged:
        staged.mkdir()
        shutil.move(build, _tree(job, staged))


def last_failure(job: Compile, cache: Cache) -> Path | None:
    tree = _tree(job, _entry(job, cache))
    if not tree.is_dir():
        return None
    cache.touch(tree.parent)
    return tree


def forget_failure(job: Compile, cache: Cache) -> None:
    with contextlib.suppress(OSError):
        cache.discard(_entry(job, cache))
