"""Job scripts. They need only bash, the scheduler and the container runtime on the nodes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from envkit.cluster.hooks import HOOKS, LAUNCHERS, Hook
from envkit.cluster.image import JobImage
from envkit.cluster.job import Job, fast_network
from envkit.cluster.schedulers import SCHEDULERS
from envkit.container import scripts
from envkit.diagnose.doctor.network import glibc_cure
from envkit.in_image.running.context import Task
from envkit.in_image.running.network import HOST_LIBRARIES, Network, NetworkPlan
from envkit.model import fabrics
from envkit.model.config import FastNetwork, Site
from envkit.overlays.laying import CHOSEN
from envkit.sandbox.runner import Bind
from envkit.store.cache import Cache
from envkit.store.job_files import keep_folder, keep_private
from envkit.support.errors import InputError

_SRUN_PLUGINS = ("pyxis", "container-engine")
_FOR_THE_HOST = (*scripts.FOR_THE_RUNTIME, "ENVKIT_JIT_DIR", "NCCL_NET_PLUGIN")
_LIST_SEPARATORS = {
    f"{runtime}{ending}": separator
    for runtime in ("APPTAINER", "SINGULARITY")
    for ending, separator in (("_BIND", ","), ("_BINDPATH", ","), ("ENV_LD_LIBRARY_PATH", ":"))
}
"""Lists that a site's module may have started, and that the user's value joins."""


def tasks_per_node(job: Job, site: Site) -> int:
    if not LAUNCHERS[job.launch].rank_per_gpu:
        return 1
    stated = job.container.env.get("NPROC_PER_NODE", "")
    if stated and not re.fullmatch(r"[1-9][0-9]{0,4}", stated):
        raise InputError(f"With --launch {job.launch}, NPROC_PER_NODE must be a count, not {stated!r}.")
    if not (stated or site.gpus_per_node or LAUNCHERS[job.launch].starts_mpi):
        raise InputError(
            f"--launch {job.launch} starts one rank for each GPU, and the job names no number of GPUs.",
            remedy="Add --gpus-per-node N. Where the queue gives whole nodes, add --env NPROC_PER_NODE=N.",
        )
    return int(stated or site.gpus_per_node or 1)


def job_script(job: Job, image: JobImage, site: Site, cache: Cache) -> str:
    """The files that the script needs are put into the cache. They hold the values of its variables."""
    can_enter = site.scheduler == "slurm" and site.runtime not in _SRUN_PLUGINS and not job.checking
    entry = entry_script(job, image, site, cache) if can_enter else ""
    own = {"entry": entry, "added": job.container.env.get(CHOSEN, "")}
    return scripts.render(f"{site.scheduler}.sh.j2", _values(job, image, site, cache) | own)


def entry_script(job: Job, image: JobImage, site: Site, cache: Cache) -> Path:
    """It runs its arguments in the job's image on one node, for what is submitted from inside the job."""
    if site.runtime in _SRUN_PLUGINS:
        raise InputError(
            f"Under {site.runtime}, nothing can be submitted from inside.", remedy="Use `envkit job`."
        )
    plain = replace(job, launch="node", start_in="", clean_kernels=False, on_nodes=())
    parts = []
    # A site's settings for its fast network hold only for several nodes.
    for nodes in (1,) if site.fast_network == FastNetwork() else (2, 1):
        values = _values(replace(plain, nodes=nodes), image, site, cache)
        parts.append(scripts.render("entry.sh.j2", values | {"fewest_nodes": nodes}))
    return keep_private("".join(parts), ".sh", cache)


def _values(job: Job, image: JobImage, site: Site, cache: Cache) -> dict[str, Any]:
    tasks, fast, env = tasks_per_node(job, site), fast_network(job, site), job.container.env
    scheduler, cuda_major = SCHEDULERS[site.scheduler], image.info.cuda.partition(".")[0]
    hooks = [hook(job, image, site, cache) for hook in HOOKS]
    settings = keep_private(scripts.task_json(_task(job, image, site, hooks)), ".json", cache)
    code = keep_folder(scripts.task_code(), cache)
    more_binds = [bind for hook in hooks for bind in hook.binds]
    values = scripts.script_values(job.container, site.runtime, code, settings, more_binds)
    cpus = job.cpus or (site.cpus_per_gpu or 0) * (site.gpus_per_node or 0)
    values |= {
        "job": job,
        "image": image,
        "site": site,
        "tasks": tasks,
        "starts_mpi": LAUNCHERS[job.launch].starts_mpi,
        "modules": [*site.modules, *fast.modules],
        "settings": settings,
        "exports": _exports(env),
        "before": [hook.before for hook in hooks if hook.before],
        "after": [hook.after for hook in hooks if hook.after],
        "on_node": [hook.on_node for hook in hooks if hook.on_node],
        "on_first_node": [hook.on_first_node for hook in hooks if hook.on_first_node],
        "start": (*filter(None, [fast.wrapper]), *values["start"]),
        "depth": cpus // tasks if tasks > 1 else 0,
        "launch_options": [*site.launch_options, *fast.launch_options],
        "runtime_options": [
            option.replace("{cuda}", cuda_major) for option in (*site.runtime_options, *fast.runtime_options)
        ],
        "annotations": {
            _dotted_key(name): value.replace("{cuda}", cuda_major) for name, value in fast.annotations.items()
        },
        "directives": [],
        **_host_network(job, site),
    }
    values["more_folders"] += [folder for hook in hooks for folder in hook.folders]
    values["path_variables"] += ("ENVKIT_JOB_DIR", "PMIX_SERVER_TMPDIR", "PALS_SPOOL_DIR")
    if not job.on_nodes:
        values["directives"] = scheduler.job_directives(site, job.name, job.nodes, job.cpus, tasks)
    if site.runtime in _SRUN_PLUGINS:
        values["enroot_mounts"] = list(map(_enroot_mount, values["binds"]))
    values["host_rules"] = keep_private(scripts.render("host.sh.j2", values), ".sh", cache)
    return values


