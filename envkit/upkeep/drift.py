"""Where a stack's pins have left those of the stack that it extends."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from envkit.model.lock import Lock
from envkit.model.lock_file import read_lock
from envkit.model.stack import LoadedStack
from envkit.support.errors import InputError


@dataclass(frozen=True, order=True)
class Drift:
    name: str
    version: str
    parent_version: str
    parent: Path
    """The lock of the nearest parent that has one."""


def drift(stack: LoadedStack, lock: Lock) -> list[Drift]:
    """The Python packages that both have, at different versions."""
    found = set()
    for path in stack.inherited_locks()[:1]:
        # What is wrong with the parent's lock is for its own commands to say.
        with contextlib.suppress(InputError):
            parent = read_lock(path)
            for cpu in set(lock.stack.platforms) & set(parent.stack.platforms):
                ours, theirs = lock.python_versions(cpu), parent.python_versions(cpu)
                shared = ours.keys() & theirs.keys()
                found |= {Drift(it, ours[it], theirs[it], path) for it in shared if ours[it] != theirs[it]}
    return sorted(found)
