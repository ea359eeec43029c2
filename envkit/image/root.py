"""Root folders, made of hard links to trees. They cost folders and no file data."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from envkit.cache import Cache
from envkit.files import remove, sha256_json
from envkit.image.tree import Tree, is_intact, seal
from envkit.inside import finish as finishing
from envkit.inside.archives import Destination
from envkit.inside.emulate import wrap_programs
from envkit.inside.layout import EMULATOR
from envkit.platforms import Cpu


def root_key(trees: Sequence[Tree]) -> str:
    return sha256_json([tree.key for tree in trees])


def link_root(trees: Sequence[Tree], cache: Cache) -> Path:
    return cache.entry("roots", root_key(trees), lambda staged: _link(trees, staged))


def _link(trees: Sequence[Tree], root: Path) -> None:
    root.mkdir()
    root.chmod(0o755)
    # Folders come before what they hold, so nothing is ever made behind a link.
    kinds: dict[str, str] = {}
    for tree in trees:
        source = str(tree.root)
        for path, kind, mode, _, content in tree.entries():
            target, present = f"{root}/{path}", kinds.get(path)
            if present and not present == kind == "dir":
                remove(Path(target))
                if present == "dir":
                    kinds = {
                        other: value for other, value in kinds.items() if not other.startswith(f"{path}/")
                    }
            if kind == "file":
                _share(f"{source}/{path}", target)
            elif kind == "link":
                os.symlink(content, target)
            else:
                if present != "dir":
                    os.mkdir(target)
                os.chmod(target, mode)
            kinds[path] = kind


def _share(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some cluster file systems have no hard links, and all limit their number.
        shutil.copy2(source, target)


def finished_tree(
    trees: Sequence[Tree],
    spec: finishing.Finish,
    cache: Cache,
    then: Callable[[Path], list[str]] | None = None,
) -> Tree:
    """The tree that, laid over `trees`, makes them a working root. `then` may write more, and names it."""

    def make(staged: Path) -> None:
        linked = staged / "linked"
        staged.mkdir()
        _link(trees, linked)
        written = finishing.finish(linked, spec).written + (then(linked) if then else [])
        changes = Destination(staged / "root")
        for path in dict.fromkeys(written):
            if (linked / path).is_symlink():
                changes.place(path).symlink_to(os.readlink(linked / path))
            elif (linked / path).is_dir():
                changes.folder(path)
                shutil.copymode(linked / path, changes.root / path)
            else:
                _share(str(linked / path), str(changes.place(path)))
        seal(staged)
        # This is the root that the trees would be linked into next, so it is kept.
        cache.entry("roots", root_key([*trees, Tree("", "", Path(key))]), linked.rename)
        remove(linked)

    key = sha256_json([finishing.VERSION, root_key(trees), spec, bool(then)])
    return Tree(
        "envkit", "envkit", cache.entry("trees", key, make, lambda folder: is_intact(Tree("", "", folder)))
    )


def emulated_root(root: Path, cpu: Cpu, cache: Cache) -> Path:
    """A linked copy in which each program starts under the emulator that is bound at `EMULATOR`."""

    def make(staged: Path) -> None:
        shutil.copytree(root, staged, symlinks=True, copy_function=_share)
        wrap_programs(staged, cpu)
        finishing.Root(staged).mkdir(EMULATOR)

    status = root.stat()
    return cache.entry("roots", sha256_json(["emulated", str(root), status.st_ino, status.st_mtime_ns]), make)
