"""Sending one blob. A large one goes in chunks, so that no request is long and a cut costs one chunk."""

import logging
import re
from collections.abc import Callable, Iterable

import httpx

from envkit.model.manifests import Descriptor
from envkit.net.registry.session import RegistryError, Session, Transient
from envkit.support.files import MIB
from envkit.support.streams import check_interrupt, rechunk

log = logging.getLogger(__name__)

Chunks = Callable[[], Iterable[bytes]]
"""The blob's bytes from the start. It is called again each time that an upload has to start over."""

CHUNK_SIZES: tuple[int, ...] = (16 * MIB, 4_000_000)
"""Tried in turn, and then a single request.

No size suits all: registries on S3 want at least 5 MiB, ghcr.io takes at most 4 MiB, and some take no chunks.
"""
_LARGEST_CHUNK = 128 * MIB
_OUT_OF_STEP = (400, 404, 405, 416)
_BINARY = {"Content-Type": "application/octet-stream"}


class _UploadLostError(Exception):
    """The registry cannot go on with an upload that was cut."""


class Uploader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._failed_sizes: set[int] = set()

    def send(self, blob: Descriptor, chunks: Chunks, is_there: Callable[[], bool]) -> None:
        doing = f"upload blob {blob.digest[:19]}"
        for size in CHUNK_SIZES:
            if size in self._failed_sizes or blob.size <= size:
                continue
            try:
                return self._send_in_chunks(blob, chunks, size, doing)
            except RegistryError as error:
                # Only the last answer may have been lost. If the registry is down, this question fails too.
                if is_there():
                    return None
                log.debug("Chunks of %d bytes failed: %s", size, error.message)
                self._failed_sizes.add(size)
        return self._session.retrying(doing, lambda: self._finish(self._start()[0], blob, chunks, blob.size))

    def _start(self) -> tuple[httpx.URL, int]:
        """Where to send the bytes, and the smallest chunk that the registry takes."""
        with self._session.request("POST", "blobs/uploads/") as response:
            response.read()
            smallest = response.headers.get("oci-chunk-min-length", "")
            return self._session.location(response), int(smallest[:18]) if smallest.isdecimal() else 0

    def _finish(self, upload: httpx.URL, blob: Descriptor, rest: Chunks, length: int) -> None:
        # The registry's own parameters are often signed, so they are left exactly as they came.
        url = httpx.URL(f"{upload}{'&' if upload.query else '?'}digest={blob.digest}")
        with self._session.request("PUT", url, headers=_BINARY | {"Content-Length": str(length)}, body=rest):
            pass

    def _send_in_chunks(self, blob: Descriptor, chunks: Chunks, size: int, doing: str) -> None:
        sent = 0

        def attempt() -> None:
            nonlocal sent
            (upload, smallest), sent = self._start(), 0
            try:
                for chunk in rechunk(chunks(), min(max(size, smallest), _LARGEST_CHUNK)):
                    check_interrupt()
                    upload = self._send_chunk(upload, chunk, sent, doing)
                    sent += len(chunk)
            except _UploadLostError:
                raise Transient("the registry cannot resume it") from None
            self._session.retrying(doing, lambda: self._finish(upload, blob, tuple, 0))

        self._session.retrying(doing, attempt, lambda: sent)

    def _send_chunk(self, upload: httpx.URL, chunk: bytes, start: int, doing: str) -> httpx.URL:
        """Returns where the next chunk goes."""
        end, have, attempts = start + len(chunk), start, 0

        def attempt() -> httpx.URL:
            nonlocal upload, have, attempts
            attempts += 1
            if attempts > 1:
                upload, have = self._progress(upload, have)
            if not start <= have <= end:
                raise _UploadLostError
            if have == end:
                return upload
            headers, rest = _BINARY | {"Content-Range": f"{have}-{end - 1}"}, chunk[have - start :]
            also = _OUT_OF_STEP if attempts > 1 else ()
            with self._session.request(
                "PATCH", upload, headers=headers, body=lambda: rest, also=also
            ) as answer:
                if not answer.is_success:
                    raise _UploadLostError
                answer.read()
                # ECR has been seen to accept every chunk and keep only the first.
                if (kept := _received(answer)) is not None and kept < end:
                    raise RegistryError(f"{self._session.reference.host} kept {kept} of {end} bytes.")
                return self._session.location(answer)

        return self._session.retrying(doing, attempt, lambda: have)

    def _progress(self, upload: httpx.URL, assumed: int) -> tuple[httpx.URL, int]:
        """The upload's present address, and how many bytes the registry says that it has."""
        with self._session.request("GET", upload, also=_OUT_OF_STEP) as response:
            if not response.is_success or (have := _received(response)) is None:
                return upload, assumed
            return self._session.location(response) if "location" in response.headers else upload, have


def _received(response: httpx.Response) -> int | None:
    """How many bytes of an upload the registry says that it has."""
    if not (found := re.fullmatch(r"(?:bytes=)?0-(\d{1,18})", response.headers.get("range", ""))):
        return None
    # The range names the last byte, and registries write 0-0 for none.
    return int(found[1]) + 1 if int(found[1]) else 0
