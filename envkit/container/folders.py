"""Which of the host's folders a container sees: all that hold data, wherever the image has nothing."""

import contextlib
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from envkit.in_image.common import layout
from envkit.sandbox.runner import Bind

NamesIn = Callable[[str], set[str] | None]
"""Gives the names in a folder of the image, or nothing if that path is no folder."""

_HOLD_THE_IMAGE = ("/", "/opt", "/usr", "/usr/local", "/usr/share", "/var", "/run")
_PART_OF_THE_IMAGE = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc", "/proc", "/sys", "/usr/local/nvidia"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/include"),
    *(layout.VENV, layout.PYTHON_PREFIX, layout.ENVKIT, layout.CUDA_HOME),
)
# These hold nobody's data. /opt is among them, since the image must not find the host's software there.
_SYSTEM = (
    r"/(s?bin|boot|dev|etc|lib(x?32|64)?|lost\+found|opt|proc|run|snap|sys|usr|var)|"
    r"/usr/(s?bin|etc|games|include|lib[^/]*|local|share|src|[^/]*-linux[^/]*)|"
    r"/var/(backups|cache|crash|db|lib|local|lock|log|mail|opt|run|snap|spool)"
)
_MIXED = ("/", "/usr", "/var")
"""Sites keep data in these, beside the system's folders."""
_ALWAYS_THE_HOSTS = ("/home", "/root", "/tmp", "/var/tmp")


@dataclass(frozen=True)
class HostFolders:
    """A rule that each host applies to its own folders: `binds` here, and `find_mounts` in a script."""

    parents: tuple[str, ...]
    """The host's folders in each of these are shown."""
    left_out: str
    """Matches a whole path. It keeps to POSIX's syntax."""

    def binds(self, named: Iterable[str], targets: Iterable[str]) -> Iterator[Bind]:
        """`named` are more folders and files to show. At and under `targets`, other binds count."""
        named = [os.path.normpath(path) for path in named if os.path.isabs(path) and os.path.exists(path)]
        found = (path for parent in self.parents for path in sorted(glob.glob(f"{glob.escape(parent)}/*/")))
        shown = list(targets)
        for text in (*found, *named, *map(os.path.realpath, named)):
            path = Path(text)
            if any(map(path.is_relative_to, shown)):
                continue
            if os.path.isfile(path):
                shown.append(str(path))
                yield Bind(path.resolve(), str(path))
            elif os.access(path, os.X_OK) and not re.fullmatch(self.left_out, str(path)):
                shown.append(str(path))
                yield Bind(path.resolve(), str(path), writable=True)


def hides_the_image(path: Path) -> bool:
    return str(path) in _HOLD_THE_IMAGE or any(map(path.is_relative_to, _PART_OF_THE_IMAGE))


def host_folders(in_image: Iterable[str], binds: Iterable[Bind], mounted: Iterable[str]) -> HostFolders:
    """`in_image` are the image's own paths. `mounted` are folders that are shown in any case.

    A folder with something of the image in it is not shown as a whole, but by its other entries. The same
    goes for one in which a bind needs a mount point, since the user may have no right to make it.
    """
    taken = {path for path in in_image if not _is_under(path, _ALWAYS_THE_HOSTS)}
    mounted = [*mounted, "/tmp", "/var/tmp"]
    for bind in binds:
        if not os.path.exists(bind.inside) and not _is_under(bind.inside, mounted):
            taken.add(bind.inside)
    taken = {path for path in taken if not _is_the_systems(path)}
    opened = {str(parent) for path in taken for parent in PurePosixPath(path).parents} - set(_MIXED)
    own = [re.sub(r"[.^$*+?()\[{|\\]", r"\\\g<0>", path) for path in sorted(taken | opened)]
    parts = "|".join(_PART_OF_THE_IMAGE)
    # /home may hold thousands of folders. The user's own is shown by name.
    parents = [path.rstrip("/") for path in (*_MIXED, *sorted(opened - {"/home"}))]
    return HostFolders(tuple(parents), "|".join(["/", _SYSTEM, f"({parts})(/.*)?", *own]))


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(map(PurePosixPath(path).is_relative_to, folders))


def _is_the_systems(text: str) -> bool:
    path = PurePosixPath(text)
    return any(re.fullmatch(_SYSTEM, it) for it in map(str, (path, *path.parents)) if it not in _MIXED)


def paths_in(image: Path) -> list[str]:
    """What a root folder, a SIF or a squashfs has where a host may have data, two levels deep."""
    with listing(image) as names_in:
        found = []
        for top in (f"/{name}" for name in names_in("/") or () if not name.startswith(".")):
            if top in _MIXED or not _is_the_systems(top):
                names = names_in(top)
                found += [top] if names is None else [f"{top}/{name}" for name in names]
        return found


@contextlib.contextmanager
def listing(image: Path) -> Iterator[NamesIn]:
    def names_in(inside: str) -> set[str] | None:
        folder = image / inside.lstrip("/")
        return set(os.listdir(folder)) if not folder.is_symlink() and folder.is_dir() else None

    if image.is_dir():
        yield names_in
        return
    from envkit.formats.image_files import squashfs_start
    from envkit.formats.squashfs.read import reading

    with reading(image, squashfs_start(image)) as squashfs:
        yield squashfs.names_in


def past_links(bind: Bind, shown: Iterable[Bind]) -> Bind:
    """A bind at one of the host's links goes where that link leads, since a link cannot be mounted on."""
    inside = Path(bind.inside)
    for parent in shown:
        if inside.is_relative_to(parent.inside):
            real = os.path.realpath(inside)
            if real != str(parent.host / inside.relative_to(parent.inside)):
                return bind._replace(inside=real)
    return bind
