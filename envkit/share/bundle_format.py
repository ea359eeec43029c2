"""A bundle's file format: a plain tar whose first member lists the others with their hashes."""

import contextlib
import hashlib
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, NamedTuple

from pydantic import Field, StringConstraints

from envkit.in_image.common.layout import EPOCH
from envkit.model.base import Model, require_format
from envkit.model.fields import Platform, Sha256
from envkit.model.lock_file import MAX_SIZE
from envkit.support import progress
from envkit.support.errors import InputError
from envkit.support.files import MIB, human_size, sha256_file

FORMAT = 1
MANIFEST, LOCK, ENVKIT = "manifest.json", "stack.lock", "envkit.tar.gz"
_BLOCK = tarfile.BLOCKSIZE


class Member(Model):
    size: int = Field(ge=0)
    sha256: Sha256


class Manifest(Model):
    format: int
    envkit: str
    name: Annotated[str, StringConstraints(pattern=r"^[^/\x00]{1,200}$")]
    platform: Platform
    """The image's CPU."""
    host: Platform
    """The CPU of the machine that builds."""
    members: dict[str, Member]
    """In the order of the archive."""


def write_tar(paths: dict[str, Path], target: Path) -> None:
    with (
        progress.step("Writing the bundle", sum(path.stat().st_size for path in paths.values())) as step,
        tarfile.TarFile(target, "w", format=tarfile.GNU_FORMAT, copybufsize=MIB) as archive,
    ):
        for name, path in paths.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = path.stat().st_size, EPOCH
            with path.open("rb") as stream:
                archive.addfile(member, stream)
            step.done += member.size
        step.summary = f"Bundled {len(paths)} files ({human_size(step.total)})"


class _Place(NamedTuple):
    start: int
    member: Member


class Reader:
    """Finds members by the manifest's sizes. No name from the archive ever becomes a path."""

    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self._path, self._stream = path, stream
        self.step = progress.Step("")
        self._verified: set[str] = set()
        try:
            first = tarfile.TarInfo.frombuf(stream.read(_BLOCK), "utf-8", "replace")
        except tarfile.TarError:
            first = tarfile.TarInfo()
        if first.name != MANIFEST:
            raise InputError(
                f"{path} is not a bundle.", remedy="Make one with `envkit bundle STACK --out FILE`."
            )
        if not 0 <= first.size <= MAX_SIZE:
            raise self.damaged(f"its manifest is over the limit of {MAX_SIZE // MIB} MiB")
        try:
            data = dict(json.loads(stream.read(first.size)))
        except (ValueError, TypeError, RecursionError):
            raise self.damaged("its manifest cannot be read") from None
        require_format(data, FORMAT, path)
        try:
            self.manifest = Manifest.parse(data, MANIFEST)
        except InputError as error:
            raise self.damaged(error.message.rstrip(".")) from None
        self._places, end = {}, _BLOCK + first.size
        for name, member in self.manifest.members.items():
            self._places[name] = place = _Place(end + -end % _BLOCK + _BLOCK, member)
            end = place.start + member.size
        if end > (length := path.stat().st_size):
            raise self.damaged(f"it is cut short, at {length} of {end} bytes")

    def damaged(self, fault: str) -> InputError:
        return InputError(
            f"{self._path} is damaged: {fault}.", remedy="Copy it, or make it, again.", cause="damaged-bundle"
        )

    def member(self, name: str) -> Member:
        if name not in self._places:
            raise self.damaged(f"it lacks {name}")
        return self._places[name].member

    def chunks(self, name: str) -> Iterator[bytes]:
        """Trust them only once the last has come with no error."""
        member, digest = self.member(name), hashlib.sha256()
        self._stream.seek(self._places[name].start)
        for start in range(0, member.size, MIB):
            digest.update(chunk := self._stream.read(min(MIB, member.size - start)))
            self.step.done += len(chunk)
            yield chunk
        if digest.hexdigest() != member.sha256:
            raise self.damaged(f"{name} does not match its sha256")
        self._verified.add(name)

    def verify_the_rest(self) -> None:
        for name in sorted(self._places.keys() - self._verified):
            for _ in self.chunks(name):
                pass

    def extract(self, name: str, path: Path) -> None:
        with path.open("wb") as out:
            out.writelines(self.chunks(name))

    def is_at(self, name: str, path: Path) -> bool:
        return path.is_file() and sha256_file(path) == self.member(name).sha256


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Reader]:
    if not path.is_file():
        fault = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}.", remedy="Give --bundle a file that `envkit bundle` wrote.")
    with path.open("rb") as stream:
        yield Reader(path, stream)
