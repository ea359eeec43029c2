"""Job scripts. They need only bash, the scheduler and the container runtime on the nodes."""

import functools
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jinja2

from envkit.cluster.image import JobImage
from envkit.cluster.schedulers import SCHEDULERS
from envkit.container import host
from envkit.container.description import Container
from envkit.container.options import parse_binds
from envkit.diagnose.doctor.network import glibc_cure
from envkit.in_image.common import layout
from envkit.model import fabrics
from envkit.model.config import FastNetwork, Site
from envkit.model.lock_file import toml_value
from envkit.sandbox.engines import mount_option
from envkit.sandbox.runner import Bind
from envkit.sandbox.skeleton import parents_first
from envkit.support import shipped
from envkit.support.errors import InputError

TEMPLATES = shipped.TEMPLATES / "jobs"
HOST_LIBRARIES = "/opt/host-libraries"
"""In the container: a folder for each library that comes from the host with NCCL's plugin."""
_APPTAINER_DRIVER = "/.singularity.d/libs"
_FOR_THE_LAUNCHER = (
    *("APPTAINER", "SINGULARITY", "ENROOT_", "NVIDIA_", "MELLANOX_"),
    *("ENVKIT_JIT_DIR", "NCCL_NET_PLUGIN"),
)
_LIST_SEPARATORS = {
    f"{runtime}{ending}": separator
    for runtime in ("APPTAINER", "SINGULARITY")
    for ending, separator in (("_BIND", ","), ("_BINDPATH", ","), ("ENV_LD_LIBRARY_PATH", ":"))
}
"""Lists that a site's module may have started, and that the user's value joins."""

Launch = Literal["node", "gpu", "mpi"]


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    container: Container
    name: str = "envkit"
    nodes: int = 1
    cpus: int | None = None
    """On each node."""
    on_nodes: tuple[str, ...] = ()
    """For a step of a check, in a Slurm allocation: the nodes to use, in the allocation's order."""
    srun_options: tuple[str, ...] = ("--kill-on-bad-exit",)
    launch: Launch = "node"


def tasks_per_node(job: Job, site: Site) -> int:
    if job.launch == "node":
        return 1
    stated = {**site.env, **job.container.env}.get("NPROC_PER_NODE", "")
    if stated and not re.fullmatch(r"[1-9][0-9]{0,4}", stated):
        raise InputError(f"With --launch {job.launch}, NPROC_PER_NODE must be a count, not {stated!r}.")
    if job.launch == "gpu" and not (stated or site.gpus_per_node):
        raise InputError(
            "--launch gpu starts one rank for each GPU, and the job names no number of GPUs.",
            remedy="Add --gpus-per-node N. Where the queue gives whole nodes, add --env NPROC_PER_NODE=N.",
        )
    return int(stated or site.gpus_per_node or 1)


def fast_network(job: Job, site: Site) -> FastNetwork:
    """A site's settings force NCCL onto the network, to which a job on one node may have no access."""
    return site.fast_network if job.nodes > 1 and site.network != "tcp" else FastNetwork()


def job_script(job: Job, image: JobImage, site: Site) -> str:
    tasks, fast, env = tasks_per_node(job, site), fast_network(job, site), _variables(job, site)
    # The nodes may have folders that this machine lacks.
    binds = parents_first([*parse_binds(site.binds, must_exist=False), *job.container.binds])
    scheduler, cuda_major = SCHEDULERS[site.scheduler], image.info.cuda.partition(".")[0]
    cpus = job.cpus or (site.cpus_per_gpu or 0) * (site.gpus_per_node or 0)
    return _template(f"{site.scheduler}.sh.j2").render(
        job=job,
        image=image,
        site=site,
        binds=binds,
        env=env,
        tasks=tasks,
        cuda_major=cuda_major,
        directives=[]
        if job.on_nodes
        else scheduler.job_directives(site, job.name, job.nodes, job.cpus, tasks),
        modules=[*site.modules, *fast.modules],
        build_line=_build_line(image),
        depth=cpus // tasks if tasks > 1 else 0,
        node_options=[f"--nodelist={','.join(job.on_nodes)}"] if job.on_nodes else [],
        launch_options=[
            *(job.srun_options if site.scheduler == "slurm" else ()),
            *site.launch_options,
            *fast.launch_options,
        ],
        runtime_options=[
            option.replace("{cuda}", cuda_major) for option in (*site.runtime_options, *fast.runtime_options)
        ],
        annotations={
            _dotted_key(name): value.replace("{cuda}", cuda_major) for name, value in fast.annotations.items()
        },
        shell=f"{_quote(fast.wrapper)} /bin/bash" if fast.wrapper else "/bin/bash",
        launcher_folders=' "$PMIX_SERVER_TMPDIR" "$PALS_SPOOL_DIR"' if job.launch == "mpi" else "",
        enroot_mounts=_enroot_mounts(binds, env) if site.runtime in ("pyxis", "container-engine") else [],
        **_environment(job.container.image_env, env),
        **_network(job, image, site, env),
    )


