"""OCI's JSON documents, as layouts and registries hold them. Docker's older names for them are read too."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel, to_pascal

from envkit.in_image.root.oci_writer import canonical
from envkit.model.platforms import NAMES, Cpu
from envkit.support.errors import EnvkitError, InputError
from envkit.support.files import MIB

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
INDEXES = (INDEX, "application/vnd.docker.distribution.manifest.list.v2+json")
MANIFESTS = (MANIFEST, "application/vnd.docker.distribution.manifest.v2+json")
CONFIGS = (CONFIG, "application/vnd.docker.container.image.v1+json")
SIF_CONFIG = "application/vnd.sylabs.sif.config.v1+json"
SIF_LAYER = "application/vnd.sylabs.sif.layer.v1.sif"
EMPTY = "application/vnd.oci.empty.v1+json"
TITLE = "org.opencontainers.image.title"

DIGEST = r"sha256:[0-9a-f]{64}"
MAX_DOCUMENT = 8 * MIB
_MAX_MANIFESTS = 256


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Document(BaseModel):
    """Keys that envkit does not know are kept, since other tools write these documents too."""

    model_config = ConfigDict(
        frozen=True, extra="allow", alias_generator=to_camel, validate_by_name=True, defer_build=True
    )

    @classmethod
    def parse(cls, data: bytes, origin: object) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            problem = error.errors()[0]
            key = "".join(f"{part}: " for part in problem["loc"])
            raise InputError(f"{origin} is not a valid OCI image: {key}{problem['msg']}.") from None

    def encode(self) -> bytes:
        return canonical(self.model_dump(mode="json", by_alias=True, exclude_none=True))


class Platform(Document):
    architecture: str = ""
    os: str = "linux"

    @property
    def cpu(self) -> Cpu | None:
        found = (
            cpu for cpu, names in NAMES.items() if (self.os, self.architecture) == ("linux", names.debian)
        )
        return next(found, None)


def platform_of(cpu: Cpu) -> Platform:
    return Platform(architecture=NAMES[cpu].debian)


class Descriptor(Document):
    media_type: str
    digest: Annotated[str, Field(pattern=f"^{DIGEST}$")]
    size: int = Field(ge=0)
    platform: Platform | None = None
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None


def describe(media_type: str, data: bytes, **more: Any) -> Descriptor:
    return Descriptor(media_type=media_type, digest=digest_of(data), size=len(data), **more)


class Index(Document):
    schema_version: int = 2
    media_type: str = INDEX
    manifests: tuple[Descriptor, ...]


class Manifest(Document):
    schema_version: int = 2
    media_type: str = MANIFEST
    config: Descriptor
    layers: tuple[Descriptor, ...]
    artifact_type: str | None = None
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None

    @property
    def sif(self) -> Descriptor | None:
        """The SIF that this manifest carries, if it is such an artifact."""
        return next(
            (it for it in self.layers if it.media_type.startswith("application/vnd.sylabs.sif.")), None
        )


class Process(Document):
    model_config = ConfigDict(alias_generator=to_pascal)

    env: tuple[str, ...] | None = None
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    labels: dict[str, str] | None = None
    working_dir: str | None = None


class ImageConfig(Platform):
    config: Process | None = None

    @property
    def env(self) -> dict[str, str]:
        return dict(line.partition("=")[::2] for line in (self.config and self.config.env) or ())


def verified(
    chunks: Iterable[bytes], blob: Descriptor, failure: Callable[[], EnvkitError]
) -> Iterator[bytes]:
    """The same chunks. If they are not `blob`, the error comes in place of the last one."""
    digest, size, held = hashlib.sha256(), 0, b""
    for chunk in filter(None, chunks):
        if (size := size + len(chunk)) > blob.size:
            raise failure()
        digest.update(chunk)
        if held:
            yield held
        held = chunk
    if (size, f"sha256:{digest.hexdigest()}") != (blob.size, blob.digest):
        raise failure()
    yield held


def _with_platform(image: Descriptor, read: Callable[[Descriptor], bytes], origin: object) -> Descriptor:
    blob = Manifest.parse(read(image), origin).config
    if blob.media_type not in (*CONFIGS, SIF_CONFIG):
        return image
    config = ImageConfig.parse(read(blob) or b"{}", origin)
    platform = Platform(architecture=config.architecture, os=config.os)
    return image.model_copy(update={"platform": platform}) if config.architecture else image


def images_under(
    top: Iterable[Descriptor], read: Callable[[Descriptor], bytes], origin: object
) -> list[Descriptor]:
    """The manifests that `top` leads to through any indexes, each with its platform if it has one."""
    found: dict[str, Descriptor] = {}
    queue = list(top)
    for count, entry in enumerate(queue):
        if count >= _MAX_MANIFESTS:
            raise InputError(f"{origin} has more than the limit of {_MAX_MANIFESTS} manifests.")
        if entry.media_type in INDEXES:
            queue += Index.parse(read(entry), origin).manifests
        elif entry.media_type in MANIFESTS and entry.digest not in found:
            found[entry.digest] = entry if entry.platform else _with_platform(entry, read, origin)
    return list(found.values())


def cpu_of(image: Descriptor) -> Cpu | None:
    return image.platform.cpu if image.platform else None


def choose_image(images: list[Descriptor], cpu: Cpu | None, host: Cpu, origin: object) -> Descriptor:
    """The image for `cpu`. With none asked for, the host's if it is there, else the only one."""
    by_cpu = {cpu_of(image): image for image in reversed(images)}
    cpus = sorted(filter(None, by_cpu))
    if len(images) == 1 and images[0].platform is None:
        return images[0]
    wanted = cpu or (cpus[0] if len(cpus) == 1 else host)
    if wanted not in by_cpu:
        raise InputError(
            f"{origin} has no Linux image for {wanted}." + (f" It has {', '.join(cpus)}." if cpus else ""),
            remedy=f"Use --platform {cpus[0]}, or build and push one for {wanted}." if cpus else "",
        )
    return by_cpu[wanted]
