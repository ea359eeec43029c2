"""From what a user calls an image to a root and a runner that can start it."""

import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from envkit import progress
from envkit.cache import Cache
from envkit.errors import BuildError
from envkit.image.info import ImageInfo
from envkit.image.open import image_kind, open_image, read_image_info
from envkit.inside import layout
from envkit.lock.file import read_lock
from envkit.platforms import host_cpu
from envkit.run.apptainer import Apptainer
from envkit.run.options import RunOptions
from envkit.run.sandbox import Bind, Runner, Sandbox
from envkit.run.select import select_runner
from envkit.tools import Tools

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    info: ImageInfo
    root: Path
    """A folder, or a SIF that runs as it is."""
    runner: Runner
    emulator: Bind | None = None


def prepare(reference: str, cache: Cache, options: RunOptions) -> Prepared:
    wanted, kind = options.runner or cache.config.runner, image_kind(reference)
    if kind == "sif" and wanted in (None, "apptainer"):
        info, sif = read_image_info(Path(reference), options.platform), Path(reference).resolve()
        if info.platform == host_cpu() and (apptainer := _apptainer_for(sif, cache)):
            return Prepared(info, sif, apptainer)
    image = open_image(reference, cache, options.platform)

    def tools(*, offline: bool) -> Tools:
        return Tools(read_lock(image.root / layout.IMAGE_LOCK.lstrip("/")), cache, offline=offline)

    # A compute node may have no network, so a download is the last way to get bubblewrap.
    runner = select_runner(
        cache,
        lambda: tools(offline=True).bwrap(),
        name=wanted,
        isolated=False,
        last_bwrap=lambda: tools(offline=False).bwrap(),
    )
    if image.info.platform != host_cpu():
        from envkit.image.root import emulated_root

        emulator = Bind(tools(offline=False).emulator(), layout.EMULATOR)
        return Prepared(image.info, emulated_root(image.root, image.info.platform, cache), runner, emulator)
    if runner.name == "docker" and kind in (None, "oci"):
        runner = _loaded_into_docker(reference, image.root.name, image.info, cache)
    return Prepared(image.info, image.root, runner)


def _apptainer_for(sif: Path, cache: Cache) -> Apptainer | None:
    if os.environ.get("APPTAINER_UNSQUASH"):
        return None  # Apptainer would unpack it at every start, where the cache does so once.
    try:
        runner = Apptainer(cache)
    except BuildError:
        return None
    with tempfile.TemporaryFile() as output:
        if runner.run(Sandbox(sif, ("/bin/true",), isolated=False), output) == 0:
            return runner
        output.seek(0)
        said = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    log.warning("Apptainer cannot start %s as it is, so it is unpacked: %s", sif.name, said)
    return None


def _loaded_into_docker(reference: str, key: str, info: ImageInfo, cache: Cache) -> Runner:
    from envkit.build import assemble
    from envkit.image.oci import docker_archive
    from envkit.image.pack import pack
    from envkit.project import open_locked
    from envkit.run.docker import Docker

    docker = Docker(cache, image=f"envkit:{info.id}-{key[-12:]}")
    if not docker.has(docker.image):
        with cache.scratch("load") as scratch, progress.step("Loading the image into Docker") as step:
            source = Path(reference)
            if image_kind(reference) is None:
                source = scratch / "oci"
                built = assemble(open_locked(reference, cache), info.platform, cache)
                pack(built.assembled, "oci", source, cache)
            docker.load(docker_archive(source, docker.image, info.platform))
            step.summary = f"Loaded {docker.image} into Docker"
    return docker
