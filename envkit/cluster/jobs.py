"""The steps from an image to a job on a cluster."""

import logging
import shlex
import typing
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envkit.check.check_report import Report
from envkit.check.checks import Selection
from envkit.cluster.check import check_nodes
from envkit.cluster.failure import explain_job
from envkit.cluster.image import FORMATS, image_for_job, keep_inputs
from envkit.cluster.review import review_job
from envkit.cluster.schedulers import SCHEDULERS
from envkit.cluster.schedulers.interface import require, require_word
from envkit.cluster.script import Job, Launch, job_script
from envkit.cluster.settings import ClusterSettings, JobSettings, run_part
from envkit.cluster.site import load_site, load_slurm_site
from envkit.container.description import describe
from envkit.container.options import RunOptions, read_settings
from envkit.diagnose.explain import Diagnosis
from envkit.images.interface import AnyImage
from envkit.model.config import Site
from envkit.overlays.laying import lay_over
from envkit.support.errors import InputError
from envkit.support.files import write_text

log = logging.getLogger(__name__)

_CHOICES = ("scheduler", "runtime", "network")
_TEXTS = ("account", "queue", "time", "group", "filesystems")


@dataclass(frozen=True)
class Submitted:
    script: str
    path: Path | None
    """Where the script was written, if anywhere."""
    image: Path
    job: str | None = None
    """The scheduler's id for it, if it was submitted."""
    status: int | None = None
    """Its exit status, if envkit waited for it."""
    log: Path | None = None
    """Its output, if envkit waited for it and it failed."""
    diagnosis: Diagnosis | None = None
    """What `envkit explain` makes of that failure."""


def site_for(source: AnyImage, settings: ClusterSettings, *, slurm: bool = False) -> Site:
    """The site's profile, with the settings laid over it."""
    config, name = source.cache.config, settings.get("site")
    given: dict[str, Any] = dict(settings)
    overrides = {key: given.get(key) for key in (*_TEXTS, "gpus_per_node")}
    overrides |= {key: given[key].lower() for key in _CHOICES if given.get(key)}
    overrides["directives"] = (*load_site(config, name).directives, *settings.get("directives", ()))
    return (load_slurm_site if slurm else load_site)(config, name, **overrides)


def make_job(source: AnyImage, command: Sequence[str], settings: JobSettings) -> Submitted:
    if ignored := [name for name in ("pwd", "runner") if settings.get(name)]:
        raise TypeError(f"A job takes no '{ignored[0]}'. It starts in this folder, under the site's runtime.")
    options = read_settings(run_part(settings, JobSettings), on_this_host=False)
    out, wait = settings.get("out"), settings.get("wait", False)
    path, submit = None if out is None else Path(out), settings.get("submit") or wait
    if path and path.is_dir():
        raise InputError(f"--out {out} is a folder.", remedy="Name a file.")
    site = site_for(source, settings)
    scheduler = SCHEDULERS[site.scheduler]
    if submit:
        require(scheduler.PROGRAM)
    source, options = lay_over(source, options)
    image = image_for_job(source, site)
    if not (words := tuple(command) or image.info.command):
        raise InputError(
            "The job has no command.", remedy="Give one after --, or set `command` in the definition."
        )
    name, launch = (
        require_word(settings.get("name", "envkit"), "job name"),
        _launch(settings.get("launch", "node")),
    )
    container = describe(image.info, options, source.cache.config)
    job = Job(words, container, name, settings.get("nodes", 1), settings.get("cpus_per_node"), launch=launch)
    script = job_script(job, image, site)
    review_job(job, image, site, source.cache)
    if submit:
        source.file(FORMATS[site.runtime])
    elif image.lock and not image.path.exists():
        keep_inputs(source.builder(), image.lock)
        log.warning("The job will build the image first. To do that now: %s", shlex.join(image.build))
    if path:
        write_text(path, script)
        path.chmod(path.stat().st_mode | 0o100)
    written = Submitted(script, path, image.path)
    if not wait:
        return replace(written, job=scheduler.submit(script) if submit else None)
    number, status = scheduler.submit_and_wait(script)
    if not status:
        return replace(written, job=number, status=status)
    output, diagnosis = explain_job(scheduler.outcome(number, name, site))
    return replace(written, job=number, status=status, log=output, diagnosis=diagnosis)


def _launch(text: str) -> Launch:
    ways: tuple[Launch, ...] = typing.get_args(Launch)
    for way in ways:
        if way == text.lower():
            return way
    raise InputError(f"Unknown way to launch: '{text}'.", remedy=f"Use one of {', '.join(ways)}.")


def check_in_job(
    source: AnyImage, site: Site, nodes: int, options: RunOptions, selection: Selection
) -> Report:
    if options.runner:
        raise InputError("--runner does not go with --slurm.", remedy="Set `runtime` in the site profile.")
    require("srun")
    source, options = lay_over(source, options)
    image = image_for_job(source, site)
    source.file(FORMATS[site.runtime])
    container = describe(image.info, options, source.cache.config)
    return check_nodes(image, source.cache, site, nodes, container, selection)
