"""The image file that a job's nodes start."""

import sys
from dataclasses import dataclass
from pathlib import Path

from envkit.container.folders import paths_in
from envkit.diagnose.doctor.needs import Needs
from envkit.images.interface import AnyImage
from envkit.model import fabrics
from envkit.model.config import Site
from envkit.model.image_info import ImageInfo
from envkit.model.lock import Lock
from envkit.store.cache import Cache
from envkit.store.packing import Format
from envkit.support.errors import InputError

FORMATS: dict[str, tuple[Format, ...]] = {
    "apptainer": ("sif", "squashfs"),
    "pyxis": ("squashfs",),
    "container-engine": ("squashfs",),
    "podman-hpc": ("oci",),
}
"""What each runtime starts. A stack is built in the first."""


@dataclass(frozen=True)
class JobImage:
    path: Path
    """No later build replaces it."""
    info: ImageInfo
    lock: Lock
    needs: Needs
    original: Path
    """The user's own file, for a script that outlives `path`."""
    build: tuple[str, ...] = ()
    """The command that makes `path`, if it is a stack's."""

    @property
    def has_nccl(self) -> bool:
        return self.needs.may_have(fabrics.table().nccl_packages)

    @property
    def mpi(self) -> str:
        """The interface through which srun starts the image's MPI, if its lock shows one."""
        packages = self.needs.packages or ()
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
    formats = FORMATS[site.runtime]
    if (original := image.place(formats)) is None:
        raise InputError(
            f"{site.runtime} jobs start an image in the {formats[0]} format, and {image.path} is not one.",
            remedy=f"Give the stack instead, or make one with `envkit build STACK --format {formats[0]}`.",
        )
    words = image.build_words(formats)
    build = (*envkit_command(image.cache), *words) if words else ()
    return JobImage(
        image.frozen().place(formats) or original,
        image.info,
        image.locked.lock,
        image.needs(),
        original,
        build,
    )


def own_paths(image: AnyImage, path: Path) -> list[str]:
    """What the image has where a host may have data. `path` is its file, which may not be built yet."""
    if path.is_file():
        return paths_in(path)
    if image.locked.lock.bases:
        with image.opened() as root:
            return paths_in(root)
    return ["/".join(file.target.split("/")[:3]) for file in image.locked.lock.added_files]
