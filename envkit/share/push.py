"""`envkit push`: blobs first and the tag last, so that a failed push changes no tag."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from envkit.model.manifests import CONFIG, INDEX, Descriptor, Index, Manifest, cpu_of, describe, images_under
from envkit.model.platforms import Cpu
from envkit.net.registry.client import Registry, connect
from envkit.net.registry.reference import Reference
from envkit.net.registry.referrers import Attachment, attach
from envkit.net.registry.session import RefusedError, RegistryError
from envkit.share.outgoing import Outgoing, PushFormat
from envkit.support import parallel, progress
from envkit.support.errors import FetchError, InputError
from envkit.support.files import human_size

log = logging.getLogger(__name__)

UPLOADS = 3
_LARGEST_BLOBS = {"ghcr.io": 10 << 30}


@dataclass(frozen=True)
class PushedImage:
    platform: Cpu
    format: PushFormat
    digest: str
    path: Path


@dataclass(frozen=True)
class Attached:
    platform: Cpu
    type: str
    digest: str


@dataclass(frozen=True)
class Pushed:
    digest: str
    """Of what the tag now names: the one image's manifest, or the index of several."""
    reference: str
    """By that digest."""
    path: Path
    images: list[PushedImage]
    uploaded: list[str]
    skipped: list[str]
    """Blobs that the registry had already."""
    uploaded_bytes: int
    attachments: list[Attached] = field(default_factory=list)


def _upload(registry: Registry, images: list[Outgoing]) -> tuple[list[Descriptor], list[Descriptor]]:
    """The blobs that were sent, and those that were there."""
    blobs = list({blob.digest: (blob, chunks) for image in images for blob, chunks in image.blobs}.values())
    blobs.sort(key=lambda item: -item[0].size)
    done: dict[str, int] = {blob.digest: 0 for blob, _ in blobs}

    def advance(blob: Descriptor, position: int) -> None:
        done[blob.digest] = position
        step.done = sum(done.values())

    def send(item: tuple[Descriptor, Callable[[], Iterable[bytes]]]) -> bool:
        blob, chunks = item

        def watched() -> Iterable[bytes]:
            position = 0
            for chunk in chunks():
                advance(blob, position := position + len(chunk))
                yield chunk

        needed = registry.put_blob(blob, watched)
        advance(blob, blob.size)
        return needed

    with progress.step(
        f"Pushing to {registry.reference.host}", sum(blob.size for blob, _ in blobs), "bytes"
    ) as step:
        needed = parallel.each(send, blobs, UPLOADS)
        sent = [blob for (blob, _), was_sent in zip(blobs, needed, strict=True) if was_sent]
        step.summary = (
            f"Uploaded {len(sent)} of {len(blobs)} blobs ({human_size(sum(it.size for it in sent))})"
        )
    return sent, [blob for blob, _ in blobs if blob not in sent]


def _others_at_tag(registry: Registry, images: list[Outgoing]) -> list[Descriptor]:
    """The images for other CPUs that the tag has now, and that can share an index with these."""
    reference, kept = registry.reference, []
    top = registry.get_manifest(reference.target)
    for other in images_under([top.descriptor], registry.read, reference) if top else []:
        platform = other.platform
        if platform is None or platform.os == "unknown" or cpu_of(other) in [image.cpu for image in images]:
            continue
        name = cpu_of(other) or platform.architecture
        if (Manifest.parse(registry.read(other), reference).sif is None) != (images[0].format == "oci"):
            raise InputError(
                f"{reference} would lose its {name} image: a tag holds SIFs or OCI images, not both.",
                remedy=f"Use another tag, such as {reference.target}-{images[0].format}, or add --replace.",
            )
        kept.append(other)
    return kept


def _kept(registry: Registry, images: list[Outgoing]) -> list[Descriptor]:
    try:
        return _others_at_tag(registry, images)
    except FetchError as error:
        message = f"Cannot add to what {registry.reference} holds now. {error.message}"
        raise RegistryError(message, remedy="Push again, or overwrite the tag with --replace.") from None


def _require_fitting(images: list[Outgoing], host: str) -> None:
    largest = max(blob.size for image in images for blob, _ in image.blobs)
    if largest > (limit := _LARGEST_BLOBS.get(host, largest)):
        raise InputError(
            f"{host} takes layers of up to {limit >> 30} GB, and this has one of {human_size(largest)}.",
            remedy="A SIF is one layer, so push the stack with --format oci, or use another registry.",
        )


def _attach(registry: Registry, image: Outgoing, documents: Iterable[Attachment]) -> list[Attached]:
    """Some registries take nothing but images. The image is of use there all the same."""
    attached = []
    for document in documents:
        try:
            digest = attach(registry, image.descriptor, document).digest
        except RefusedError as error:
            log.warning("%s is not attached to the image. %s", document.filename, error.message)
        else:
            attached.append(Attached(image.cpu, document.media_type, digest))
    return attached


def _tag(registry: Registry, images: list[Outgoing], replace: bool) -> str:
    tag = registry.reference.target
    others = [] if replace else _kept(registry, images)
    for other in filter(cpu_of, others):
        log.info("Keeping the %s image that %s already has", cpu_of(other), registry.reference)
    entries = [*(image.descriptor for image in images), *others]
    if len(entries) == 1:
        return registry.put_manifest(tag, images[0].manifest, images[0].media_type).digest
    entries.sort(key=lambda entry: entry.platform.architecture if entry.platform else "")
    digest = registry.put_manifest(tag, Index(manifests=tuple(entries)).encode(), INDEX).digest
    if images[0].format == "sif":
        # `apptainer pull oras://` may take an index's x86_64 entry whatever the host is.
        for entry in filter(cpu_of, entries):
            registry.put_manifest(
                own := f"{tag[:120]}-{cpu_of(entry)}", registry.read(entry), entry.media_type
            )
            log.info("On %s: apptainer pull oras://%s", cpu_of(entry), registry.reference.at(own))
    return digest


def push_images(
    target: Reference,
    found: Iterable[Outgoing],
    *,
    replace: bool,
    plain_http: bool,
    documents: Callable[[Outgoing], Iterable[Attachment]] = lambda _: (),
) -> Pushed:
    """The tag keeps its images for other CPUs, unless `replace`. Each image gets its `documents`."""
    if target.digest:
        raise InputError(f"{target} names a digest, and a push needs a tag.", remedy="Use REGISTRY/NAME:TAG.")
    registry = connect(target, plain_http=plain_http, push=True, typed=True)
    # A wrong address or password should show before a long build, not after it.
    registry.has_blob(describe(CONFIG, b"{}"))
    images = list(found)
    _require_fitting(images, target.host)
    if not replace:
        _kept(registry, images)  # Refuses before the upload. The tag is read again when it is written.
    sent, skipped = _upload(registry, images)
    attachments = []
    for image in images:
        registry.put_manifest(image.descriptor.digest, image.manifest, image.media_type)
        attachments += _attach(registry, image, documents(image))
    digest = _tag(registry, images, replace)
    return Pushed(
        digest=digest,
        reference=str(target.at(digest)),
        path=images[0].path,
        images=[PushedImage(it.cpu, it.format, it.descriptor.digest, it.path) for it in images],
        uploaded=[blob.digest for blob in sent],
        skipped=[blob.digest for blob in skipped],
        uploaded_bytes=sum(blob.size for blob in sent),
        attachments=attachments,
    )
