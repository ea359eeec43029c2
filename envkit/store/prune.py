"""Making the cache smaller, beside running builds and jobs on any node."""

import collections
import contextlib
import errno
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from envkit.store import kinds
from envkit.store.cache import LOCKS, Cache, leftover_beside, remove_leftover
from envkit.store.frozen_images import remove_beside
from envkit.store.holds import JobIsActive, all_holds
from envkit.store.in_use import in_use_since
from envkit.store.inventory import Item, children, survey, tops, usage
from envkit.support.errors import BuildError, InputError
from envkit.support.files import (
    CLAIM,
    DAY,
    PARTIAL,
    abandoned,
    claim,
    put_first,
    remove,
    unless_gone,
    writer_id,
)

DEFAULT_AGE = 30 * DAY
_NUMBER = r"(\d{1,15}(?:\.\d+)?)\s*"


@dataclass(frozen=True)
class Pruned:
    removed: list[Path]
    freed: int
    size: int
    """What is left in the cache, in bytes."""
    in_use: list[Path]
    """What would have gone, but a running command may be using it."""
    held: list[Path]
    """What would have gone, but a job or a saved script needs it."""


def parse_age(text: str) -> float:
    """Seconds. A bare number means days."""
    units = {"s": 1, "m": 60, "h": 3600, "d": DAY, "": DAY, "w": 7 * DAY}
    if not (found := re.fullmatch(_NUMBER + "([smhdw]?)", text.strip().lower())):
        raise InputError(f"'{text}' is not an age.", remedy="Write it as 12h, 30d or 8w.")
    return float(found[1]) * units[found[2]]


