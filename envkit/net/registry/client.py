"""Manifests and blobs in one repository of a registry. Whatever is read is checked against its digest.

registry = connect("registry.example.org/team/wheels")
blob = registry.put_file(path, "application/zip")
config = registry.put_bytes(b"{}", "application/vnd.oci.empty.v1+json")
registry.put_manifest("some-tag", Manifest(config=config, layers=(blob,)).encode())
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import httpx

from envkit.model.manifests import INDEXES, MANIFEST, MANIFESTS, MAX_DOCUMENT, Descriptor, describe, verified
from envkit.net import http
from envkit.net.registry.credentials import Credentials, untied_credentials
from envkit.net.registry.reference import Reference, parse_reference
from envkit.net.registry.session import RegistryError, Session, Transient, read_body
from envkit.net.registry.uploads import Uploader
from envkit.support.files import replacing, sha256_file
from envkit.support.streams import check_interrupt, file_chunks


class Fetched(NamedTuple):
    descriptor: Descriptor
    data: bytes


def _short(blob: Descriptor) -> str:
    return f"blob {blob.digest[:19]}"


class Registry:
    """Safe to share between threads."""

    def __init__(self, session: Session) -> None:
        self._session, self.reference = session, session.reference
        self._uploader = Uploader(session)

    def _wrong(self, digest: str) -> RegistryError:
        return RegistryError(
            f"{self.reference.host} sent bytes that do not match {digest}.",
            remedy="Try again. If it recurs, the registry's copy is damaged: delete it there and push again.",
            cause="hash-mismatch",
        )

    def get_manifest(self, target: str) -> Fetched | None:
        """The manifest or index with this tag or digest, or nothing if there is none."""

        def attempt() -> Fetched | None:
            headers = {"Accept": ", ".join((*INDEXES, *MANIFESTS))}
            with self._session.request("GET", f"manifests/{target}", headers=headers, also=[404]) as response:
                if response.status_code == 404:
                    return None
                data, media_type = read_body(response), response.headers.get("content-type", "")
            with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                media_type = str(json.loads(data)["mediaType"])
            found = describe(media_type.partition(";")[0], data)
            if found.media_type not in (*INDEXES, *MANIFESTS):
                raise RegistryError(
                    f"{self.reference.at(target)} is {found.media_type[:100]!r}, not an OCI manifest.",
                    remedy="Check that the address is a registry's.",
                )
            stated = target if ":" in target else response.headers.get("docker-content-digest", "")
            if stated.startswith("sha256:") and stated != found.digest:
                raise self._wrong(stated)
            return Fetched(found, data)

        return self._session.retrying(f"read {self.reference.repository}", attempt)

    def put_manifest(self, target: str, data: bytes, media_type: str = MANIFEST) -> Descriptor:
        """Stores it under a tag or its digest. All that it names must be there already."""
        self._put_manifest(target, data, media_type)
        return describe(media_type, data)

    def put_referrer(self, digest: str, data: bytes) -> bool:
        """Stores a manifest that has a subject. Says whether the registry itself lists it as a referrer."""
        return "oci-subject" in self._put_manifest(digest, data, MANIFEST)

    def _put_manifest(self, target: str, data: bytes, media_type: str) -> httpx.Headers:
        def attempt() -> httpx.Headers:
            path, headers = f"manifests/{target}", {"Content-Type": media_type}
            with self._session.request("PUT", path, headers=headers, body=lambda: data) as response:
                return response.headers

        return self._session.retrying("write a manifest", attempt)

    def has_blob(self, blob: Descriptor) -> bool:
        def attempt() -> bool:
            with self._session.request("HEAD", f"blobs/{blob.digest}", also=[404]) as response:
                response.read()
                return response.is_success

        return self._session.retrying(f"look for {_short(blob)}", attempt)

    def put_blob(self, blob: Descriptor, chunks: Callable[[], Iterable[bytes]]) -> bool:
        """Uploads it unless the registry has it, and says whether it did. A retry calls `chunks` anew."""
        if self.has_blob(blob):
            return False
        self._uploader.send(blob, chunks, lambda: self.has_blob(blob))
        return True

    def put_bytes(self, data: bytes, media_type: str) -> Descriptor:
        self.put_blob(blob := describe(media_type, data), lambda: [data])
        return blob

    def put_file(self, path: Path, media_type: str) -> Descriptor:
        blob = Descriptor(
            media_type=media_type, digest=f"sha256:{sha256_file(path)}", size=path.stat().st_size
        )
        self.put_blob(blob, lambda: file_chunks(path))
        return blob

    def chunks(self, blob: Descriptor) -> Iterator[bytes]:
        """The blob's bytes, resumed if cut. Trust them only once the last has come with no error."""
        return verified(self._resumed(blob), blob, lambda: self._wrong(blob.digest))

    def _resumed(self, blob: Descriptor) -> Iterator[bytes]:
        have, stream = 0, self._from(blob, 0)

        def read() -> bytes:
            nonlocal stream
            try:
                return next(stream)
            except (httpx.RequestError, Transient):
                stream = self._from(blob, have)
                raise

        while have < blob.size:
            yield (chunk := self._session.retrying(f"download {_short(blob)}", read))
            have += len(chunk)
        # Reading to the end frees the connection, and shows a blob that is too long.
        with contextlib.suppress(httpx.RequestError, Transient):
            yield from stream if have else ()

    def _from(self, blob: Descriptor, start: int) -> Iterator[bytes]:
        """One request's bytes. A reader that wants more than it has gets `Transient`."""
        headers = {"Range": f"bytes={start}-"} if start else {}
        with self._session.request("GET", f"blobs/{blob.digest}", headers=headers) as response:
            skip = 0 if response.status_code == 206 else start
            for chunk in response.iter_bytes():
                check_interrupt()
                if chunk[skip:]:
                    yield chunk[skip:]
                skip = max(0, skip - len(chunk))
        raise Transient("it ended early")

    def read_range(self, blob: Descriptor, start: int, size: int) -> bytes | None:
        """A stretch of the blob, not verified. None if the registry serves only whole blobs."""

        def attempt() -> bytes | None:
            headers, data = {"Range": f"bytes={start}-{start + size - 1}"}, bytearray()
            with self._session.request(
                "GET", f"blobs/{blob.digest}", headers=headers, also=[416]
            ) as response:
                if response.status_code != 206:
                    return None
                for chunk in response.iter_bytes():
                    check_interrupt()
                    data += chunk
                    if len(data) > size:
                        return None
            return bytes(data)

        return self._session.retrying(f"download {_short(blob)}", attempt)

    def download(self, blob: Descriptor, path: Path) -> None:
        """Writes the file whole and verified, or not at all."""
        with replacing(path) as staged, staged.open("wb") as out:
            out.writelines(self.chunks(blob))

    def read(self, small: Descriptor) -> bytes:
        """The manifest, index or configuration that a descriptor names."""
        if small.size > MAX_DOCUMENT:
            raise RegistryError(
                f"{self.reference.at(small.digest)} is over the limit of {MAX_DOCUMENT} bytes."
            )
        if small.media_type not in (*INDEXES, *MANIFESTS):
            return b"".join(self.chunks(small))
        if (found := self.get_manifest(small.digest)) is None:
            raise RegistryError(
                f"{self.reference.at(small.digest)} is missing.", remedy="Push the image again."
            )
        return found.data


def connect(
    reference: Reference | str,
    *,
    plain_http: bool = False,
    credentials: Credentials | None = None,
    push: bool = False,
    typed: bool = False,
) -> Registry:
    """Uses HTTPS, or HTTP if asked or on loopback. The user's stored login is read when the registry asks.

    With `push`, the first token is already one for pushing. Quay makes a new repository when it gives such a
    token, and until then refuses every read.

    `typed` says that the user named this registry in the command, so that a login with no host may go to it.
    """
    parsed = parse_reference(reference) if isinstance(reference, str) else reference
    spare = untied_credentials() if typed else None
    return Registry(
        Session(http.client(), parsed, plain_http=plain_http, credentials=credentials, push=push, spare=spare)
    )
