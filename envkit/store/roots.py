"""Root folders in `tmp`. One that is made of trees is hard links, and so costs folders and no file data."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from envkit.formats.tree import Entry, Tree, is_intact, seal
from envkit.in_image.common.layout import EMULATOR, EPOCH
from envkit.in_image.root import finish as finishing
from envkit.in_image.root.archives import Destination
from envkit.in_image.root.emulate import wrap_programs
from envkit.model.platforms import Cpu
from envkit.plan import revisions
from envkit.store import kinds, places
from envkit.store.cache import Cache
from envkit.support.errors import BuildError
from envkit.support.files import link_or_copy, remove, set_folder_mode, sha256_json

_OLDEST = "oldest-file"
"""It is made before the root beside it, and never read. So a purge of old files takes it before any other."""


def _begin(entry: Path) -> Path:
    entry.mkdir()
    (entry / _OLDEST).touch()
    os.utime(entry / _OLDEST, (EPOCH, EPOCH))
    return entry / "root"


def _is_unpurged(entry: Path) -> bool:
    return (entry / _OLDEST).exists() and (entry / "root").is_dir()


def root_entry(key: str, fill: Callable[[Path], object], cache: Cache) -> Path:
    """A root that is there is used without a look at its files. Otherwise `fill` creates it."""
    places.require_programs_run(cache.tmp, "ENVKIT_TMP_DIR")
    return cache.entry(kinds.ROOTS, key, lambda staged: fill(_begin(staged)), _is_unpurged) / "root"


def find_root(key: str, cache: Cache) -> Path | None:
    entry = cache.path(kinds.ROOTS) / key
    return entry / "root" if cache.touch(entry) and _is_unpurged(entry) else None


def root_key(trees: Sequence[Tree]) -> str:
    return sha256_json([tree.key for tree in trees])


def link_root(trees: Sequence[Tree], cache: Cache) -> Path:
    """Raises a BuildError of the cause `damaged-cache` after removing any tree that is not intact."""

    def fill(root: Path) -> None:
        _require_intact(trees, cache)
        _link(trees, root)

    return root_entry(root_key(trees), fill, cache)


def _require_intact(trees: Sequence[Tree], cache: Cache) -> None:
    if damaged := [tree for tree in trees if not (cache.touch(tree.folder) and is_intact(tree))]:
        for tree in damaged:
            cache.discard(tree.folder)
        raise BuildError(
            f"The unpacked files of {', '.join(tree.name for tree in damaged[:5])} were damaged or removed.",
            remedy="Run the same command again, and envkit unpacks them afresh.",
            cause="damaged-cache",
        )


def _merged(trees: Sequence[Tree]) -> dict[str, tuple[str, Entry]]:
    """Each path's tree root and entry. A folder comes before what it holds, so nothing lies behind a link."""
    merged: dict[str, tuple[str, Entry]] = {}
    for tree in trees:
        source = str(tree.root)
        for entry in tree.entries():
            if entry.kind != "dir" and entry.path in merged and merged[entry.path][1].kind == "dir":
                merged = {path: it for path, it in merged.items() if not path.startswith(f"{entry.path}/")}
            merged[entry.path] = (source, entry)
    return merged


def _link(trees: Sequence[Tree], root: Path) -> None:
    root.mkdir()
    set_folder_mode(root, 0o755)
    for source, (path, kind, mode, _, content) in _merged(trees).values():
        target = f"{root}/{path}"
        if kind == "file":
            link_or_copy(f"{source}/{path}", target)
        elif kind == "link":
            os.symlink(content, target)
        else:
            os.mkdir(target)
            set_folder_mode(target, mode)


def finished_tree(
    trees: Sequence[Tree],
    spec: finishing.Finish,
    cache: Cache,
    after: Callable[[Path], list[str]] | None = None,
) -> Tree:
    """The tree that, laid over `trees`, makes them a working root.

    `after` may write more files, and returns their paths.
    """

    def make(staged: Path) -> None:
        staged.mkdir()
        _link(trees, linked := _begin(staged / "linked"))
        written = finishing.finish(linked, spec).written + (after(linked) if after else [])
        changes = Destination(staged / "root")
        for path in dict.fromkeys(written):
            if (linked / path).is_symlink():
                changes.place(path).symlink_to(os.readlink(linked / path))
            elif (linked / path).is_dir():
                changes.folder(path)
                shutil.copymode(linked / path, changes.root / path)
            else:
                link_or_copy(str(linked / path), str(changes.place(path)))
        seal(staged)
        # This is the root that would be linked next, unless the sealed files are copies of its own.
        if is_intact(Tree("", "", staged), linked):
            cache.entry(kinds.ROOTS, root_key([*trees, finished]), linked.parent.rename, _is_unpurged)
        remove(linked.parent)

    key = sha256_json([revisions.ROOT, root_key(trees), spec, bool(after)])
    finished = Tree("envkit", "envkit", cache.path(kinds.TREES) / key)
    cache.entry(kinds.TREES, key, make, lambda folder: is_intact(Tree("", "", folder)))
    return finished


def emulated_root(root: Path, cpu: Cpu, cache: Cache) -> Path:
    """A linked copy in which each program starts under the emulator that is bound at `EMULATOR`."""

    def fill(copy: Path) -> None:
        shutil.copytree(root, copy, symlinks=True, copy_function=link_or_copy)
        wrap_programs(copy, cpu)
        finishing.Root(copy).mkdir(EMULATOR)

    status = root.stat()
    return root_entry(sha256_json(["emulated", str(root), status.st_ino, status.st_mtime_ns]), fill, cache)
