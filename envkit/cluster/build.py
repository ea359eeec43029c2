"""Compiling a stack's extensions as Slurm jobs that need no network."""

import graphlib
import logging
import math
import sys
import tempfile
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.cluster.image import envkit_command
from envkit.cluster.schedulers import slurm
from envkit.cluster.schedulers.interface import require
from envkit.cluster.schedulers.slurm_cpus import node_kinds
from envkit.cluster.script import compile_script
from envkit.cluster.settings import QueueSettings
from envkit.cluster.site import require_slurm, site_with
from envkit.model.config import Site
from envkit.model.lock_file import write_lock
from envkit.store import kinds
from envkit.support.errors import BuildError
from envkit.support.files import remove

log = logging.getLogger(__name__)

DEFAULT_CORES = 16


def compile_on_slurm(builder: Builder, settings: QueueSettings) -> None:
    """Returns once every wheel and program is in the cache, which the nodes share. It fetches for them."""
    locked, platform, cache = builder.locked, builder.cpu, builder.cache
    site = require_slurm(site_with(cache.config, {**settings, "gpus_per_node": 0}))
    require("sbatch")
    builder.fetch()
    wanted = {job.name: job for job in builder.pending()}
    needs = {job.name: [name for name in job.source.needs if name in wanted] for job in wanted.values()}
    if not needs:
        return
    folder = Path(tempfile.mkdtemp(dir=cache.folder(kinds.JOBS)))
    # A queued job compiles this lock, whatever becomes of the file. Its sources are in the cache already.
    write_lock(locked.lock, lock := folder / f"{locked.name}.lock")
    build = [*envkit_command(cache), "build", str(lock)]
    jobs: dict[str, str] = {}
    submitted: list[str] = []
    with slurm.cancelled_on_error(submitted):
        for name in graphlib.TopologicalSorter(needs).static_order():
            memory = wanted[name].job["memory_per_job"]
            command = [*build, f"--platform={platform}", "--offline", f"--compile-only={name}"]
            script = compile_script(command, _directives(site, name, memory, cache.config.jobs), site)
            options = ["--export=ALL", f"--output={str(folder).replace('%', '%%')}/{name}.log"]
            if earlier := ":".join(jobs[need] for need in needs[name]):
                options += [f"--dependency=afterok:{earlier}", "--kill-on-invalid-dep=yes"]
            jobs[name] = slurm.submit(script, options)
            submitted.append(jobs[name])
            log.info("Submitted job %s to compile %s.", jobs[name], name)
        endings = {job: states[0] for job, states in slurm.wait(submitted).items()}
    faults = [
        _fault(name, job, endings[job], folder / f"{name}.log")
        for name, job in jobs.items()
        if endings[job].status
    ]
    if faults:
        raise BuildError(
            "\n".join(faults),
            remedy="Mend that and run this again; finished wheels are kept. The nodes must see "
            f"{cache.config.cache_dir} and {sys.executable}.",
        )
    remove(folder)


def _directives(site: Site, name: str, gib_per_core: float, cores: int | None) -> list[str]:
    """Slurm's default is one core. This asks for more, but no more than the smallest node has."""
    nodes = [(node.cpus, node.mib) for node in node_kinds(site)]
    most_cores, most_mib = map(min, zip(*nodes, strict=True)) if nodes else (1, 0)
    cores = min(cores or DEFAULT_CORES, most_cores)
    # Some of a node's memory is often set aside for the system.
    mib = min(math.ceil((cores * gib_per_core + 2) * 1024), int(most_mib * 0.9))
    memory = [f"--mem={mib}M"] if mib and not any("--mem" in line for line in site.directives) else []
    return [*memory, *slurm.directives(site, f"envkit-{name}", 1, cores)]


def _fault(name: str, job: str, ending: slurm.JobState, output: Path) -> str:
    if not output.exists():
        return f"Job {job} for {name} ended as {ending.state} and left no output."
    lines = output.read_text(errors="replace").strip().splitlines()[-12:]
    return "\n    ".join([f"Job {job} for {name} ended as {ending.state}. The end of {output}:", *lines])
