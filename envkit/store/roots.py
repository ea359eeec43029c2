"""Root folders, made of hard links to trees. They cost folders and no file data."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from envkit.formats.tree import Entry, Tree, is_intact, matches, seal
from envkit.in_image.common.layout import EMULATOR
from envkit.in_image.root import finish as finishing
from envkit.in_image.root.archives import Destination
from envkit.in_image.root.emulate import wrap_programs
from envkit.model.platforms import Cpu
from envkit.plan import revisions
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.whole_folders import whole_folder
from envkit.support.errors import BuildError
from envkit.support.files import link_or_copy, remove, sha256_json


def root_key(trees: Sequence[Tree]) -> str:
    return sha256_json([tree.key for tree in trees])


def _folder_key(trees: Sequence[tuple[str, Path]]) -> str:
    """A tree that was made again gets new roots, since the old ones still link to its damaged files."""
    return sha256_json([(key, (folder / "entries.json").stat().st_mtime_ns) for key, folder in trees])


def link_root(trees: Sequence[Tree], cache: Cache) -> Path:
    """Raises a BuildError of the cause `damaged-cache` after removing any tree that is not intact."""

    def make(staged: Path) -> None:
        _require_intact(trees, cache)
        _link(trees, staged)

    try:
        key = _folder_key([(tree.key, tree.folder) for tree in trees])
        if (root := cache.path(kinds.ROOTS) / key) not in cache.checked or not root.exists():
            whole_folder(cache, kinds.ROOTS, key, make, lambda folder: _is_whole(folder, trees))
    except (FileNotFoundError, ValueError, TypeError):
        _require_intact(trees, cache)
        raise
    cache.checked.add(root)
    return root


def _require_intact(trees: Sequence[Tree], cache: Cache) -> None:
    if damaged := [tree for tree in trees if not is_intact(tree)]:
        for tree in damaged:
            cache.discard(tree.folder)
        raise BuildError(
            f"The cached files of {', '.join(tree.name for tree in damaged[:5])} were damaged. "
            "They have been removed from the cache.",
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


def _is_whole(root: Path, trees: Sequence[Tree]) -> bool:
    try:
        for path, (_, entry) in _merged(trees).items():
            status = os.lstat(f"{root}/{path}")
            if entry.kind == "file" and not matches(entry, status):
                return False
    except OSError:
        return False
    return True


def _link(trees: Sequence[Tree], root: Path) -> None:
    root.mkdir()
    root.chmod(0o755)
    for source, (path, kind, mode, _, content) in _merged(trees).values():
        target = f"{root}/{path}"
        if kind == "file":
            link_or_copy(f"{source}/{path}", target)
        elif kind == "link":
            os.symlink(content, target)
        else:
            os.mkdir(target)
            os.chmod(target, mode)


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
        linked = staged / "linked"
        staged.mkdir()
        _link(trees, linked)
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
        # This is the root that the trees would be linked into next, so it is kept.
        if _is_whole(linked, [*trees, Tree("", "", staged)]):
            folders = [*((tree.key, tree.folder) for tree in trees), (key, staged)]
            cache.checked.add(whole_folder(cache, kinds.ROOTS, _folder_key(folders), linked.rename))
        remove(linked)

    key = sha256_json([revisions.ROOT, root_key(trees), spec, bool(after)])
    return Tree(
        "envkit",
        "envkit",
        cache.entry(kinds.TREES, key, make, lambda folder: is_intact(Tree("", "", folder))),
    )


def emulated_root(root: Path, cpu: Cpu, cache: Cache) -> Path:
    """A linked copy in which each program starts under the emulator that is bound at `EMULATOR`."""

    def make(staged: Path) -> None:
        shutil.copytree(root, staged, symlinks=True, copy_function=link_or_copy)
        wrap_programs(staged, cpu)
        finishing.Root(staged).mkdir(EMULATOR)

    status = root.stat()
    key = sha256_json(["emulated", str(root), status.st_ino, status.st_mtime_ns])
    return whole_folder(cache, kinds.ROOTS, key, make)
