"""The steps from an image to a job on a cluster."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envkit.check.check_report import Report
from envkit.check.checks import Selection
from envkit.cluster.check import check_nodes
from envkit.cluster.failure import explain_job
from envkit.cluster.hooks import LAUNCHERS
from envkit.cluster.image import FORMATS, JobImage, image_for_job, own_paths
from envkit.cluster.job import Job
from envkit.cluster.review import review_driver, review_job
from envkit.cluster.schedulers import SCHEDULERS
from envkit.cluster.schedulers.interface import require, require_word
from envkit.cluster.script import entry_script, job_script
from envkit.cluster.settings import CheckSettings, JobSettings, LaunchSettings, run_part
from envkit.cluster.site import require_slurm, site_with
from envkit.cluster.snapshot import with_snapshot
from envkit.container.description import describe
from envkit.container.options import RunOptions, parse_binds, read_settings, require_passed
from envkit.diagnose.explain import Diagnosis
from envkit.images.interface import AnyImage
from envkit.in_image.running.variables import joined
from envkit.model.config import Site
from envkit.overlays.laying import lay_over
from envkit.sandbox.foreground import run_client
from envkit.store.holds import hold
from envkit.support.errors import InputError
from envkit.support.files import write_text
from envkit.support.project_files import commit_of

log = logging.getLogger(__name__)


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
    """Its output, if envkit waited for it. Of an array, that of the first task that failed."""
    diagnosis: Diagnosis | None = None
    """What `envkit explain` makes of a failure."""


def make_job(source: AnyImage, command: Sequence[str], settings: JobSettings) -> Submitted:
    options = _options(settings, JobSettings)
    out, wait = settings.get("out"), settings.get("wait", False)
    path, submit = None if out is None else Path(out), settings.get("submit") or wait
    if path and path.is_dir():
        raise InputError(f"--out {out} is a folder.", remedy="Name a file.")
    site, cache = site_with(source.cache.config, settings), source.cache
    scheduler = SCHEDULERS[site.scheduler]
    if submit:
        require(scheduler.PROGRAM)
        require_passed(options.passed)
    with cache.in_use():
        image, job, needed = _plan(source, command, site, options, settings, build=submit)
        script = job_script(job, image, site, cache)
        held = hold(cache, needed, path)
    if image.build and not image.path.exists():
        log.warning("The job will build the image first. To do that now: %s", shlex.join(image.build))
    if path:
        write_text(path, script)
        path.chmod(path.stat().st_mode | 0o100)
    written = Submitted(script, path, image.original)
    if not submit:
        return written
    if not wait:
        held.submitted(site.scheduler, number := scheduler.submit(script))
        return replace(written, job=number)
    outcome = scheduler.submit_and_wait(script, job.name, site)
    held.submitted(site.scheduler, outcome.job)
    output, diagnosis = explain_job(outcome) if outcome.status else (next(iter(outcome.logs), None), None)
    return replace(written, job=outcome.job, status=outcome.status, log=output, diagnosis=diagnosis)


def launch(source: AnyImage, command: Sequence[str], settings: LaunchSettings) -> int:
    """Runs a job's script, less its directives, in the allocation that this process is in."""
    options, cache = _options(settings, LaunchSettings), source.cache
    require_passed(options.passed)
    name = next(
        (name for name, scheduler in SCHEDULERS.items() if scheduler.JOB_VARIABLE in os.environ), None
    )
    if name is None:
        raise InputError(
            "`envkit launch` starts a command on the nodes of an allocation, and this is outside one.",
            remedy="Put it in a batch script or under `salloc`, or use `envkit job`.",
        )
    share = SCHEDULERS[name].own_share(settings.get("nodes"))
    found: dict[str, Any] = {"nodes": len(share.nodes), "scheduler": name}
    if share.gpus and settings.get("gpus_per_node") is None:
        found["gpus_per_node"] = min(share.gpus)
    sized = {**settings, **found}
    site = site_with(cache.config, sized)
    if len(set(share.gpus)) > 1 and "gpus_per_node" in found:
        site = site.model_copy(update={"gpus_per_node": None})
    with cache.in_use():
        image, job, needed = _plan(source, command, site, options, sized, build=True)
        job = replace(job, on_nodes=share.nodes, gpus=share.gpus_of(share.nodes))
        script = job_script(
            replace(job, srun_options=(*job.srun_options, *share.options)), image, site, cache
        )
        hold(cache, needed).submitted(name, os.environ[SCHEDULERS[name].JOB_VARIABLE])
    return run_client(["bash", "-c", script, "envkit-launch"], share.variables, None)


