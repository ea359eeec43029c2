"""Finds a runner that can start an image, and the form of the image that it takes."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envkit.container.options import RunOptions
from envkit.formats.sif import is_sif
from envkit.images.interface import AnyImage
from envkit.in_image.common import layout
from envkit.model.image_info import ImageInfo
from envkit.model.platforms import host_cpu
from envkit.sandbox.apptainer import Apptainer
from envkit.sandbox.engines import failure_reason
from envkit.sandbox.runner import Bind, Runner, Sandbox
from envkit.sandbox.select import select_runner
from envkit.store.cache import Cache
from envkit.store.places import spared_by_systemd
from envkit.store.roots import emulated_root
from envkit.support import progress
from envkit.support.errors import BuildError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    info: ImageInfo
    root: Path
    """A folder, or a SIF that runs as it is."""
    runner: Runner
    emulator: Bind | None = None


@contextlib.contextmanager
def prepared(image: AnyImage, options: RunOptions) -> Iterator[Prepared]:
    with image.cache.in_use():
        if direct := _as_sif(image, options):
            yield direct
            return
        runner = select_runner(image.cache, name=options.runner, isolated=False)
        is_native = image.info.platform == host_cpu()
        # An engine's daemon or setuid helper is another user, who cannot read this user's mount.
        mount = is_native and runner.name in ("bubblewrap", "builtin") and not _must_unpack()
        with image.opened(mount=mount) as root:
            ready = _from_root(image, root, runner)
            with spared_by_systemd(ready.root.parent):
                yield ready


def _must_unpack() -> bool:
    return bool(os.environ.get("APPTAINER_UNSQUASH"))


def _as_sif(image: AnyImage, options: RunOptions) -> Prepared | None:
    """Nothing, unless it is a SIF that Apptainer may and can start as it is."""
    if (options.runner or image.cache.config.runner) not in (None, "apptainer") or _must_unpack():
        return None  # Apptainer would unpack it at every start, where envkit does so once.
    if image.info.platform == host_cpu() and (file := image.start_file()) and is_sif(file):
        runner = _apptainer_for(file, image.cache)
        return Prepared(image.info, file, runner) if runner else None
    return None


def _from_root(image: AnyImage, root: Path, runner: Runner) -> Prepared:
    info, cache = image.info, image.cache
    if info.platform != host_cpu():
        emulator = Bind(image.builder().tools.emulator(), layout.EMULATOR)
        return Prepared(info, emulated_root(root, info.platform, cache), runner, emulator)
    if runner.name == "docker" and image.place(["oci"]):
        runner = _loaded_into_docker(image, f"envkit:{info.id}-{root.parent.name[-12:]}")
    return Prepared(info, root, runner)


def _loaded_into_docker(image: AnyImage, tag: str) -> Runner:
    from envkit.sandbox.docker import Docker
    from envkit.store.layers import docker_archive

    docker = Docker(image.cache, image=tag)
    if not docker.has(tag):
        with image.cache.scratch("load") as scratch, progress.step("Loading the image into Docker") as step:
            layout = next(image.preferring(image.info.platform).sendable("oci", scratch)).file
            docker.load(docker_archive(layout, tag, image.info.platform))
            step.summary = f"Loaded {tag} into Docker"
    return docker


def _apptainer_for(sif: Path, cache: Cache) -> Apptainer | None:
    try:
        runner = Apptainer(cache)
    except BuildError:
        return None
    with tempfile.TemporaryFile() as output:
        if runner.run(Sandbox(sif, ("/bin/true",), isolated=False), output) == 0:
            return runner
        output.seek(0)
        said = failure_reason(output.read())
    log.info("Apptainer cannot start %s as it is, so envkit opens it: %s", sif.name, said)
    return None
