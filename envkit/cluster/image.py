"""The image file that a job's nodes start."""

import sys
from dataclasses import dataclass
from pathlib import Path

from envkit.cache import Cache
from envkit.config import Site
from envkit.errors import InputError
from envkit.image.info import ImageInfo
from envkit.image.open import image_kind, read_image_info
from envkit.image.pack import Format
from envkit.platforms import host_cpu

ENVKIT = (sys.executable, "-m", "envkit")


@dataclass(frozen=True)
class JobImage:
    path: Path
    info: ImageInfo
    build: tuple[str, ...] = ()
    """The command that makes `path`, if it is a stack's."""


def job_image(reference: str, cache: Cache, site: Site, platform: str | None, *, build: bool) -> JobImage:
    """A file is used where it lies. A stack's is in the cache, named by its content."""
    format: Format = "squashfs" if site.runtime == "pyxis" else "sif"
    if kind := image_kind(reference):
        if kind not in (format, "squashfs"):
            raise InputError(
                f"{site.runtime} jobs start a {format} image, and {reference} is not one.",
                remedy=f"Give the stack instead, or make one with `envkit build STACK --format {format}`.",
            )
        return JobImage(Path(reference).resolve(), read_image_info(Path(reference), platform))

    from envkit.build import build as build_images
    from envkit.plan import make_plan
    from envkit.project import choose_platform, open_locked

    locked = open_locked(reference, cache)
    cpu = choose_platform(locked.lock, platform)
    info = make_plan(locked.lock, cpu, host_cpu()).info
    folder = cache.folder("images") / info.id
    path = folder / f"{locked.name}-{cpu}.{format}"
    if build:
        build_images(locked, cpu, cache, [format], folder)
        cache.touch(folder)
    words = (
        "build",
        str(locked.path.resolve()),
        f"--platform={cpu}",
        f"--format={format}",
        f"--out={folder}",
    )
    return JobImage(path, info, ("env", f"ENVKIT_CACHE_DIR={cache.config.cache_dir}", *ENVKIT, *words))
