"""What the rest of envkit may ask of an image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from envkit.model.image_info import ImageInfo
from envkit.model.locked import Locked
from envkit.store.cache import Cache

if TYPE_CHECKING:
    from envkit.builder.builder import Builder
    from envkit.builder.reproduce import Verdict
    from envkit.diagnose.doctor.needs import Needs
    from envkit.diagnose.sizes import PackageSize
    from envkit.store.packing import Format


class Sendable(NamedTuple):
    file: Path
    known_as: Path
    """What the user can find it by, since `file` may be a temporary one."""


class AnyImage(ABC):
    """A built file, or a lock whose image is built when it is first needed."""

    cache: Cache
    platform: str | None
    """The CPU that the user asked for, if any."""

    @property
    @abstractmethod
    def reference(self) -> Path:
        """The path that opens this image again: the file or the lock."""

    @property
    @abstractmethod
    def path(self) -> Path | None:
        """The user's own file or folder, if it has one."""

    @property
    @abstractmethod
    def info(self) -> ImageInfo: ...

    @property
    @abstractmethod
    def locked(self) -> Locked: ...

    @property
    @abstractmethod
    def name(self) -> str:
        """What a report calls it."""

    @property
    @abstractmethod
    def checkouts(self) -> tuple[Path, ...]:
        """The folders of the projects that it leaves out, so that a command imports them where they lie."""

    @abstractmethod
    def needs(self) -> "Needs":
        """What it asks of a machine."""

    @abstractmethod
    def start_file(self) -> Path | None:
        """The SIF or squashfs that a command on this node starts from, built if need be.

        None if it starts from a folder, as a stack does on the node that assembled it.
        """

    @abstractmethod
    def opened(self, *, audit: bool = True, mount: bool = False) -> AbstractContextManager[Path]:
        """Its read-only root, for the block. With `audit`, it is refused if `build` would refuse it.

        With `mount`, it may be a mount that only this user can read, and that no hard link can be made from.
        """

    @abstractmethod
    def place(self, formats: "Sequence[Format]") -> Path | None:
        """Where it lies, or will once `file` has built it, in one of those formats. None if it cannot."""

    @abstractmethod
    def file(self, formats: "Sequence[Format]") -> Path | None:
        """The same path, once the file is there."""

    @abstractmethod
    def frozen(self) -> "AnyImage":
        """The same image, whose `place` no later build replaces. A hold keeps that from `prune`."""

    @abstractmethod
    def build_words(self, formats: "Sequence[Format]") -> tuple[str, ...]:
        """The arguments with which envkit writes the file at `place` later. Empty if nothing has to."""

    @abstractmethod
    def keep_inputs(self, formats: "Sequence[Format]") -> list[Path]:
        """Saves what `build_words` reads, so that later edits change nothing. Returns it, for a hold."""

    @abstractmethod
    def write_sif(self, folder: Path) -> Path: ...

    @abstractmethod
    def sendable(self, format: "Format", scratch: Path) -> Iterator[Sendable]:
        """Files for all its CPUs that are built. Those that have to be written first are in `format`."""

    @abstractmethod
    def sizes(self) -> "list[PackageSize]": ...

    @abstractmethod
    def verify(self, sources: Path) -> "Verdict": ...

    @abstractmethod
    def preferring(self, platform: str | None) -> "AnyImage":
        """The image for that CPU, where there is still a choice."""

    @abstractmethod
    def built_from(self, change: "Callable[[Builder], Locked]") -> "AnyImage":
        """The image of a changed lock, where it is still to be built."""

    def builder(self) -> "Builder":
        from envkit.builder.builder import Builder

        return Builder(self.locked, self.info.platform, self.cache)
