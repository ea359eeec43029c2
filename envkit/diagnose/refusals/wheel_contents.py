"""What a locked wheel holds, from its directory and two small members, with no download if possible."""

import contextlib
import io
import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, TypeVar

from envkit.diagnose.audit.torch_build import CONFIG_HEADER, VERSION_FILE
from envkit.formats.wheel import DAMAGE, damaged
from envkit.model.lock import Package
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import parallel
from envkit.support.errors import FetchError
from envkit.support.files import MIB

if TYPE_CHECKING:
    import httpx
    from _typeshed import WriteableBuffer

T = TypeVar("T")

FORMAT = 1
WORTH_RANGES = MIB
_BLOCK = 1 << 16
_WORKERS = 8


class Contents(NamedTuple):
    files: dict[str, int]
    """Each path that the wheel installs under site-packages, with its CRC."""
    texts: dict[str, str]


class _RemoteFile(io.RawIOBase):
    def __init__(self, session: "httpx.Client", url: str, size: int) -> None:
        self._session, self._url, self._size, self._position = session, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        if (count := min(len(view), self._size - self._position)) <= 0:
            return 0
        span = f"{self._position}-{self._position + count - 1}"
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        with self._session.stream("GET", self._url, headers=headers, follow_redirects=True) as response:
            if response.headers.get("Content-Range") != f"bytes {span}/{self._size}":
                raise OSError("the server does not serve ranges of this file")
            view[:count] = response.read()
        self._position += count
        return count


def _read(file: Path | IO[bytes]) -> Contents:
    contents = Contents({}, {})
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            path, (top, _, below) = member.filename, member.filename.partition("/")
            if top.endswith(".data"):
                scheme, _, path = below.partition("/")
                if scheme not in ("purelib", "platlib"):
                    continue
            if not member.is_dir() and not top.endswith(".dist-info"):
                contents.files[path] = member.CRC
                if path in (VERSION_FILE, CONFIG_HEADER) and member.file_size < MIB:
                    contents.texts[path] = archive.read(member).decode(errors="replace")
    return contents


def read_wheel(wheel: Package, downloader: Downloader, read: Callable[[Path | IO[bytes]], T]) -> T:
    """Gives `read` the wheel as a zip file: through ranges if it is large and not cached, else downloaded."""
    if (
        wheel.size >= WORTH_RANGES
        and wheel.origin != "local"
        and not downloader.cache.offline
        and not downloader.has(wheel)
    ):
        import httpx

        from envkit.net.http import client

        # Whatever goes wrong here, the download below tries again and explains.
        with contextlib.suppress(*DAMAGE, httpx.HTTPError, FetchError):
            for url in downloader.addresses.urls(wheel):
                return read(io.BufferedReader(_RemoteFile(client(), url, wheel.size), _BLOCK))
    file = downloader.fetch(wheel)
    try:
        return read(file)
    except DAMAGE as error:
        raise damaged(wheel.filename, error) from None


def _contents(wheel: Package, downloader: Downloader) -> Contents:
    def make(path: Path) -> None:
        path.write_text(json.dumps(read_wheel(wheel, downloader, _read)))

    def sound(path: Path) -> bool:
        return path.read_bytes().endswith(b"}]")

    return Contents(
        *json.loads(
            downloader.cache.entry(kinds.WHEEL_CONTENTS, f"{wheel.sha256}-{FORMAT}", make, sound).read_bytes()
        )
    )


def read_contents(wheels: Sequence[Package], downloader: Downloader) -> dict[Package, Contents]:
    return dict(
        zip(wheels, parallel.each(lambda wheel: _contents(wheel, downloader), wheels, _WORKERS), strict=True)
    )
