"""The image file that a job's nodes start."""

import sys
from dataclasses import dataclass
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.diagnose.doctor.needs import Needs
from envkit.images.interface import AnyImage
from envkit.model import fabrics
from envkit.model.config import Site
from envkit.model.image_info import ImageInfo
from envkit.model.lock_file import write_lock
from envkit.store.cache import Cache
from envkit.store.packing import Format
from envkit.support.errors import InputError
from envkit.support.files import sha256_file

FORMATS: dict[str, tuple[Format, ...]] = {
    "apptainer": ("sif", "squashfs"),
    "pyxis": ("squashfs",),
    "container-engine": ("squashfs",),
    "podman-hpc": ("oci",),
}
"""What each runtime starts. A stack is built in the first."""


@dataclass(frozen=True)
class JobLock:
    """The lock that a job was written from."""

    path: Path
    sha256: str
    copy: Path


@dataclass(frozen=True)
class JobImage:
    path: Path
    info: ImageInfo
    build: tuple[str, ...] = ()
    """The command that makes `path`, if it is a stack's."""
    lock: JobLock | None = None
    needs: Needs | None = None

    @property
    def has_nccl(self) -> bool:
        return self.needs is None or self.needs.may_have(fabrics.table().nccl_packages)

    @property
    def mpi(self) -> str:
        """The interface through which srun starts the image's MPI, if its lock shows one."""
        packages = (self.needs and self.needs.packages) or ()
        interfaces = fabrics.table().mpi.items()
        return next((kind for start, kind in interfaces if any(p.startswith(start) for p in packages)), "")


def envkit_command(cache: Cache) -> tuple[str, ...]:
    """This envkit, with this cache."""
    # `env` would take a program with `=` in its path for a variable.
    guard = ("sh", "-c", 'exec "$@"', "sh") if "=" in sys.executable else ()
    offline = ["ENVKIT_OFFLINE=1"] if cache.offline else []
    return (
        "env",
        f"ENVKIT_CACHE_DIR={cache.config.cache_dir}",
        *offline,
        *guard,
        sys.executable,
        "-m",
        "envkit",
    )


def image_for_job(image: AnyImage, site: Site) -> JobImage:
    """Nothing is built yet."""
    formats, lock = FORMATS[site.runtime], image.reference.resolve()
    if (path := image.place(formats)) is None:
        raise InputError(
            f"{site.runtime} jobs start an image in the {formats[0]} format, and {image.path} is not one.",
            remedy=f"Give the stack instead, or make one with `envkit build STACK --format {formats[0]}`.",
        )
    if image.path:
        return JobImage(path, image.info, needs=image.needs())
    words = ("build", str(lock), f"--platform={image.info.platform}", f"--format={formats[0]}")
    return JobImage(
        path,
        image.info,
        (*envkit_command(image.cache), *words, f"--out={path.parent}"),
        JobLock(lock, sha256_file(lock), path.with_name(f"{image.locked.name}.lock")),
        image.needs(),
    )


def keep_inputs(builder: Builder, lock: JobLock) -> None:
    """Saves the lock and its local files, so that the job can build this image after they have changed."""
    with builder.cache.in_use():
        builder.downloader.fetch_all(file for file in builder.plan.downloads() if file.origin == "local")
        write_lock(builder.lock, lock.copy)
