"""The places that hold compiled wheels for a team: a folder, or a repository in a registry."""

import contextlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Protocol

from pydantic import StringConstraints

from envkit.model.base import Model, require_format
from envkit.model.fields import Sha256
from envkit.model.manifests import TITLE, Manifest
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.support.errors import InputError
from envkit.support.files import read_text, replacing, sha256_json, write_text

FORMAT = 1
RECORD_TYPE = "application/vnd.envkit.wheel.record.v1+json"
WHEEL_TYPE = "application/vnd.envkit.wheel.v1+zip"
_RECHECK_SECONDS = 24 * 3600


class Record(Model):
    """A wheel or the tar of a program, and all that it was compiled from."""

    format: int = FORMAT
    name: Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")]
    file: Annotated[str, StringConstraints(pattern=r"^\w[^/\x00]{0,240}\.(whl|tar)$")]
    sha256: Sha256
    inputs: dict[str, str]

    @property
    def key(self) -> str:
        return sha256_json(self.inputs)

    def encode(self) -> str:
        return self.model_dump_json(indent=1)

    @classmethod
    def decode(cls, text: str | bytes, origin: object) -> "Record":
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            data = None
        if not isinstance(data, dict):
            raise InputError(f"{origin} is not a wheel's record.")
        require_format(data, FORMAT, origin)
        return cls.parse(data, origin)


class WheelStore(Protocol):
    """Its methods raise OSError or EnvkitError. Nothing that it returns has been verified."""

    location: str
    remote: bool

    def get(self, name: str, key: str, folder: Path) -> Record | None:
        """Copies the wheel into `folder`, if there is one."""

    def has(self, record: Record) -> bool:
        """Whether it holds any wheel with these inputs."""

    def put(self, record: Record, wheel: Path) -> None: ...


class FolderStore:
    """`NAME-KEY.json` names `NAME-SHA256.whl`. Each arrives by a rename, the wheel first."""

    remote = False

    def __init__(self, folder: Path) -> None:
        self._folder, self.location = folder, str(folder)

    def _record_path(self, name: str, key: str) -> Path:
        return self._folder / f"{name}-{key}.json"

    def _wheel_path(self, record: Record) -> Path:
        return self._folder / f"{record.name}-{record.sha256}{Path(record.file).suffix}"

    def _record(self, name: str, key: str) -> Record | None:
        path = self._record_path(name, key)
        return Record.decode(read_text(path), path) if path.is_file() else None

    def get(self, name: str, key: str, folder: Path) -> Record | None:
        record = self._record(name, key)
        if not (record and self._wheel_path(record).is_file()):
            return None
        shutil.copyfile(self._wheel_path(record), folder / record.file)
        return record

    def has(self, record: Record) -> bool:
        with contextlib.suppress(InputError):
            there = self._record(record.name, record.key)
            return bool(there and there.key == record.key and self._wheel_path(there).is_file())
        return False

    def put(self, record: Record, wheel: Path) -> None:
        # A missing parent is more likely an absent mount than a wish for a new tree of folders.
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir()
            self._folder.chmod(stat.S_IMODE(self._folder.parent.stat().st_mode) & ~(stat.S_IWOTH))
        with self._writing(self._wheel_path(record)) as staged:
            shutil.copyfile(wheel, staged)
        with self._writing(self._record_path(record.name, record.key)) as staged:
            staged.write_text(record.encode())

    @contextlib.contextmanager
    def _writing(self, path: Path) -> Iterator[Path]:
        """Whoever can read the folder can read the file, whatever this user's umask and group."""
        folder = self._folder.stat()
        with replacing(path) as staged:
            yield staged
            with contextlib.suppress(OSError):
                os.chown(staged, -1, folder.st_gid)
            staged.chmod(0o600 | (folder.st_mode & 0o011) << 2)


class RegistryStore:
    """The tag `NAME-KEY` is an artifact whose configuration is the record and whose layer is the wheel."""

    remote = True

    def __init__(self, location: str, cache: Cache) -> None:
        from envkit.net.registry.client import connect

        address = re.sub(r"(?i)^https?://", "", location).rstrip("/")
        self._registry = connect(address, plain_http=location.lower().startswith("http://"))
        if self._registry.reference.tag or self._registry.reference.digest:
            raise InputError(
                f"wheel-caches: {self._registry.reference} has a tag or a digest.",
                remedy="Name just the repository: each wheel gets a tag of its own.",
            )
        self.location, self._cache = str(self._registry.reference), cache

    def _tag(self, name: str, key: str) -> str:
        return f"{name[:60]}-{key}"

    def _seen(self, key: str) -> Path:
        """Spares a build with nothing to do from asking the registry each time."""
        return self._cache.path(kinds.SHARED_WHEELS) / sha256_json([self.location, key])

    def _remember(self, key: str) -> None:
        with contextlib.suppress(OSError):
            write_text(self._seen(key), "")

    def get(self, name: str, key: str, folder: Path) -> Record | None:
        origin = f"{self.location}:{self._tag(name, key)}"
        if (found := self._registry.get_manifest(self._tag(name, key))) is None:
            return None
        manifest = Manifest.parse(found.data, origin)
        if manifest.config.media_type != RECORD_TYPE or len(manifest.layers) != 1:
            raise InputError(f"{origin} is not a wheel that envkit stored.")
        record = Record.decode(self._registry.read(manifest.config), origin)
        self._registry.download(manifest.layers[0], folder / record.file)
        self._remember(key)
        return record

    def has(self, record: Record) -> bool:
        with contextlib.suppress(FileNotFoundError):
            if time.time() - self._seen(record.key).stat().st_mtime < _RECHECK_SECONDS:
                return True
        if found := self._registry.get_manifest(self._tag(record.name, record.key)) is not None:
            self._remember(record.key)
        return found

    def put(self, record: Record, wheel: Path) -> None:
        blob = self._registry.put_file(wheel, WHEEL_TYPE)
        manifest = Manifest(
            config=self._registry.put_bytes(record.encode().encode(), RECORD_TYPE),
            layers=(blob.model_copy(update={"annotations": {TITLE: record.file}}),),
        )
        self._registry.put_manifest(self._tag(record.name, record.key), manifest.encode())
        self._remember(record.key)


def open_store(location: str, cache: Cache) -> WheelStore:
    """A bare name is refused: as a reference it would mean Docker Hub, and as a path, any working folder."""
    text = os.path.expanduser(os.path.expandvars(location.strip().removeprefix("file://")))
    if text.startswith("/"):
        return FolderStore(Path(text))
    if re.match(r"(?i)((oras|docker|https?)://)?(localhost|[\w\[][^/]*[.:][^/]*[^/:])/[^/]", text):
        return RegistryStore(text, cache)
    raise InputError(
        f"wheel-caches: '{location}' is neither an absolute path nor REGISTRY/NAME.",
        remedy="Write it as /project/team/wheels or registry.example.org/team/wheels.",
    )
