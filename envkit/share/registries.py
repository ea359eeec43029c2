"""The steps of `push`."""

import hashlib
import json
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from envkit.formats.image_files import read_image_file, read_image_info
from envkit.images.interface import AnyImage
from envkit.in_image.common import layout
from envkit.in_image.root.oci_writer import canonical
from envkit.model.lock_file import parse_lock
from envkit.model.locked import Locked
from envkit.model.manifests import Manifest
from envkit.net.registry.reference import Reference, parse_reference
from envkit.net.registry.referrers import Attachment
from envkit.share.outgoing import Outgoing, PushFormat, from_file
from envkit.share.push import Pushed, push_images
from envkit.store.downloads import Downloader
from envkit.support.errors import InputError

log = logging.getLogger(__name__)

_FORMATS: dict[str | None, PushFormat | None] = {None: None, "oci": "oci", "sif": "sif"}


def _outgoing(source: AnyImage, format: PushFormat | None, scratch: Path) -> Iterable[Outgoing]:
    """One for each CPU that has been built. Building and converting wait until the result is read."""
    for file, known_as in source.sendable(format or "oci", scratch):
        for image in from_file(file, format, source.platform, source.cache, scratch):
            yield replace(image, path=known_as)


def _documents(image: Outgoing, target: Reference, source: AnyImage) -> list[Attachment]:
    """The SBOM and the provenance, from the lock inside the image. Other tools' images have neither."""
    from envkit.export import provenance, sbom
    from envkit.in_image.root import gpu_trim

    assert image.file
    try:
        text = read_image_file(image.file, layout.IMAGE_LOCK, image.cpu)
        lock = parse_lock(text.decode(errors="replace"), f"{image.path}: {layout.IMAGE_LOCK}")
    except InputError as error:
        log.info("No SBOM or provenance is attached. %s", error.message)
        return []
    trimmed = {}
    if read_image_info(image.file, image.cpu).trimmed:
        trimmed = json.loads(read_image_file(image.file, gpu_trim.REPORT, image.cpu))
    name = target.repository.rpartition("/")[2]
    downloader = Downloader.of(source.cache, Locked(name, lock, image.path, foreign=True))
    subjects = {f"{target.host}/{target.repository}": image.descriptor.digest}
    if image.format == "sif":
        subjects["image.sif"] = Manifest.parse(image.manifest, image.path).layers[0].digest
    bill = sbom.bill_of_materials(lock, image.cpu, name, downloader, trimmed)
    statement = provenance.provenance(
        lock, image.cpu, image.format, subjects, hashlib.sha256(text).hexdigest()
    )
    annotations = {"in-toto.io/predicate-type": provenance.PREDICATE}
    return [
        Attachment("sbom.cdx.json", sbom.MEDIA_TYPE, canonical(bill)),
        Attachment("provenance.json", provenance.MEDIA_TYPE, canonical(statement), annotations),
    ]


def push(
    source: AnyImage,
    reference: str,
    format: str | None,
    drop_others: bool,
    plain_http: bool,
    attach: bool = True,
) -> Pushed:
    if (word := format and format.strip().lower()) not in _FORMATS:
        raise InputError(f"Cannot push the format '{format}'.", remedy="Use --format oci or --format sif.")
    if word is None and reference.strip().lower().startswith("oras://"):
        word = "sif"
    source.cache.require_network("A push")
    target = parse_reference(reference)
    with source.cache.in_use(), source.cache.scratch("push") as scratch:
        images = _outgoing(source, _FORMATS[word], scratch)
        return push_images(
            target,
            images,
            replace=drop_others,
            plain_http=plain_http,
            documents=lambda image: _documents(image, target, source) if attach else [],
        )
