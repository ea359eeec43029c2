"""Settings of this user and site. None of them changes the content of a lock or an image."""

import os
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import Field

from envkit.model.base import Model, require_format
from envkit.model.fields import DriverVersion, Platform
from envkit.support.errors import InputError
from envkit.support.files import read_toml

RunnerName = Literal["bubblewrap", "builtin", "apptainer", "podman", "docker"]


class FastNetwork(Model):
    """How a site brings its fast network into a container. A job that asks for TCP uses none of it."""

    modules: tuple[str, ...] = ()
    """Loaded after the site's own."""
    library_folders: tuple[str, ...] = ()
    """Where the host keeps NCCL's plugin and what it needs. Of the matches of a `*`, the newest counts."""
    wrapper: str = ""
    """A program in the container that the site wants around the command."""
    runtime_options: tuple[str, ...] = ()
    """They follow the site's own."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """For the Container Engine. Here and in `runtime-options`, `{cuda}` is the image's major version."""
    launch_options: tuple[str, ...] = ()
    """They follow the site's own."""
    env: dict[str, str] = Field(default_factory=dict)
    """Defaults, which give way to variables that are already set."""

    @property
    def supplies_plugin(self) -> bool:
        """Whether the site's own hook puts the plugin into the container."""
        return bool(self.wrapper or self.runtime_options or self.annotations)


class Site(Model):
    """What a cluster's job scripts need."""

    extends: str | None = None
    """Another site, shipped or your own."""
    description: str = ""
    """One line about it."""
    platform: Platform | None = None
    """The CPU of the compute nodes."""
    driver: DriverVersion = ""
    """The version of the NVIDIA driver on the compute nodes."""
    scheduler: Literal["slurm", "pbs"] = "slurm"
    """What takes the job."""
    runtime: Literal["apptainer", "pyxis", "container-engine", "podman-hpc"] = "apptainer"
    """What starts the container on a node."""
    network: Literal["auto", "infiniband", "slingshot", "efa", "tcp"] = "auto"
    """The fast network between the nodes."""
    account: str = ""
    """Whom to charge."""
    queue: str = ""
    """The queue or partition."""
    time: str = ""
    """The time limit, as HH:MM:SS."""
    group: str = ""
    """For PBS: `-W group_list`."""
    filesystems: str = ""
    """For PBS: `-l filesystems`."""
    required: tuple[Literal["account", "queue", "time"], ...] = ()
    """The scheduler refuses a job that lacks one of these."""
    account_is_group: bool = False
    """For PBS: write `account` as the group."""
    queue_is_qos: bool = False
    """For Slurm: write `queue` as `--qos`."""
    gpus_per_node: int | None = Field(default=None, ge=0)
    """How many GPUs to ask for on each node."""
    cpus_per_gpu: int | None = Field(default=None, ge=1)
    """How many cores go with a GPU."""
    default_memory: bool = False
    """For Slurm: leave the memory of a whole node to the site, which refuses `--mem=0`."""
    reverse_gpus: bool = False
    """Whether a node numbers its GPUs in the opposite order to the cores that are nearest to them."""
    select: str = ""
    """For PBS: a node's resources, in place of `ncpus` and `ngpus`."""
    mpiexec: bool = False
    """For PBS: always launch through mpiexec."""
    mpi: str = ""
    """For Slurm: the value of `--mpi` in a job that starts MPI."""
    host_suffixes: tuple[str, ...] = ()
    """Endings that turn a node's name into its name on the fast network."""
    module_paths: tuple[str, ...] = ()
    """For `module use`."""
    modules: tuple[str, ...] = ()
    """For `module load`."""
    binds: tuple[str, ...] = ()
    """Paths of the host that the container sees, each `SOURCE[:TARGET[:ro]]`."""
    directives: tuple[str, ...] = ()
    """More `#SBATCH` or `#PBS` lines."""
    launch_options: tuple[str, ...] = ()
    """For srun or mpiexec."""
    runtime_options: tuple[str, ...] = ()
    """More options for the runtime."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables of the job."""
    fast_network: FastNetwork = Field(default_factory=FastNetwork)
    """What only a job on the fast network needs."""


def _default_cache_dir() -> Path:
    try:
        return platformdirs.user_cache_path("envkit")
    except RuntimeError:
        if named := os.environ.get("ENVKIT_CACHE_DIR"):
            return Path(named)
        remedy = "Set HOME, or ENVKIT_CACHE_DIR, to a folder that you can write."
        raise InputError("This user has no home folder.", remedy=remedy) from None


class Config(Model):
    format: int = 1
    """The version of this file format."""
    cache_dir: Path = Field(default_factory=_default_cache_dir)
    """The default is `~/.cache/envkit`."""
    tmp_dir: Path | None = None
    """Where all that is unpacked goes. The default is in the cache if that is local, else on this node."""
    runner: RunnerName | None = None
    """What starts a container on this machine. The default is the first that works."""
    jobs: int | None = Field(default=None, ge=1)
    """How many compilers run at once. The default fits the cores and the free memory."""
    offline: bool = False
    """Whether only the cache may be used."""
    binds: tuple[str, ...] = ()
    """Paths of the host that every container sees, each `SOURCE[:TARGET[:ro]]`."""
    share_local_wheels: bool = False
    """Whether what is compiled from a local folder also goes to `wheel-caches`."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """The address that serves an origin. A key is `pypi`, `conda-forge`, `debian`, `debian-security`,
    `debian-snapshot`, `crates`, `index:NAME`, `apt:NAME` or a URL prefix."""
    wheel_caches: tuple[str, ...] = ()
    """Folders and registry repositories that are trusted for compiled wheels."""
    sites: dict[str, Site] = Field(default_factory=dict)
    """Your own sites, by name. The one named `default` applies without `--site`."""


def config_path() -> Path:
    if named := os.environ.get("ENVKIT_CONFIG"):
        return Path(named)
    try:
        return platformdirs.user_config_path("envkit") / "config.toml"
    except RuntimeError:
        # A user with no home folder has no config either. This is the path that messages then show.
        return Path("~/.config/envkit/config.toml")


def load_config() -> Config:
    """The config file, overridden by variables such as ENVKIT_CACHE_DIR."""
    path = config_path()
    data = read_toml(path) if os.environ.get("ENVKIT_CONFIG") or os.path.exists(path) else {}
    require_format(data, 1, path)
    # A site's key that is set to its default must stay set, to override the site that it extends.
    settings = Config.parse(data, path).model_dump(mode="json", exclude_unset=True)
    for key in ("cache-dir", "tmp-dir", "runner", "jobs", "offline"):
        if value := os.environ.get("ENVKIT_" + key.upper().replace("-", "_")):
            settings[key] = value
        if key.endswith("-dir") and key in settings:
            settings[key] = Path(os.path.expanduser(os.path.expandvars(settings[key]))).resolve()
    if caches := os.environ.get("ENVKIT_WHEEL_CACHES"):
        settings["wheel-caches"] = [name.strip() for name in caches.split(",") if name.strip()]
    return Config.parse(settings, "ENVKIT_* variables")
