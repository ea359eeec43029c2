"""Reading the whole cache, to find the damage that a build's quicker checks would miss."""

import math
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from envkit.formats.tree import Tree, is_intact
from envkit.store import kinds, layers, pieces
from envkit.store.cache import Cache
from envkit.store.compiled_wheels import wheel_in
from envkit.store.downloads import is_whole_checkout
from envkit.store.in_use import in_use_since
from envkit.store.inventory import entries, unnoticed
from envkit.store.kinds import Kind
from envkit.support import parallel, progress
from envkit.support.files import holds_json, sha256_file

_FROM_ANY_TREE = (kinds.EMULATORS, kinds.AUDITED, kinds.ELF_FACTS, kinds.ASSEMBLED, kinds.TRIMMED_FILES)
"""Their keys do not say which trees they came from, so a damaged tree takes them all."""


@dataclass(frozen=True)
class Verified:
    checked: int
    damaged: list[Path]
    derived: list[Path]
    """Entries that may have been made from a damaged one."""


def _is_whole_tree(folder: Path) -> bool:
    tree = Tree("", "", folder)
    found = sum(len(folders) + len(files) for _, folders, files in os.walk(tree.root))
    if not is_intact(tree) or found != len(listed := tree.entries()):
        return False
    for entry in listed:
        path = tree.root / entry.path
        if entry.kind == "link":
            if os.readlink(path) != entry.content:
                return False
        # A shared cache may have been opened to a group since, so only the owner's bits count.
        elif (path.lstat().st_mode ^ entry.mode) & stat.S_IXUSR or (
            entry.kind == "file" and sha256_file(path) != entry.content
        ):
            return False
    return True


_CHECKS: dict[kinds.Check, Callable[[Path], bool]] = {
    "sha256": lambda path: sha256_file(path) == path.name,
    "checkout": is_whole_checkout,
    "tree": _is_whole_tree,
    "wheel": lambda folder: bool(wheel_in(folder)),
    "piece": pieces.is_whole,
    "layer": layers.layer_is_sound,
    "json": holds_json,
}


def _is_damaged(kind: Kind, path: Path) -> bool:
    try:
        with unnoticed(path):
            return not _CHECKS[kind.check](path)
    except PermissionError:
        raise
    except (OSError, ValueError, TypeError, LookupError):
        return os.path.lexists(path)


def verify(cache: Cache, *, dry_run: bool = False) -> Verified:
    """Works beside running builds and jobs. Roots are quicker to make than to check, so they all go."""

    def check(entry: tuple[Kind, Path]) -> bool:
        step.done += 1
        return _is_damaged(*entry)

    found = list(entries(cache))
    known = [(kind, path) for kind, path in found if kind.check]
    with progress.step("Verifying", len(known)) as step:
        suspects = [it for it, bad in zip(known, parallel.each(check, known), strict=True) if bad]
    # A build may have made some of them again since.
    damaged = [path for kind, path in suspects if _is_damaged(kind, path)]
    has_bad_tree = any(kind == kinds.TREES for kind, _ in suspects)
    derived = [
        path for kind, path in found if has_bad_tree and kind in _FROM_ANY_TREE and path not in damaged
    ]
    if not dry_run:
        if damaged:
            cache.require_writable("its damaged entries cannot be removed")
        roots = [path for kind, path in found if kind == kinds.ROOTS and os.access(path.parent, os.W_OK)]
        take_away = cache.discard if in_use_since(cache.root) == math.inf else cache.set_aside
        for path in (*roots, *derived, *damaged):
            take_away(path)
    return Verified(len(known), damaged, derived)
