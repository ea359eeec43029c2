"""The pins of a uv.lock, from which a project's first lock starts."""

import contextlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field

from envkit.model.definition import Definition
from envkit.model.foreign import Foreign
from envkit.model.platforms import host_cpu, marker_environment
from envkit.model.pyproject import ProjectFile, workspace_of
from envkit.support.files import MIB, read_toml


class _Package(Foreign):
    name: str
    version: str = ""
    source: dict[str, str] = Field(default_factory=dict)
    resolution_markers: tuple[str, ...] = ()


class _File(Foreign):
    package: tuple[_Package, ...] = ()


class UvPins(NamedTuple):
    versions: dict[str, str]
    commits: dict[str, str]


def uv_lock_of(folder: Path) -> Path:
    return workspace_of(ProjectFile.read(folder)).root.folder / "uv.lock"


def uv_pins(path: Path, definition: Definition) -> UvPins:
    """Of several versions of a package, it is the newest that is for this platform and is allowed."""
    cpu = definition.platforms[0] if definition.platforms else host_cpu()
    markers, sources = marker_environment(cpu, definition.python or "3.12"), definition.sources_for(cpu)
    wanted = [it for it in map(Requirement, definition.dependencies) if it.specifier]
    fitting: dict[str, list[tuple[bool, Version]]] = {}
    commits: dict[str, str] = {}
    for package in _File.parse(read_toml(path, 64 * MIB), path).package if path.is_file() else ():
        name = canonicalize_name(package.name)
        with contextlib.suppress(ValueError, KeyError):
            if not any(
                Marker(it).evaluate(markers) for it in package.resolution_markers or ["os_name != ''"]
            ):
                continue
            if "registry" in package.source:
                version = Version(package.version)
                is_allowed = all(it.specifier.contains(version, True) for it in wanted if it.name == name)
                fitting.setdefault(name, []).append((is_allowed, version))
            url, source = urlsplit(package.source["git"]), sources[name]
            asked = {key: value for key in ("rev", "tag", "branch") if (value := getattr(source, key))}
            locked = {key: value for key, value in parse_qsl(url.query) if key != "subdirectory"}
            same = urlsplit(source.git or "").path.removesuffix(".git") == url.path.removesuffix(".git")
            if same and list(asked.values()) == list(locked.values()):
                commits[name] = url.fragment
    return UvPins({name: str(max(found)[1]) for name, found in fitting.items()}, commits)
