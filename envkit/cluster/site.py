"""Sites: the shipped ones, the user's, and the options laid over them."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from envkit.cluster.schedulers.interface import require_word
from envkit.model.config import Config, Site, config_path
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.files import read_toml
from envkit.support.wording import did_you_mean

DEFAULT = "default"
_CHOICES = ("scheduler", "runtime", "network")
_OVERRIDDEN = ("account", "queue", "time", "group", "filesystems", "gpus_per_node")


@functools.cache
def shipped_sites() -> dict[str, Site]:
    paths = sorted(shipped.DATA.glob("sites/*.toml"))
    return {path.stem: Site.parse(read_toml(path), path) for path in paths}


def own_sites(config: Config) -> dict[str, Site]:
    return {name.lower(): site for name, site in config.sites.items()}


def load_site(config: Config, name: str | None, **overrides: Any) -> Site:
    """The site of that name, or `default` if the config has one. `overrides` that are None do nothing."""
    given = {key.replace("_", "-"): value for key, value in overrides.items() if value is not None}
    keys = _keys((name or DEFAULT).lower(), own_sites(config), ())
    site = Site.parse(_for_runtime(keys, given.get("runtime")) | given, "the options")
    _validate(site)
    return site


def site_with(config: Config, settings: Mapping[str, Any]) -> Site:
    """The site that `settings` name, with their other keys laid over it."""
    name = settings.get("site")
    overrides = {key: settings.get(key) for key in _OVERRIDDEN}
    overrides |= {key: settings[key].lower() for key in _CHOICES if settings.get(key)}
    overrides["directives"] = (*load_site(config, name).directives, *settings.get("directives", ()))
    return load_site(config, name, **overrides)


def require_slurm(site: Site) -> Site:
    if site.scheduler != "slurm":
        raise InputError(f"--slurm needs Slurm, and this site has {site.scheduler}.")
    return site


def _keys(name: str, own: dict[str, Site], children: tuple[str, ...]) -> dict[str, Any]:
    """The keys of a site, with those that it inherits. `children` are the sites that led here."""
    if name in own and name not in children:
        keys, parent = _stated(own[name]), _parent(name, own[name])
        inherited = _keys(parent, own, (*children, name)) if parent else {}
        return _laid_over(_for_runtime(inherited, keys.get("runtime")), keys)
    if name in shipped_sites():
        return _stated(shipped_sites()[name])
    if name in children:
        raise InputError(f"{config_path()}: the site '{name}' extends itself.")
    if name == DEFAULT:
        return {}
    raise InputError(
        f"Unknown site '{name}'.{did_you_mean(name, [*own, *shipped_sites()])}",
        remedy=f"See `envkit sites`, or add a [sites.NAME] table to {config_path()}.",
    )


def _stated(site: Site) -> dict[str, Any]:
    return site.model_dump(mode="json", exclude_unset=True)


def _parent(name: str, site: Site) -> str:
    """A site with a shipped one's name adds to that, unless it says for itself how jobs start."""
    if site.extends is not None:
        return site.extends.lower()
    stands_alone = site.model_fields_set & {"scheduler", "runtime"}
    return name if name in shipped_sites() and not stands_alone else ""


def _for_runtime(keys: dict[str, Any], runtime: str | None) -> dict[str, Any]:
    """A site's options for its own runtime would only stop another one."""
    if runtime in (None, keys.get("runtime", Site().runtime)):
        return keys
    fast = keys.get("fast-network", {}) | {"runtime-options": [], "annotations": {}}
    return keys | {"runtime-options": [], "fast-network": fast}


def _laid_over(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Lists are added to, tables are merged, and other values are replaced."""
    merged = parent | child
    for key in parent.keys() & child.keys():
        if isinstance(child[key], list):
            merged[key] = list(dict.fromkeys([*parent[key], *child[key]]))
        elif isinstance(child[key], dict):
            merged[key] = _laid_over(parent[key], child[key])
    return merged


def _validate(site: Site) -> None:
    for key in ("account", "queue", "time", "group", "filesystems", "mpi"):
        require_word(getattr(site, key) or "unset", key)
    if site.select and not re.fullmatch(r"[\w.,:=+-]+", site.select):
        raise InputError(f"`select` is {site.select!r}.", remedy="Write it as ncpus=32:mem=100gb.")
    for directive in site.directives:
        if not directive.startswith("-") or not directive.isprintable():
            raise InputError(
                f"The directive {directive!r} is not one line of options.",
                remedy="Write it without #SBATCH or #PBS, such as --constraint=h100.",
            )
    for variable in (*site.env, *site.fast_network.env):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise InputError(f"{config_path()}: sites: env: {variable!r} is not a variable's name.")
    if site.scheduler == "pbs" and site.runtime in ("pyxis", "container-engine"):
        runtime = "Pyxis" if site.runtime == "pyxis" else "The Container Engine"
        raise InputError(f"{runtime} is a plug-in of Slurm.", remedy="With PBS, use --runtime apptainer.")
    if site.scheduler == "slurm" and (site.group or site.filesystems):
        raise InputError(
            "`group` and `filesystems` are for PBS, and this job is for Slurm.",
            remedy="Add --scheduler pbs, or leave them out.",
        )