def entry_script_for(source: AnyImage, options: RunOptions) -> Path:
    """For what is submitted from inside `envkit run`. It goes to the default site."""
    site, cache = site_with(source.cache.config, {"scheduler": "slurm"}), source.cache
    with cache.in_use():
        image, job, needed = _plan(source, ["true"], site, options, {}, build=True)
        hold(cache, needed)
        return entry_script(job, image, site, cache)


def check_in_job(
    source: AnyImage, settings: CheckSettings, options: RunOptions, selection: Selection
) -> Report:
    if options.runner:
        raise InputError("--runner does not go with --slurm.", remedy="Set `runtime` in the site's settings.")
    site = require_slurm(site_with(source.cache.config, settings))
    require("srun")
    require_passed(options.passed)
    with source.cache.in_use():
        source, options = _for_site(source, site, options)
        image = image_for_job(source, site)
        if not selection.no_gpu:
            review_driver(image, site)
        source.file(FORMATS[site.runtime])
        container = describe(image.info, own_paths(source, image.path), options, source.cache.config)
        return check_nodes(image, source.cache, site, settings.get("nodes", 1), container, selection)


def _options(settings: Mapping[str, Any], kind: Any) -> RunOptions:
    if ignored := [name for name in ("pwd", "runner") if settings.get(name)]:
        raise TypeError(f"A job takes no '{ignored[0]}'. It starts in this folder, under the site's runtime.")
    return read_settings(run_part(settings, kind), on_this_host=False)


def _for_site(source: AnyImage, site: Site, options: RunOptions) -> tuple[AnyImage, RunOptions]:
    """The image for the site's CPU, and the options with the site's binds and variables under the user's."""
    source, options = lay_over(source.preferring(source.platform or site.platform), options)
    env = {name: value for name, value in site.env.items() if name not in options.passed} | dict(options.env)
    if "LD_LIBRARY_PATH" in env:
        env["LD_LIBRARY_PATH"] = joined(env["LD_LIBRARY_PATH"], site.env.get("LD_LIBRARY_PATH", ""))
    binds = (*parse_binds(site.binds, must_exist=False), *options.binds)
    return source, replace(options, binds=binds, env=env)


def _plan(
    source: AnyImage,
    command: Sequence[str],
    site: Site,
    options: RunOptions,
    settings: Mapping[str, Any],
    *,
    build: bool,
) -> tuple[JobImage, Job, list[Path]]:
    """Also returns the files that `prune` must leave for the job."""
    name, way = (
        require_word(settings.get("name", "envkit"), "job name"),
        settings.get("launch", "node").lower(),
    )
    if way not in LAUNCHERS:
        raise InputError(f"Unknown way to launch: '{way}'.", remedy=f"Use one of {', '.join(LAUNCHERS)}.")
    source, options = _for_site(source, site, options)
    image = image_for_job(source, site)
    if not (words := tuple(command) or image.info.own_command):
        raise InputError(
            "The job has no command.", remedy="Give one after --, or set `command` in the definition."
        )
    container = describe(image.info, own_paths(source, image.path), options, source.cache.config)
    job = Job(words, container, name, settings.get("nodes", 1), settings.get("cpus_per_node"), way)
    job = replace(
        job, start_in="" if command else image.info.workdir, commit=commit_of(Path(container.workdir))
    )
    job = replace(job, editable=options.editable, clean_kernels=settings.get("clean_kernels", False))
    review_job(job, image, site, source.cache)
    if settings.get("snapshot"):
        job = with_snapshot(job, options.editable)
    if build:
        source.file(FORMATS[site.runtime])
    return (
        image,
        job,
        [image.path, *(bind.host for bind in container.binds), *source.keep_inputs(FORMATS[site.runtime])],
    )
