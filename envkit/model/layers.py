"""A definition's tables as layers, and how a layer is laid over the one that it extends."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urldefrag, urlsplit

from packaging.requirements import Requirement

from envkit.model.definition import Definition
from envkit.model.fields import requirement_name
from envkit.model.lock import PROJECT_PREFIX
from envkit.support import shipped
from envkit.support.errors import InputError

SHIPPED_PREFIX = "envkit:"
REQUIREMENT_LISTS = ("dependencies", "override-dependencies", "constraint-dependencies")
_JOINED_LISTS = (
    "no-binary-package",
    "exclude-dependencies",
    "system-packages",
    "provided",
    "checks",
    "allow",
)


def local_path(portable: str, lock_path: Path) -> Path:
    """A local path is kept relative to the lock, or as `envkit:PATH` if envkit ships it."""
    if portable.startswith(SHIPPED_PREFIX):
        return shipped.DEFINITIONS / portable.removeprefix(SHIPPED_PREFIX)
    return lock_path.parent / portable.removeprefix(PROJECT_PREFIX)


def _listed(given: Any) -> list[dict[str, Any]]:
    return given if isinstance(given, list) else [given]


def as_layer(stated: Definition, path: Path, lock_path: Path) -> dict[str, Any]:
    """The keys that one table sets, with direct URLs moved to `sources` and local paths made portable."""
    layer = stated.model_dump(mode="json", exclude_unset=True, exclude={"extends", "environments"})
    sources = layer.setdefault("sources", {})
    from_urls: dict[str, list[dict[str, str]]] = {}
    for key in REQUIREMENT_LISTS:
        for position, text in enumerate(layer.get(key, ())):
            if url := (requirement := Requirement(text)).url:
                marker = {"marker": str(requirement.marker)} if requirement.marker else {}
                listed = from_urls.setdefault(requirement.name, [])
                if (source := source_from_url(url) | marker) not in listed:
                    listed.append(source)
                requirement.url = None
                layer[key][position] = str(requirement)
    for name, listed in from_urls.items():
        # An override's URL comes last, and replaces a dependency's.
        sources[name] = listed if len(listed) > 1 and "marker" in listed[-1] else listed[-1]

    def portable(written: str, key: str) -> str:
        target = (path.parent / os.path.expanduser(written)).resolve()
        if not target.exists():
            raise InputError(f"{path}: {key}: {target} does not exist.", remedy="Correct the path.")
        if not (target.is_file() or target.is_dir()):
            raise InputError(f"{path}: {key}: {target} is neither a file nor a folder.")
        if target.is_relative_to(shipped.DEFINITIONS):
            return SHIPPED_PREFIX + str(target.relative_to(shipped.DEFINITIONS))
        return os.path.relpath(target, lock_path.parent)

    for table in ("sources", "programs"):
        for name, given in layer.get(table, {}).items():
            for origin in _listed(given):
                if "path" in origin:
                    origin["path"] = portable(origin["path"], f"{table}.{name}.path")
    for target, written in layer.get("files", {}).items():
        # The slash marks a folder that is taken whole, whatever its `.gitignore` says.
        name = portable(written, f'files."{target}"')
        layer["files"][target] = f"{name}/" if local_path(name, lock_path).is_dir() else name
    for repository in layer.get("apt-repositories", ()):
        repository["key"] = portable(repository["key"], "apt-repositories.key")
    for name, patches in layer.get("patches", {}).items():
        patches[:] = [portable(patch, f"patches.{name}") for patch in patches]
    layer["checks"] = [portable(check, "checks") for check in layer.get("checks", ())]
    return layer


def source_from_url(url: str) -> dict[str, str]:
    """The `sources` entry for the URL of a `name @ URL` requirement."""
    address, fragment = urldefrag(url)
    source = {key: values[0] for key, values in parse_qs(fragment).items() if key == "subdirectory"}
    if address.startswith("file:"):
        return source | {"path": unquote(urlsplit(address).path)}
    if not address.startswith("git+"):
        return source | {"url": address}
    address = address.removeprefix("git+")
    if "@" not in urlsplit(address).path:
        return source | {"git": address}
    repository, _, revision = address.rpartition("@")
    return source | {"git": repository, "rev": revision}


def conda_name(spec: str) -> str:
    return re.split(r"[^\w.+-]", spec)[0].lower()


def merge(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Tables and package lists add up, the child winning for each name. Other values are replaced."""
    merged = {key: value for key, value in parent.items() if key not in ("untested", "description")}
    # A repository or URL is one version, which a child's pin replaces. A local package never turns public.
    requirements = map(Requirement, (*child.get("dependencies", ()), *child.get("override-dependencies", ())))
    pinned = {it.name for it in requirements if any(s.operator in ("==", "===") for s in it.specifier)}
    merged["sources"] = {
        name: given
        for name, given in parent.get("sources", {}).items()
        if name not in pinned or all(it.keys() & {"index", "path"} for it in _listed(given))
    }
    for key, value in child.items():
        inherited = merged.get(key, type(value)())
        if key in REQUIREMENT_LISTS:
            restated = set(map(requirement_name, value))
            value = sorted({*(text for text in inherited if requirement_name(text) not in restated), *value})
        elif key == "conda-packages":
            restated = set(map(conda_name, value))
            value = sorted({*(spec for spec in inherited if conda_name(spec) not in restated), *value})
        elif key == "prepend-env":
            names = sorted({*inherited, *value})
            value = {
                name: [*dict.fromkeys([*value.get(name, ()), *inherited.get(name, ())])] for name in names
            }
        elif key in (*_JOINED_LISTS, "platforms", "gpus", "extras", "groups"):
            value = sorted({*value, *(inherited if key in _JOINED_LISTS else ())})
        elif key in ("index", "apt-repositories"):
            value = [*value, *(old for old in inherited if all(old["name"] != new["name"] for new in value))]
        elif isinstance(value, dict):
            value = dict(sorted((inherited | value).items()))
        merged[key] = value
    return merged
