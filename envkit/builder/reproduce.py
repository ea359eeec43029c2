"""`envkit verify`: is this file what the lock inside it builds?"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.formats import sif
from envkit.formats.apptainer import Launch
from envkit.formats.contents import Contents, contents_of_file, contents_of_layout, contents_of_trees
from envkit.formats.convert import sif_from_layout
from envkit.formats.image_files import image_compression, image_kind, read_image_file, read_image_info
from envkit.formats.oci_layout import Layout
from envkit.formats.squashfs.compression import CODECS
from envkit.formats.tree import tree_entries
from envkit.in_image.common.layout import IMAGE_LOCK
from envkit.model.image_info import ImageInfo
from envkit.model.lock_file import parse_lock
from envkit.model.locked import Locked, choose_platform
from envkit.model.manifests import cpu_of
from envkit.model.platforms import Cpu
from envkit.store.assembled import Assembled
from envkit.store.cache import Cache
from envkit.store.layers import write_layout
from envkit.store.packing import Format, write_file
from envkit.support.errors import InputError
from envkit.support.files import remove, sha256_file
from envkit.support.version import __version__
from envkit.support.wording import some

RELEASE_LABEL = "envkit.release"
_ENVKIT = "envkit"
"""The name of the tree with the files that envkit itself writes."""


@dataclass(frozen=True)
class Verdict:
    reproduced: bool
    reason: str
    """`identical`, `converted`, `signed`, `files`, `packaging`, `release`, `damaged` or `missing-source`."""
    message: str
    platform: Cpu
    lock_digest: str
    differences: list[str] = field(default_factory=list)
    """Paths in the image. For a damaged OCI layout they are its blobs."""
    packages: dict[str, str] = field(default_factory=dict)
    """The package of each of those paths. A path that the rebuilt image lacks has none."""
    missing_sources: list[str] = field(default_factory=list)


def _missing_sources(builder: Builder) -> list[str]:
    missing = []
    for file in builder.plan.downloads():
        if file.origin == "local":
            try:
                builder.downloader.fetch(file)
            except (FileNotFoundError, NotADirectoryError, InputError):
                missing.append(file.path)
    return sorted(missing)


def _damaged_blobs(layout: Layout, cpu: Cpu) -> list[str]:
    manifest = layout.manifest(layout.image(cpu))
    paths = {layout.blob_path(blob): blob.digest for blob in (manifest.config, *manifest.layers)}
    return [
        str(path.relative_to(layout.path))
        for path, digest in paths.items()
        if not path.is_file() or f"sha256:{sha256_file(path)}" != digest
    ]


def _forms(path: Path, image: Assembled, cache: Cache, scratch: Path) -> Iterator[tuple[str, Path, str]]:
    """Each file that envkit makes of the image in the format of `path`, with its reason and digest."""
    kind, found = image_kind(path), image_compression(path)
    for compression in (name for name in CODECS if name == found):
        format: Format = "sif" if kind == "sif" else "squashfs"
        built = scratch / "built"
        yield "identical", built, write_file(image, format, built, cache, compression)
        remove(built)
        if kind == "sif":
            # `pull` converts an OCI image, and stores the same files in another order.
            write_layout(image, scratch / "oci", cache)
            digest = sif_from_layout(Layout(scratch / "oci"), image.info.platform, built, compression)
            yield "converted", built, digest


def _match(path: Path, forms: Iterator[tuple[str, Path, str]]) -> str | None:
    """Tries the next form. Returns the reason if `path` is that file."""
    with contextlib.suppress(StopIteration):
        reason, built, digest = next(forms)
        if path.stat().st_size == built.stat().st_size and f"sha256:{sha256_file(path)}" == digest:
            return reason
        if sif.is_sif(path) and sif.is_signed_copy(path, built):
            return "signed"
    return None


def _differences(expected: Contents, found: Contents) -> list[str]:
    return sorted(path for path in expected.keys() | found.keys() if expected.get(path) != found.get(path))


def _compare(path: Path, image: Assembled, cache: Cache, scratch: Path) -> tuple[str, list[str]]:
    """The reason, and the paths that differ."""
    cpu = image.info.platform
    if image_kind(path) == "oci":
        layout = Layout(path)
        if write_layout(image, scratch / "oci", cache) == layout.image(cpu).digest:
            return "identical", []
        paths = _differences(contents_of_trees(image.trees, None), contents_of_layout(layout, cpu))
        return "files" if paths else "packaging", paths
    forms = _forms(path, image, cache, scratch)
    if reason := _match(path, forms):
        return reason, []
    if paths := _differences(contents_of_trees(image.trees, Launch.of(image.info)), contents_of_file(path)):
        return "files", paths
    return _match(path, forms) or "packaging", []


def _packages(paths: list[str], image: Assembled, expected_extras: Contents) -> dict[str, str]:
    wanted = set(paths)
    owners = dict.fromkeys(wanted & expected_extras.keys(), _ENVKIT)
    for tree in image.trees:
        owners |= {f"/{it.path}": tree.name for it in tree_entries(tree) if f"/{it.path}" in wanted}
    return dict(sorted(owners.items()))


_MESSAGES = {
    "identical": "Its lock builds this image, byte for byte.",
    "converted": "Its lock builds this image, byte for byte, as `envkit pull` converts it.",
    "signed": "Its lock builds this image, byte for byte. A signature was added, which is not checked.",
    "files": "These paths are not what its lock builds.",
    "packaging": "Its files are those that its lock builds, but the bytes around them are not. Another tool "
    "packed it, or its headers or settings were changed.",
}


def _judge(path: Path, info: ImageInfo, image: Assembled, cache: Cache, scratch: Path) -> Verdict:
    reason, paths = _compare(path, image, cache, scratch)
    packages = _packages(paths, image, contents_of_trees([], Launch.of(image.info)))
    reproduced, message = reason not in ("files", "packaging"), _MESSAGES[reason]
    release = info.labels.get(RELEASE_LABEL)
    if not reproduced and release != image.info.labels.get(RELEASE_LABEL):
        maker = f"envkit {release}" if release else "an earlier envkit release"
        advice = f"It says that {maker} built it, and this is {__version__}. Verify it with that release."
        if all(packages.get(it) == _ENVKIT for it in paths):
            reason, message = (
                "release",
                "Every package's files match. Only what envkit itself writes differs.",
            )
        message += f" {advice}"
    return Verdict(reproduced, reason, message, image.info.platform, image.info.lock_digest, paths, packages)


def verify_image(path: Path, cache: Cache, *, platform: str | None = None, sources: Path = Path()) -> Verdict:
    """`sources` is the folder in which the lock lay, since it names local sources from there."""
    if image_kind(path) == "folder":
        raise InputError(f"{path} is a folder.", remedy="Give a SIF, a squashfs or an OCI layout.")
    if image_kind(path) == "oci":
        layout = Layout(path)
        cpu = cpu_of(layout.image(platform))
        assert cpu, "a layout lists only images for a known CPU"
        if damaged := _damaged_blobs(layout, cpu):
            return Verdict(False, "damaged", "These blobs do not match their digests.", cpu, "", damaged)
    info = read_image_info(path, platform)
    text = read_image_file(path, IMAGE_LOCK, platform).decode(errors="replace")
    try:
        lock = parse_lock(text, IMAGE_LOCK)
    except InputError as error:
        message = f"Its lock cannot be read: {error.message}"
        return Verdict(False, "damaged", message, info.platform, "", [IMAGE_LOCK], {IMAGE_LOCK: _ENVKIT})
    locked = Locked(path.stem, lock, sources.resolve() / f"{path.stem}.lock", foreign=True)
    cpu = choose_platform(lock, info.platform)
    builder = Builder(locked, cpu, cache).distrusting()
    with cache.in_use(), cache.scratch("verify") as scratch:
        if missing := _missing_sources(builder):
            message = (
                f"It cannot be rebuilt: the local source {some(missing)} is missing or has changed. "
                "Give the folder of its definition with --sources. Only that folder and its git repository "
                "are read; for a source elsewhere, build the definition here first."
            )
            digest = f"sha256:{lock.digest}"
            return Verdict(False, "missing-source", message, cpu, digest, missing_sources=missing)
        return builder.use_image(lambda image: _judge(path, info, image, cache, scratch), audit=False)
