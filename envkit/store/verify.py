"""Reading the whole cache, to find the damage that a build's quicker checks would miss."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from envkit.formats.squashfs.compression import CODECS
from envkit.formats.tree import Tree, is_intact
from envkit.store import layers, pieces
from envkit.store.cache import Cache
from envkit.store.compiled_wheels import wheel_in
from envkit.store.downloads import is_whole_checkout
from envkit.store.inventory import entries, unnoticed
from envkit.support import parallel, progress
from envkit.support.files import holds_json, sha256_file

_FROM_ANY_TREE = (
    "roots",
    "emulators",
    "audited",
    "elf-facts",
    "assembled",
    "oci-layers",
    "trimmed-files",
)
"""Their keys do not say which trees they came from, so a damaged tree takes them all."""
_JSON_KINDS = (
    "debian",
    "default-index",
    "licences",
    "metadata",
    "wheel-contents",
    "assembled",
    "trimmed-files",
)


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


def _is_whole_piece(folder: Path) -> bool:
    try:
        for _ in pieces.data(folder, pieces.load(folder).crc):
            pass
    except pieces.DamagedPiece:
        return False
    return pieces.index_is_sound(folder)


_CHECKS: dict[str, Callable[[Path], bool]] = {
    "blobs": lambda path: sha256_file(path) == path.name,
    "git": is_whole_checkout,
    "trees": _is_whole_tree,
    "overlays": _is_whole_tree,
    "wheels": lambda folder: bool(wheel_in(folder)),
    "squashfs-pieces": _is_whole_piece,
    "oci-layers": layers.layer_is_sound,
    **dict.fromkeys(_JSON_KINDS, holds_json),
}


def _is_damaged(kind: str, path: Path) -> bool:
    try:
        with unnoticed(path):
            return not _CHECKS[kind](path)
    except PermissionError:
        raise
    except (OSError, ValueError, TypeError, LookupError):
        return os.path.lexists(path)


def verify(cache: Cache, *, dry_run: bool = False) -> Verified:
    """Reads beside running builds. If there is something to remove, it waits for them first."""
    if not cache.root.exists():
        return Verified(0, [], [])

    def check(entry: tuple[str, Path]) -> bool:
        step.done += 1
        return _is_damaged(*entry)

    with cache.in_use():
        known = [(kind, path) for kind, path in entries(cache) if kind in _CHECKS]
        with progress.step("Verifying", len(known)) as step:
            suspects = [it for it, bad in zip(known, parallel.each(check, known), strict=True) if bad]
    if not suspects or dry_run:
        return Verified(len(known), [path for _, path in suspects], _derived(suspects, cache))
    with cache.in_use(exclusive=True):
        # A build may have made some of them again since.
        damaged = [path for kind, path in suspects if _is_damaged(kind, path)]
        derived = _derived(suspects, cache)
        for path in (*derived, *damaged):
            cache.discard(path)
    return Verified(len(known), damaged, derived)


def _derived(damaged: list[tuple[str, Path]], cache: Cache) -> list[Path]:
    """A blob or a wheel is verified whenever it is unpacked, so only a tree can pass its damage on."""
    trees = [Tree("", "", path) for kind, path in damaged if kind == "trees"]
    keys = {pieces.piece_key(tree, compression) for tree in trees for compression in CODECS}
    return [
        path
        for kind, path in (entries(cache) if keys else ())
        if (kind, path) not in damaged
        and (kind in _FROM_ANY_TREE or (kind == "squashfs-pieces" and path.name in keys))
    ]
