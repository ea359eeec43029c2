"""Compiling a stack's extensions as Slurm jobs that need no network."""

import graphlib
import logging
import math
import tempfile
from pathlib import Path

from envkit.cache import Cache
from envkit.cluster import scheduler
from envkit.cluster.image import ENVKIT
from envkit.cluster.script import compile_script
from envkit.cluster.site import load_slurm_site, slurm_directives
from envkit.config import Site
from envkit.definition.recipe import Recipe
from envkit.errors import BuildError
from envkit.files import remove
from envkit.platforms import Cpu, host_cpu

log = logging.getLogger(__name__)

DEFAULT_CORES = 16


def build_on_slurm(reference: str, platform: Cpu, cache: Cache, site: str | None) -> None:
    """Fetches here, and returns once every extension's wheel is in the cache, which the nodes must share."""
    from envkit.build import fetch
    from envkit.compile.wheels import is_cached
    from envkit.plan import make_plan
    from envkit.project import open_locked

    profile = load_slurm_site(cache.config, site, gpus_per_node=0)
    scheduler.require("sbatch")
    locked = open_locked(reference, cache)
    plan = make_plan(locked.lock, platform, host_cpu())
    fetch(locked, platform, cache)
    wanted = {item.name for item in plan.compiles if not is_cached(item, cache)}
    sources = [source for source in locked.lock.sources_for(platform) if source.name in wanted]
    needs = {source.name: [name for name in source.needs if name in wanted] for source in sources}
    if not needs:
        return
    folder = Path(tempfile.mkdtemp(dir=cache.folder("jobs")))
    build = [
        "env",
        f"ENVKIT_CACHE_DIR={cache.config.cache_dir}",
        *ENVKIT,
        "build",
        str(locked.path.resolve()),
    ]
    jobs: dict[str, str] = {}
    submitted: list[str] = []
    with scheduler.cancelled_on_error(submitted):
        for name in graphlib.TopologicalSorter(needs).static_order():
            memory = locked.lock.recipes.get(name, Recipe()).build.memory_per_job
            command = [*build, f"--platform={platform}", "--offline", f"--compile-only={name}"]
            script = compile_script(command, _directives(profile, name, memory, cache.config.jobs), profile)
            options = ["--export=ALL", f"--output={str(folder).replace('%', '%%')}/{name}.log"]
            if earlier := ":".join(jobs[need] for need in needs[name]):
                options += [f"--dependency=afterok:{earlier}", "--kill-on-invalid-dep=yes"]
            jobs[name] = scheduler.submit(script, "slurm", options)
            submitted.append(jobs[name])
            log.info("Submitted job %s to compile %s.", jobs[name], name)
        endings = scheduler.wait(submitted)
    faults = [
        _fault(name, job, endings[job], folder / f"{name}.log")
        for name, job in jobs.items()
        if endings[job].status
    ]
    if faults:
        raise BuildError(
            "\n".join(faults),
            remedy="Mend that and run this again; finished wheels are kept. The nodes must see "
            f"{cache.config.cache_dir}, {locked.path} and {ENVKIT[0]}.",
        )
    remove(folder)


def _directives(site: Site, name: str, gib_per_core: float, cores: int | None) -> list[str]:
    """Slurm's default is one core. This asks for more, but no more than the smallest node has."""
    listing = scheduler.ask("sinfo", "--noheader", "--exact", "--format=%P %c %m").splitlines()
    nodes = [
        (int(cpus), int(mib))
        for queue, cpus, mib in map(str.split, listing)
        if (queue.rstrip("*") in site.queue.split(",") if site.queue else queue.endswith("*"))
    ]
    most_cores, most_mib = map(min, zip(*nodes, strict=True)) if nodes else (1, 0)
    cores = min(cores or DEFAULT_CORES, most_cores)
    # Some of a node's memory is often set aside for the system.
    mib = min(math.ceil((cores * gib_per_core + 2) * 1024), int(most_mib * 0.9))
    memory = [f"--mem={mib}M"] * (mib > 0 and not any("--mem" in line for line in site.directives))
    return [*memory, *slurm_directives(site, f"envkit-{name}", 1, cores)]


def _fault(name: str, job: str, ending: scheduler.Ending, output: Path) -> str:
    if not output.exists():
        return f"Job {job} for {name} ended as {ending.state} and left no output."
    lines = output.read_text(errors="replace").strip().splitlines()[-12:]
    return "\n    ".join([f"Job {job} for {name} ended as {ending.state}. The end of {output}:", *lines])
