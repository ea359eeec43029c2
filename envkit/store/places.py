"""Choosing the folder for all that is unpacked, and making envkit's folders private."""

import contextlib
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from envkit.support import mounts
from envkit.support.errors import BuildError
from envkit.support.files import sha256_json

TAG = "CACHEDIR.TAG"
"""Backup programs, and envkit's own reading of source folders, leave out a folder that has this file."""
_TAG_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# envkit can make all of this again.\n"
DEFAULT_TMP = "tmp"


def make_private(folder: Path) -> None:
    """A folder that is there already keeps its mode. No chmod follows, so setgid is inherited."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700, parents=True)
        (folder / TAG).write_text(_TAG_TEXT)


def is_anothers(folder: Path) -> bool:
    status = folder.lstat()
    if os.geteuid() == status.st_uid:
        return False
    # Some mounts show one owner for every file, including those that this user makes.
    with tempfile.TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_uid != status.st_uid


def require_own_tmp(folder: Path) -> None:
    """Anyone can make a folder of that name in /tmp, and envkit starts the programs that it finds there."""
    make_private(folder)
    if not stat.S_ISDIR(folder.lstat().st_mode) or is_anothers(folder):
        raise PermissionError(13, "It is not this user's own folder", str(folder))


def _try_writing(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"\0")


def _inside(parent: Path, root: Path) -> Path:
    return parent / f"envkit-{os.geteuid()}-{sha256_json(str(root))[:8]}"


def _temporary_folders() -> list[Path]:
    named = (os.environ.get(name, "") for name in ("SLURM_TMPDIR", "TMPDIR"))
    found = (it for it in (*named, "/tmp", "/var/tmp") if os.path.isabs(it) and os.path.isdir(it))
    return list(dict.fromkeys(Path(os.path.realpath(it)) for it in found))


def _node_folders(root: Path) -> list[Path]:
    return [_inside(parent, root) for parent in _temporary_folders()]


def user_tmp() -> Path | None:
    """A private folder on this node that belongs to no one cache."""
    for parent in _temporary_folders():
        with contextlib.suppress(OSError):
            if not mounts.is_network(mounts.file_system(parent)):
                require_own_tmp(folder := parent / f"envkit-{os.geteuid()}-starts")
                _try_writing(folder)
                return folder
    return None


@contextlib.contextmanager
def spared_by_systemd(folder: Path) -> Iterator[None]:
    """Its cleaner of old files in /tmp leaves alone a folder that is locked."""
    with contextlib.ExitStack() as opened:
        with contextlib.suppress(OSError):
            opened.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield


def tmp_folders(root: Path, configured: Path | None) -> list[Path]:
    """Those that `choose_tmp` has chosen on this node, then or now, for the cache at `root`."""
    outside = dict.fromkeys([*([_inside(configured, root)] if configured else []), *_node_folders(root)])
    own = []
    for folder in outside:
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(folder.lstat().st_mode) and not is_anothers(folder):
                own.append(folder)
    return [root / DEFAULT_TMP, *own]


def _best_first(root: Path) -> Iterator[Path]:
    """A local disk is better than memory, and that than the network. A place that runs no program is last."""

    def drawbacks(folder: Path) -> tuple[bool, bool, bool]:
        kind = mounts.file_system(folder)
        return mounts.is_noexec(folder), mounts.is_network(kind), kind == "tmpfs" and folder != in_cache

    if not any(drawbacks(in_cache := root / DEFAULT_TMP)):
        yield in_cache
    yield from sorted([*_node_folders(root), in_cache], key=drawbacks)


def choose_tmp(root: Path, configured: Path | None) -> Path:
    """The first that can be written, so that a full or read-only cache stops no run."""
    faults = []
    for folder in [_inside(configured, root)] if configured else _best_first(root):
        try:
            if folder.parent == root:
                make_cache(root)
                folder.mkdir(exist_ok=True)
            else:
                require_own_tmp(folder)
            _try_writing(folder)
            return folder
        except OSError as error:
            faults.append(f"{folder}: {error.strerror}.")
    raise BuildError(
        "\n  ".join(["envkit has no folder to unpack into:", *faults]),
        remedy="Run `envkit cache prune`, or point ENVKIT_TMP_DIR at a local disk.",
        cause="cache-out-of-space",
    )


def likely_tmp(root: Path, configured: Path | None) -> Path:
    """What `choose_tmp` gives if it can be written. This makes no folder."""
    return _inside(configured, root) if configured else next(_best_first(root))


def make_cache(root: Path) -> None:
    if not root.is_dir():
        root.parent.mkdir(0o700, parents=True, exist_ok=True)
        make_private(root)


def require_programs_run(folder: Path, variable: str) -> None:
    if mounts.is_noexec(folder):
        raise BuildError(
            f"{folder} is on a file system that is mounted noexec, so no program or library there can run.",
            remedy=f"Point {variable} at another file system.",
        )
