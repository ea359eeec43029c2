"""Locks a definition again, and says what that changed."""

from collections.abc import Collection
from dataclasses import dataclass

from envkit.images.relocking import old_locks, resolve_all, write_locks
from envkit.model.lock import Lock
from envkit.model.stack import LoadedStack
from envkit.plan.diff import Difference, diff_locks
from envkit.store.cache import Cache


@dataclass(frozen=True)
class Update:
    lock: Lock
    """Of the environment that was opened."""
    difference: Difference
    environments: dict[str, Difference]
    """The same for each environment in the lock file. The top table's name is empty."""
    is_new: bool
    """Whether there was no sound lock before."""
    changed: bool
    """Whether the file was written, or in a dry run would be."""


def update(
    stack: LoadedStack, cache: Cache, upgrade: Collection[str], fresh: bool, security: bool, dry_run: bool
) -> Update:
    old, new = old_locks(stack), resolve_all(stack, cache, upgrade, fresh, security)
    if new != old and not dry_run:
        write_locks(stack, new)
    differences = {
        name: Difference() if old.get(name) == lock else diff_locks(old.get(name), lock)
        for name, lock in new.items()
    }
    return Update(new[stack.environment], differences[stack.environment], differences, not old, new != old)