def compile_script(command: list[str], directives: list[str], site: Site) -> str:
    values = {"command": command, "directives": directives, "site": site, "modules": site.modules}
    return scripts.render("compile.sh.j2", values)


def _task(job: Job, image: JobImage, site: Site, hooks: list[Hook]) -> Task:
    return Task(
        **scripts.start_settings(job.container),
        scheduler=site.scheduler,
        start_in=job.start_in,
        launcher=job.launch,
        rank_per_gpu=LAUNCHERS[job.launch].rank_per_gpu,
        tasks_per_node=tasks_per_node(job, site),
        gpus_per_node=site.gpus_per_node,
        reverse_gpus=site.reverse_gpus,
        has_mpi=bool(image.mpi),
        network=NetworkPlan(
            asked=site.network,
            networks={name: _network(it, job, site) for name, it in _fabrics(site).items()},
            plugins=list(fabrics.table().plugins),
            opened_later=list(fabrics.table().opened_later),
            cuda_major=image.info.cuda.partition(".")[0],
            glibc_cure=glibc_cure(),
            uses_nccl=image.has_nccl and site.gpus_per_node != 0,
            checking=job.checking,
        ),
        settings={key: value for hook in hooks for key, value in hook.settings.items()},
    )


def _fabrics(site: Site) -> dict[str, fabrics.Network]:
    """Those that the job may use."""
    networks = fabrics.table().networks.items()
    return {name: it for name, it in networks if name != "tcp" and site.network in (name, "auto")}


def _network(network: fabrics.Network, job: Job, site: Site) -> Network:
    defaults = {"NCCL_NET": network.nccl_net}
    # FI_PROVIDER would also bind an MPI's own libfabric, which may lack that provider.
    if network.provider and not LAUNCHERS[job.launch].starts_mpi:
        defaults["FI_PROVIDER"] = network.provider
    return Network(
        title=network.title,
        device=network.devices[0],
        needs_plugin=bool(network.provider),
        defaults=defaults | network.env | fast_network(job, site).env,
    )


def _host_network(job: Job, site: Site) -> dict[str, Any]:
    """What a host offers its container for the fast network."""
    networks = _fabrics(site).values()
    folders = [*fast_network(job, site).library_folders]
    folders += [folder for network in networks for folder in network.library_folders]
    return {
        "table": fabrics.table(),
        "needs_plugin": any(network.provider for network in networks),
        "plugin_path": job.container.env.get("LD_LIBRARY_PATH", ""),
        "plugin_folders": folders,
        "more_folders": [folder for network in networks for folder in network.data_folders],
        "devices": dict.fromkeys(f"/dev/{name}" for network in networks for name in network.devices),
        "host_libraries": HOST_LIBRARIES,
    }


def _exports(env: Mapping[str, str]) -> str:
    """Bash that sets the variables which the runtime, or the script itself, reads on the host."""
    lines = []
    for name, value in env.items():
        if name.startswith(_FOR_THE_HOST):
            rest = f'"${{{name}:+{_LIST_SEPARATORS[name]}${name}}}"' if name in _LIST_SEPARATORS else ""
            lines.append(f"export {name}={scripts.quote(value)}{rest}\n")
    return "".join(lines)


def _enroot_mount(bind: Bind) -> str:
    if re.search(r"[\s,:]", f"{bind.host}{bind.inside}"):
        raise InputError(f"Pyxis cannot mount {bind.host}: its path has a space, a comma or a colon.")
    return f"{bind.host}:{bind.inside}{'' if bind.writable else ':ro'}"


def _dotted_key(name: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name, re.ASCII):
        raise InputError(f"{name!r} is not an annotation's name.", remedy="Write it as com.hooks.NAME.KEY.")
    return name
