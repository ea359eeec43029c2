"""The one place where a name or a path becomes a definition, a lock or a built image."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.formats.image_files import image_kind
from envkit.images.file import FileImage
from envkit.images.interface import AnyImage
from envkit.images.stack import StackImage
from envkit.in_image.common.layout import IMAGE_INFO
from envkit.model.lock import Lock
from envkit.model.lock_file import read_lock, write_lock
from envkit.model.locked import Locked, current_lock, require_whole
from envkit.model.stack import LoadedStack, load_stack
from envkit.store.cache import Cache
from envkit.support.errors import InputError

if TYPE_CHECKING:
    from envkit.diagnose.doctor.needs import Needs


class Origin(ABC):
    """What the user named."""

    path: Path

    @property
    def lock_path(self) -> Path:
        return self.path

    def definition(self) -> LoadedStack:
        """It is read again each time."""
        raise InputError(f"{self.path} is not a definition.", remedy="Give the stack's definition instead.")

    @abstractmethod
    def image(self, cache: Cache, platform: str | None = None, editing: Iterable[Path] = ()) -> AnyImage:
        """Edits in the folders `editing` make no lock stale."""

    @abstractmethod
    def needs(self, cache: Cache) -> "Needs":
        """What it asks of a machine. Nothing is locked or built."""


class _Definition(Origin):
    def __init__(self, stack: LoadedStack) -> None:
        self.path, self._lock_path = stack.path, stack.lock_path

    @property
    def lock_path(self) -> Path:
        return self._lock_path

    def definition(self) -> LoadedStack:
        return load_stack(str(self.path))

    def image(self, cache: Cache, platform: str | None = None, editing: Iterable[Path] = ()) -> AnyImage:
        """A missing lock is made first. A stale one is refused."""
        stack = self.definition()
        if not stack.lock_path.exists() and not cache.offline:
            relock(stack, cache)
        lock = current_lock(stack, [folder.expanduser().resolve() for folder in editing])
        return StackImage(Locked(stack.name, lock, stack.lock_path), cache, platform)

    def needs(self, cache: Cache) -> "Needs":
        from envkit.diagnose.doctor.subject import stack_needs

        return stack_needs(self.definition())


class LockAlone(Origin):
    def __init__(self, locked: Locked) -> None:
        self.path, self._locked = locked.path, locked

    def image(self, cache: Cache, platform: str | None = None, editing: Iterable[Path] = ()) -> AnyImage:
        return StackImage(self._locked, cache, platform)

    def needs(self, cache: Cache) -> "Needs":
        return self.image(cache).needs()


class _Built(Origin):
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def image(self, cache: Cache, platform: str | None = None, editing: Iterable[Path] = ()) -> AnyImage:
        return FileImage(self.path, cache, platform)

    def needs(self, cache: Cache) -> "Needs":
        return self.image(cache).needs()


def find_origin(reference: str) -> Origin:
    """`reference` is a shipped name, or the path of a definition, a lock or a built image."""
    if _is_image(reference):
        return _Built(Path(reference))
    if not reference.lower().endswith(".lock"):
        return _Definition(load_stack(reference))
    locked = _read_locked(Path(reference))
    require_whole(locked.lock, locked.path)
    return LockAlone(locked)


def lock_origin(path: Path) -> Origin:
    """For a lock whose name need not end in `.lock`, or the image that holds one."""
    return _Built(path) if _is_image(str(path)) else LockAlone(_read_locked(path))


def _is_image(reference: str) -> bool:
    """A plain folder does not hide the definition of the same name beside it."""
    kind = image_kind(reference)
    if kind == "folder" and not os.path.lexists(f"{reference}{IMAGE_INFO}"):
        return not os.path.isfile(f"{reference}.toml")
    return kind is not None


def _read_locked(path: Path) -> Locked:
    return Locked(path.resolve().stem, read_lock(path), path.resolve())


def relock(stack: LoadedStack, cache: Cache, upgrade: Collection[str] = (), fresh: bool = False) -> Lock:
    from envkit.resolve.locking import lock_stack

    lock = lock_stack(stack, cache, upgrade=upgrade, fresh=fresh)
    write_lock(lock, stack.lock_path)
    return lock