def parse_size(text: str) -> int:
    if not (found := re.fullmatch(_NUMBER + "(?:([kmgt])(i?))?b?", text.strip().lower())):
        raise InputError(f"'{text}' is not a size.", remedy="Write it as 500MB, 50GB or 50GiB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))


def prune(
    cache: Cache,
    *,
    older_than: float | None = DEFAULT_AGE,
    max_size: int | None = None,
    dry_run: bool = False,
    only_if_idle: bool = False,
    job_is_active: JobIsActive | None = lambda *_: None,
) -> Pruned:
    """Removes leftovers, what lay unused for `older_than` seconds, and more to fit `max_size`.

    With no `job_is_active`, it passes over the holds of jobs and scripts. It makes no file.
    """
    if not dry_run and cache.root.exists():
        cache.require_writable("nothing can be removed from it")
    # The order counts: a command that begins after the survey dates its entries anew, which `_remove` sees.
    items = {item.path: item for item in survey(cache)}
    since = in_use_since(cache.root)
    if only_if_idle and since < math.inf:
        raise BuildError(
            f"A build or run is using {cache.config.cache_dir}.",
            remedy="Run this again when it has ended, or leave out --no-wait.",
            cause="cache-in-use",
        )
    held = set(_held(cache, job_is_active, dry_run)) if job_is_active else set()
    if job_is_active:
        items = {path: item for path, item in items.items() if not _any_script_may_need(item)}
    with contextlib.ExitStack() as claims:
        busy = {path for path, item in items.items() if item.used >= since and item.kind != kinds.LEFTOVERS}
        busy |= _busy_leftovers([it for it in items.values() if it.kind == kinds.LEFTOVERS], since, claims)
        pruned = _choose(list(items.values()), busy, held, older_than, max_size)
        if dry_run:
            return pruned
        # A claim goes after what it stands for.
        in_order = sorted(pruned.removed, key=lambda path: path.name.endswith(CLAIM))
        taken = {path for path in in_order if not _remove(items[path])}
    _tidy(cache)
    removed = [path for path in pruned.removed if path not in taken]
    return replace(pruned, removed=removed, in_use=[*pruned.in_use, *taken])


def _any_script_may_need(item: Item) -> bool:
    """A printed script leaves no trace, and these are small. Only what a job wrote as it ran grows old."""
    is_stale = item.path.name.startswith("running-") and time.time() - item.used > DEFAULT_AGE
    return item.kind == kinds.JOB_FILES and not is_stale


def _held(cache: Cache, job_is_active: JobIsActive, dry_run: bool) -> Iterator[Path]:
    for hold in all_holds(cache):
        with unless_gone():
            if hold.is_needed(job_is_active):
                yield from (cache.root.joinpath(*Path(path).parts[:2]) for path in hold.paths)
            elif not dry_run:
                hold.record.unlink()


def _busy_leftovers(leftovers: list[Item], since: float, claims: contextlib.ExitStack) -> set[Path]:
    """What is in the making goes by its maker's claim, and the rest by its date."""
    is_dead = {}
    for marker in (item for item in leftovers if item.path.name.endswith(CLAIM)):
        stem, writer, _ = str(marker.path).rsplit(".", 2)
        # A command that has run for days on another node renews its marker of use, and not this one.
        may_live = writer != writer_id() and marker.used >= since
        is_dead[stem] = not may_live and claims.enter_context(abandoned(marker.path))

    def is_busy(item: Item) -> bool:
        stem = next(filter(str(item.path).startswith, is_dead), None)
        return not is_dead[stem] if stem else item.used >= since or _is_claimed_since(item.path)

    return {item.path for item in leftovers if is_busy(item)}


def _is_claimed_since(path: Path) -> bool:
    """A listing that overlapped with the making may have shown the folder and missed its claim."""
    stem = path.name.removesuffix(PARTIAL)
    return any(it.name.startswith(f"{stem}.") and it.name.endswith(CLAIM) for it in children(path.parent))


def _choose(
    items: list[Item], busy: set[Path], held: set[Path], older_than: float | None, max_size: int | None
) -> Pruned:
    names = collections.Counter((item.in_cache, inode) for item in items for inode in item.linked)
    rows = usage(items)
    size, by_kind = sum(row.size for row in rows if row.in_cache), {row.kind: row.size for row in rows}
    result, freed, now = Pruned([], 0, 0, [], []), 0, time.time()

    def is_due(item: Item) -> bool:
        return item.kind == kinds.LEFTOVERS or (older_than is not None and now - item.used >= older_than)

    def is_too_much(item: Item) -> bool:
        if item.kind.limit is not None and by_kind[item.kind.folder] > item.kind.limit:
            return True
        return max_size is not None and (max_size == 0 or (item.in_cache and size > max_size))

    # What was compiled is small, and takes the longest to make again.
    for item in sorted(items, key=lambda it: (not is_due(it), it.kind == kinds.WHEELS, it.used)):
        if not (is_due(item) or is_too_much(item)):
            continue
        if item.path in held:
            result.held.append(item.path)
        elif item.path in busy:
            result.in_use.extend([item.path] if item.kind != kinds.LEFTOVERS else [])
        else:
            names.subtract((item.in_cache, inode) for inode in item.linked)
            last_names = (it for inode, it in item.linked.items() if not names[item.in_cache, inode])
            gained = item.own[0] + sum(last_names)
            freed, by_kind[item.kind.folder] = freed + gained, by_kind[item.kind.folder] - gained
            size -= gained if item.in_cache else 0
            result.removed.append(item.path)
    return replace(result, freed=freed, size=size)


def _remove(item: Item) -> bool:
    """False if a command has begun to use it since the survey."""

    def is_unused(path: Path) -> bool:
        return path.lstat().st_mtime_ns == item.modified

    path = item.path
    with unless_gone():
        if not is_unused(path):
            return False
        # With no quota left, even a new name may be refused.
        with contextlib.suppress(OSError):
            path = path if item.kind == kinds.LEFTOVERS else path.rename(leftover_beside(path))
        if not is_unused(path) and put_first(path, item.path):
            remove(path)
            return False
        if item.kind == kinds.IMAGES:
            for link in filter(os.path.islink, children(path)):
                remove_beside(link.readlink())
        try:
            remove_leftover(path)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOTEMPTY):
                raise
            return False  # NFS keeps a file that is open on this node, under another name.
    return True


def _tidy(cache: Cache) -> None:
    for kind in (kinds.IMAGES, kinds.KERNELS):
        for path in cache.path(kind).glob("*/.*"):
            with contextlib.suppress(OSError):
                if path.name.endswith((PARTIAL, CLAIM)) and time.time() - path.lstat().st_mtime > DAY:
                    remove(path)
    for top, _ in tops(cache):
        for path in children(top / LOCKS):
            # A claim that nobody else holds removes its file when it ends.
            with contextlib.suppress(OSError), claim(path):
                pass
