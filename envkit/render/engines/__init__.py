"""Builds a stack with the user's own engine, from a folder that `envkit.render` writes."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from envkit.builder.audit import require_working
from envkit.builder.builder import Builder, Packed
from envkit.formats.squashfs.compression import DEFAULT, Compression
from envkit.model.image_info import Unpacked
from envkit.render.addresses import address_words
from envkit.render.contents import origins, plain_name
from envkit.render.engines import apptainer, containers, nix
from envkit.render.engines.formats import write_format
from envkit.render.engines.job import Job, write_secrets
from envkit.render.folder import render
from envkit.store import kinds
from envkit.store.packing import Format
from envkit.store.previous_images import replace_image
from envkit.store.unpacked_images import unpack_image
from envkit.support.errors import InputError
from envkit.support.files import staging
from envkit.support.wording import did_you_mean

log = logging.getLogger(__name__)


class _Engine(NamedTuple):
    find: Callable[[], str]
    """The client's path, once it is known to answer."""
    build: Callable[[str, Job], Path]
    """An OCI layout or a SIF in the job's scratch folder."""


ENGINES = {
    "docker": _Engine(containers.find_docker, containers.build_with_docker),
    "podman": _Engine(containers.find_podman, containers.build_with_podman),
    "apptainer": _Engine(apptainer.find_apptainer, apptainer.build_with_apptainer),
    "nix": _Engine(nix.find_nix, nix.build_with_nix),
}


def build_with_engine(
    engine: str,
    builder: Builder,
    formats: Sequence[Format],
    out: Path | None,
    compression: Compression = DEFAULT,
) -> list[Packed]:
    """Writes `NAME-CPU.FORMAT` for each format, into `out` or else the cache."""
    if engine not in ENGINES:
        raise InputError(
            f"Unknown engine '{engine}'.{did_you_mean(engine, ENGINES)}",
            remedy="Use docker, podman, apptainer or nix.",
        )
    locked, platform, cache = builder.locked, builder.cpu, builder.cache
    cache.require_network("--engine")
    client = ENGINES[engine].find()
    # Planning refuses now what the engine would refuse minutes in.
    plan = builder.plan
    paths, name, images = builder.destinations(formats, out, engine), plain_name(locked.name), []
    for path in paths.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    with (
        cache.in_use(),
        cache.lock("engine", f"{engine}-{name}-{platform}"),
        cache.scratch(engine) as scratch,
    ):
        log_path = cache.folder(kinds.LOGS) / f"{engine}-{name}-{platform}.log"
        job = Job(
            engine,
            name,
            platform,
            scratch / "rendered",
            scratch / "secrets",
            scratch,
            log_path,
            cache.config.jobs,
        )
        render(locked, job.folder, cache, [platform], [plan.host])
        write_secrets(job.secrets, address_words(builder.downloader.addresses, origins(locked.lock)))
        log_path.write_bytes(b"")
        log.info("The log of %s is %s", engine, log_path)
        built = ENGINES[engine].build(client, job)
        builder.compiled |= job.compiled() & {source.name for source in plan.builds}
        unpack_image(built, scratch / "audited", platform)
        require_working(Unpacked(plan.info, scratch / "audited"), cache)
        for kind, path in paths.items():
            with staging(path) as staged:
                digest = write_format(built, platform, kind, staged, compression)
                replace_image(staged, path)
            images.append(Packed(platform, kind, path, digest))
    return images
