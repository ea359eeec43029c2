"""Finding the image for a CPU behind a reference: for `pull`, and for a stack's base image."""

from dataclasses import dataclass
from pathlib import Path

from envkit import progress
from envkit.errors import InputError
from envkit.image.layers import apply_layers
from envkit.image.manifests import CONFIGS, ImageConfig, Manifest, choose_image, cpu_of, images_under
from envkit.image.streams import counted
from envkit.platforms import Cpu, host_cpu
from envkit.registry.client import Registry


@dataclass(frozen=True)
class RemoteImage:
    top: str
    """The digest of what the reference names: an index, or this image's manifest."""
    digest: str
    """Of the manifest for one CPU."""
    cpu: Cpu | None
    """Unknown only for a SIF that another tool pushed."""
    manifest: Manifest
    config: ImageConfig


def resolve_image(registry: Registry, cpu: Cpu | None) -> RemoteImage:
    """The image at the registry's reference. With no `cpu`: the host's if it is there, else the only one."""
    reference = registry.reference
    if (top := registry.get_manifest(reference.target)) is None:
        raise InputError(
            f"{reference.host} has no image {reference.at(reference.target)}.",
            remedy="Check the name and the tag, or push it first.",
        )
    images = images_under([top.descriptor], registry.read, reference)
    image = choose_image(images, cpu, host_cpu(), reference)
    manifest = Manifest.parse(registry.read(image), reference)
    if manifest.sif is None and manifest.config.media_type not in CONFIGS:
        kind = manifest.config.media_type[:100]
        raise InputError(f"{reference} is not a container image or a SIF, but an artifact of type {kind!r}.")
    config = ImageConfig() if manifest.sif else ImageConfig.parse(registry.read(manifest.config), reference)
    return RemoteImage(top.descriptor.digest, image.digest, cpu_of(image), manifest, config)


def unpack_image(registry: Registry, image: RemoteImage, folder: Path) -> None:
    """Streams the image's layers into an empty or absent folder."""
    if image.manifest.sif:
        raise InputError(f"{registry.reference} is a SIF, which has no layers.", remedy="Name an OCI image.")
    blobs = image.manifest.layers
    with progress.step(f"Pulling {registry.reference}", sum(blob.size for blob in blobs)) as step:
        apply_layers((counted(registry.chunks(blob), step) for blob in blobs), folder, registry.reference)
        step.summary = f"Pulled {registry.reference}"
