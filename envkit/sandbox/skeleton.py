"""Mount points in a root that must not change.

A root's files are shared with the cache, and a bind needs something to be mounted on. So runners start
from a skeleton: a copy of only those folders that gain an entry, with the rest of the root bound into it.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from envkit.in_image.common.links import follow_links
from envkit.sandbox.runner import Bind
from envkit.support.errors import InputError

_TOP = PurePosixPath("/")
_KERNEL = {_TOP / name for name in ("proc", "sys", "dev")}
_COPIED_SIZE = 1 << 16


def make_skeleton(root: Path, binds: Iterable[Bind], folder: Path, writes: Iterable[str] = ()) -> list[Bind]:
    """Makes `folder`, and returns all that must be mounted on it, parents first.

    `writes` names the folders in which the engine puts mount points of its own.
    """
    wanted = {resolve(root, bind.inside): bind for bind in binds}
    mounted = {*wanted, *_KERNEL}
    missing = [
        path for path in wanted if not _on_host(root, path).exists() and mounted.isdisjoint(path.parents)
    ]
    copied = {_TOP, *map(PurePosixPath, writes), *(parent for path in missing for parent in path.parents)}
    mounts = []
    for path in sorted(copied - mounted):
        source = _on_host(root, path)
        if source.is_file():
            raise InputError(f"Cannot bind under {path}: in the image it is a file.")
        _on_host(folder, path).mkdir(parents=True, exist_ok=True)
        for child in sorted(source.iterdir()) if source.is_dir() else ():
            inside = path / child.name
            if inside in mounted or inside in copied:
                continue
            status = child.lstat()
            small = (
                stat.S_ISREG(status.st_mode) and status.st_size < _COPIED_SIZE and not status.st_mode & 0o111
            )
            if small or stat.S_ISLNK(status.st_mode):
                shutil.copy2(child, _on_host(folder, inside), follow_symlinks=False)
            else:
                mounts.append(Bind(child, str(inside)))
    for path, bind in wanted.items():
        hidden = _on_host(root, path)
        if mounted.isdisjoint(path.parents) and hidden.exists() and hidden.is_dir() != bind.host.is_dir():
            raise InputError(f"Cannot bind {bind.host} at {path}: one is a folder, and the other a file.")
        mounts.append(bind._replace(inside=str(path)))
    for path in _KERNEL:
        _on_host(folder, path).mkdir(exist_ok=True)
    for bind in mounts:
        point = _on_host(folder, PurePosixPath(bind.inside))
        if point.parent.is_dir() and not os.path.lexists(point):
            point.mkdir() if bind.host.is_dir() else point.touch()
    return parents_first(mounts)


def parents_first(binds: Iterable[Bind]) -> list[Bind]:
    """Of two binds at one place, the later stays."""
    return sorted({bind.inside: bind for bind in binds}.values(), key=lambda bind: bind.inside.split("/"))


def resolve(root: Path, inside: str) -> PurePosixPath:
    """Follows links as the image would, so that an absolute one never leads to the host."""
    try:
        return PurePosixPath(follow_links(root, inside))
    except OSError:
        raise InputError(f"Cannot bind at {inside}: in the image it is a loop of links.") from None


def _on_host(root: Path, inside: PurePosixPath) -> Path:
    return root / inside.relative_to(_TOP)
