"""The one place where a name or a path becomes a definition, a lock or a built image."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.formats.image_files import image_kind
from envkit.images.file import FileImage
from envkit.images.interface import AnyImage
from envkit.images.projects import checkouts_of
from envkit.images.stack import StackImage
from envkit.in_image.common.layout import IMAGE_INFO
from envkit.model.lock_file import choose_environment, lock_environments, parse_lock, read_lock_text
from envkit.model.locked import Locked, current_lock, require_whole
from envkit.model.project import PROJECT_LOCK
from envkit.model.pyproject import PYPROJECT, ProjectFile, find_project, has_envkit_table
from envkit.model.stack import LoadedStack, load_stack
from envkit.store.cache import Cache
from envkit.support.errors import InputError
from envkit.support.files import StrPath

if TYPE_CHECKING:
    from envkit.diagnose.doctor.needs import Needs


class Origin(ABC):
    """What the user named."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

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
        self.path, self._opened = stack.path, stack

    @property
    def name(self) -> str:
        return self._opened.name

    @property
    def lock_path(self) -> Path:
        return self._opened.lock_path

    def definition(self) -> LoadedStack:
        return load_stack(str(self.path), self._opened.environment)

    def image(self, cache: Cache, platform: str | None = None, editing: Iterable[Path] = ()) -> AnyImage:
        """A missing lock is made first. A stale one is refused."""
        stack = self.definition()
        if not stack.lock_path.exists() and not cache.offline:
            from envkit.images.relocking import relock

            relock(stack, cache)
        lock = current_lock(stack, [folder.expanduser().resolve() for folder in editing])
        checkouts = (stack.path.parent, *checkouts_of(lock, stack.lock_path))
        is_among_projects = stack.is_project or bool(stack.projects)
        locked = Locked(stack.name, lock, stack.lock_path, environment=stack.environment)
        return StackImage(replace(locked, checkouts=checkouts if is_among_projects else ()), cache, platform)

    def needs(self, cache: Cache) -> "Needs":
        from envkit.diagnose.doctor.subject import stack_needs

        return stack_needs(self.definition())


class LockAlone(Origin):
    def __init__(self, locked: Locked) -> None:
        self.path, self._locked = locked.path, locked

    @property
    def name(self) -> str:
        return self._locked.name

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


def no_project() -> InputError:
    return InputError(
        "No stack was named, and this folder is in no project with a [tool.envkit] table.",
        remedy="Name one, such as those of `envkit list`, or run `envkit init` beside a pyproject.toml.",
    )


def find_origin(reference: StrPath | None = None, environment: str | None = None) -> Origin:
    """`reference` is a shipped name, or the path of a definition, a project, a lock or a built image.

    The default is the project that the working folder is in.
    """
    if (reference := find_project() if reference is None else reference) is None:
        raise no_project()
    reference = os.fspath(reference)
    if _is_image(reference):
        return _built(Path(reference), environment)
    if not reference.lower().endswith(".lock"):
        return _Definition(load_stack(reference, environment))
    locked = _read_locked(Path(reference), environment)
    require_whole(locked.lock, locked.path)
    return LockAlone(locked)


def lock_origin(path: Path, environment: str | None = None) -> Origin:
    """For a lock whose name need not end in `.lock`, or the image that holds one."""
    return _built(path, environment) if _is_image(str(path)) else LockAlone(_read_locked(path, environment))


def _built(path: Path, environment: str | None) -> Origin:
    if environment:
        raise InputError(
            f"{path} is a built image, which holds one environment.", remedy="Drop --environment."
        )
    return _Built(path)


def _is_image(reference: str) -> bool:
    """A plain folder does not hide the definition of the same name beside it, or the project in it."""
    kind = image_kind(reference)
    if kind == "folder" and not os.path.lexists(f"{reference}{IMAGE_INFO}"):
        return not (os.path.isfile(f"{reference}.toml") or has_envkit_table(Path(reference, PYPROJECT)))
    return kind is not None


def _read_locked(given: Path, written: str | None) -> Locked:
    text, path = read_lock_text(given), given.resolve()
    environment = choose_environment(written, lock_environments(text), given)
    lock, name = parse_lock(text, given, environment), path.stem
    checkouts: tuple[Path, ...] = ()
    if path.name == PROJECT_LOCK and has_envkit_table(path.with_name(PYPROJECT)):
        name, checkouts = ProjectFile.read(path.parent).name or name, (path.parent, *checkouts_of(lock, path))
    name = f"{name}-{environment}" if environment else name
    return Locked(name, lock, path, environment=environment, checkouts=checkouts)