def compile_script(command: list[str], directives: list[str], site: Site) -> str:
    template = _template("compile.sh.j2")
    return template.render(command=command, directives=directives, site=site, modules=site.modules)


def _variables(job: Job, site: Site) -> dict[str, str]:
    env = {**site.env, **job.container.env}
    if "LD_LIBRARY_PATH" in env:
        paths = (given.get("LD_LIBRARY_PATH") for given in (job.container.env, site.env))
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))
    return env


def _environment(image_env: Mapping[str, str], env: Mapping[str, str]) -> dict[str, Any]:
    """What the template needs to keep the host's variables, the image's and the site's apart."""
    own = {name: value for name, value in image_env.items() if name.isidentifier()}
    path, libraries = own.pop("PATH", f"{layout.VENV}/bin"), own.pop("LD_LIBRARY_PATH", "")
    return {
        "leaks": f"^({host.LEAKS.pattern})$",
        "hidden_names": [name for name in own if not name.startswith(_FOR_THE_LAUNCHER)],
        "image_env": own,
        "image_path": path,
        "library_folders": dict.fromkeys(
            filter(None, (*libraries.split(":"), layout.DRIVER_LIBRARIES, _APPTAINER_DRIVER))
        ),
        "launcher_env": {name: value for name, value in env.items() if name.startswith(_FOR_THE_LAUNCHER)},
        "list_separators": _LIST_SEPARATORS,
    }


def _network(job: Job, image: JobImage, site: Site, env: Mapping[str, str]) -> dict[str, Any]:
    table, fast = fabrics.table(), fast_network(job, site)
    networks = {
        name: network
        for name, network in table.networks.items()
        if name != "tcp" and site.network in (name, "auto")
    }
    defaults = {}
    for name, network in networks.items():
        # FI_PROVIDER would also bind an MPI's own libfabric, which may lack that provider.
        provider = {"FI_PROVIDER": network.provider} if network.provider and job.launch != "mpi" else {}
        defaults[name] = {"NCCL_NET": network.nccl_net, **provider, **network.env, **fast.env}
    folders = (folder for network in networks.values() for folder in network.library_folders)
    return {
        "table": table,
        "networks": networks,
        "network_defaults": defaults,
        "plugin_networks": [name for name, network in table.networks.items() if network.provider],
        "plugin_path": env.get("LD_LIBRARY_PATH", ""),
        "plugin_folders": [*fast.library_folders, *folders],
        "device_patterns": dict.fromkeys(name for network in networks.values() for name in network.devices),
        "on_fault": _on_fault(job, image, site),
        "fell_back": fabrics.FELL_BACK,
        "glibc_cure": glibc_cure(),
        "host_libraries": HOST_LIBRARIES,
        "python": layout.PYTHON,
    }


def _on_fault(job: Job, image: JobImage, site: Site) -> str:
    """What a task does when NCCL cannot use the fast network. A check goes on, to measure what it gets."""
    if job.on_nodes:
        return "warn"
    if site.network != "auto":
        return "stop"
    return "stop with a GPU" if image.has_nccl and site.gpus_per_node != 0 else "warn"


def _build_line(image: JobImage) -> str:
    """The build command, with the script's own choice of lock."""
    lock = str(image.lock.path) if image.lock else None
    return " ".join('"$lock"' if word == lock else _quote(word) for word in image.build)


def _enroot_mounts(binds: list[Bind], env: dict[str, str]) -> list[str]:
    local = [Bind(Path(folder), folder, True) for folder in ("/tmp", env.get("ENVKIT_JIT_DIR", "/tmp"))]
    mounts = []
    for bind in parents_first([*local, *binds]):
        if re.search(r"[\s,:]", f"{bind.host}{bind.inside}"):
            raise InputError(f"Pyxis cannot mount {bind.host}: its path has a space, a comma or a colon.")
        mounts.append(f"{bind.host}:{bind.inside}{'' if bind.writable else ':ro'}")
    return mounts


def _dotted_key(name: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name, re.ASCII):
        raise InputError(f"{name!r} is not an annotation's name.", remedy="Write it as com.hooks.NAME.KEY.")
    return name


@functools.cache
def _template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        # Bash has `${#name}`, so comments get other marks.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    templates.filters.update(
        quote=_quote,
        words=lambda words: " ".join(map(_quote, words)),
        pairs=lambda pairs: " ".join(_quote(f"{name}={value}") for name, value in pairs.items()),
        mount_option=mount_option,
        # The Container Engine expands `${NAME}` in its file, unless the dollar sign is doubled.
        toml=lambda value: toml_value(str(value).replace("${", "$${")),
    )
    return templates.get_template(name)


def _quote(value: object) -> str:
    """Always one line: sbatch refuses a script with a carriage return, and reads directives line by line."""
    text = str(value)
    if text.isprintable():
        return shlex.quote(text)
    data = text.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 31 < b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in data) + "'"
