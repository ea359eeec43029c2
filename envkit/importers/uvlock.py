"""A uv.lock: the project's own requirements become dependencies, and all that they reach, constraints."""

import re
from pathlib import Path
from urllib.parse import parse_qs

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import Field

from envkit.importers.draft import Draft
from envkit.importers.importer import Given, Importer
from envkit.importers.known import comes_with_torch
from envkit.importers.uv import take_exclude_newer, take_settings, take_target
from envkit.model.foreign import Foreign, parse_requirement
from envkit.model.platforms import Cpu
from envkit.model.pyproject import ProjectFile
from envkit.support.errors import InputError

VERSION = 1


class Origin(Foreign):
    registry: str = ""
    git: str = ""
    url: str = ""
    subdirectory: str = ""
    path: str = ""
    directory: str = ""
    editable: str = ""
    virtual: str = ""


class Edge(Foreign):
    name: str
    version: str = ""
    source: Origin | None = None
    extra: tuple[str, ...] = ()
    marker: str = ""


class Declared(Foreign):
    name: str
    extras: tuple[str, ...] = ()
    specifier: str = ""
    marker: str = ""


class Metadata(Foreign):
    requires_dist: tuple[Declared, ...] = ()


class Entry(Foreign):
    name: str
    version: str = ""
    source: Origin
    metadata: Metadata = Metadata()
    dependencies: tuple[Edge, ...] = ()
    optional_dependencies: dict[str, tuple[Edge, ...]] = Field(default_factory=dict)
    dev_dependencies: dict[str, tuple[Edge, ...]] = Field(default_factory=dict)


class Manifest(Foreign):
    members: tuple[str, ...] = ()
    overrides: tuple[Declared, ...] = ()
    excludes: tuple[str, ...] = ()


class Options(Foreign):
    prerelease_mode: str = ""
    exclude_newer: str = ""


class UvLock(Foreign):
    version: int
    requires_python: str = ""
    supported_markers: tuple[str, ...] = ()
    required_markers: tuple[str, ...] = ()
    options: Options = Options()
    manifest: Manifest = Manifest()
    package: tuple[Entry, ...] = ()


def _read(given: Given, draft: Draft) -> None:
    path, lock = given.path, UvLock.parse(given.toml, given.path)
    if lock.version != VERSION:
        raise InputError(
            f"{path}: version: envkit reads version {VERSION} of uv.lock, not {lock.version}.",
            remedy="Run `uv export -o pylock.toml`, and give that file to --from.",
        )
    _take_settings(lock, path, draft)
    roots = [entry for entry in lock.package if "." in (entry.source.editable, entry.source.virtual)]
    roots = roots or [entry for entry in lock.package if entry.name in lock.manifest.members]
    if not roots:
        raise InputError(f"{path} holds no project.", remedy="Run `uv lock` again in the project's folder.")
    extras = draft.choose("extra", {name for root in roots for name in root.optional_dependencies}, path)
    groups = draft.choose("group", {name for root in roots for name in root.dev_dependencies}, path)
    for declared in (declared for root in roots for declared in root.metadata.requires_dist):
        # A requirement that can never apply may be missing from the graph.
        if comes_with_torch(declared.name) and "'never'" in declared.marker:
            draft.overrides.append(parse_requirement(f"{declared.name}; {declared.marker}", path))
    walk = _Walk(lock, path, draft, roots, extras, groups)
    for cpu in draft.target.cpus:
        walk.run(cpu)
    for name, entries in sorted(walk.reached.items()):
        with draft.under("package", name):
            _take_package(name, entries, walk, path, draft)
    for root in roots:
        if draft.selection.project and root.source.editable:
            draft.dependencies.append(parse_requirement(root.name, path))
            draft.from_path(root.name, path.parent / root.source.editable)
        elif root.source.editable:
            draft.left_out_project(root.name)


def _recognises(given: Given) -> bool:
    """Cargo's lock has the same two keys, and no `requires-python`."""
    keys = given.toml.keys()
    return {"version", "package"} <= keys and ("requires-python" in keys or given.name == "uv.lock")


IMPORTER = Importer("a uv.lock", ("uv.lock",), _recognises, _read, has_optional_parts=True)


def _take_settings(lock: UvLock, path: Path, draft: Draft) -> None:
    pyproject = path.with_name("pyproject.toml")
    settings = ProjectFile.read(path.parent).uv
    take_target(settings, path.parent, lock.requires_python, draft)
    for markers in (lock.required_markers, lock.supported_markers):
        draft.target.suggest_environments(markers, "uv's environments")
    # The lock has its own copy of the overrides, and pins whatever the constraints limited.
    unlocked = settings.model_copy(update={"override_dependencies": (), "constraint_dependencies": ()})
    take_settings(unlocked, pyproject, draft)
    for override in lock.manifest.overrides:
        text = f"{override.name}[{','.join(override.extras)}]{override.specifier}"
        marker = f"; {override.marker}" if override.marker else ""
        draft.overrides.append(parse_requirement(text + marker, path))
    draft.excluded |= set(map(canonicalize_name, lock.manifest.excludes))
    if lock.options.prerelease_mode:
        draft.settings["prerelease"] = lock.options.prerelease_mode.lower().removesuffix("-or-explicit")
    if lock.options.exclude_newer and not lock.options.exclude_newer.startswith("0001"):
        take_exclude_newer(lock.options.exclude_newer, draft)


class _Walk:
    """Follows the lock's edges as uv does when it installs, once for each CPU."""

    def __init__(
        self,
        lock: UvLock,
        path: Path,
        draft: Draft,
        roots: list[Entry],
        extras: tuple[str, ...],
        groups: tuple[str, ...],
    ) -> None:
        self.path, self.target, self.roots = path, draft.target, roots
        self.extras, self.groups = extras, groups
        self.entries: dict[str, list[Entry]] = {}
        for entry in lock.package:
            self.entries.setdefault(canonicalize_name(entry.name), []).append(entry)
        live = {override.name for override in draft.overrides if draft.target.holds(override.marker)}
        self.masked = {o.name for o in draft.overrides if comes_with_torch(o.name)} - live
        self.reached: dict[str, dict[Cpu, Entry]] = {}
        self.direct: dict[str, set[str]] = {}
        """What the project asks for itself, with the extras that it wants of each."""

    def run(self, cpu: Cpu) -> None:
        queue = [(root, extra) for root in self.roots for extra in ("", *self.extras)]
        seen = {(id(entry), extra) for entry, extra in queue}
        for entry, extra in queue:
            edges = list(entry.optional_dependencies.get(extra, ()) if extra else entry.dependencies)
            is_root = any(entry is root for root in self.roots)
            if is_root and not extra:
                edges += [edge for group in self.groups for edge in entry.dev_dependencies.get(group, ())]
            for edge in edges:
                name = canonicalize_name(edge.name)
                if name not in self.masked and not self._holds(edge.marker, cpu):
                    continue
                child = self._entry(name, edge)
                if not child.source.virtual and all(child is not root for root in self.roots):
                    self.reached.setdefault(name, {}).setdefault(cpu, child)
                    if is_root or entry.source.virtual:
                        self.direct.setdefault(name, set()).update(edge.extra)
                # The versions under a masked package were never installed together with it.
                for wanted in () if name in self.masked else ("", *edge.extra):
                    if (id(child), wanted) not in seen:
                        seen.add((id(child), wanted))
                        queue.append((child, wanted))

    def _entry(self, name: str, edge: Edge) -> Entry:
        for entry in self.entries.get(name, ()):
            if edge.version in ("", entry.version) and edge.source in (None, entry.source):
                return entry
        raise InputError(f"{self.path}: {name} is needed, but not locked.", remedy="Run `uv lock` again.")

    def _holds(self, marker: str, cpu: Cpu) -> bool:
        """uv writes conflicting extras and groups as `extra == 'extra-LENGTH-PROJECT-NAME'`."""
        active = {
            f"{kind}-{len(root.name)}-{root.name}-{name}"
            for root in self.roots
            for kind, names in (("extra", self.extras), ("group", self.groups))
            for name in names
        }

        def decide(found: re.Match[str]) -> str:
            return "os_name == 'posix'" if (found[2] in active) == (found[1] == "==") else "os_name == ''"

        return self.target.holds_on(re.sub(r"extra (==|!=) '([^']*)'", decide, marker), cpu)


def _take_package(name: str, entries: dict[Cpu, Entry], walk: _Walk, path: Path, draft: Draft) -> None:
    if name in walk.masked and name != "torch":
        # Its override hid torch's own pin, so the locked version need not fit.
        if name in walk.direct:
            draft.dependencies.append(Requirement(name))
        return
    everywhere = len(entries) == len(draft.target.cpus) and len({e.version for e in entries.values()}) == 1
    for cpu, entry in entries.items():
        is_pinned_by_source = _take_source(name, entry.source, cpu, path, draft)
        version = "" if is_pinned_by_source or not entry.version else f"=={entry.version}"
        marker = "" if everywhere else f"; platform_machine == '{cpu}'"
        extras = ",".join(walk.direct.get(name, ()))
        requirement = parse_requirement(f"{name}[{extras}]{version}{marker}", path)
        is_named = name in walk.direct
        if is_named or version:
            (draft.dependencies if is_named else draft.constraints).append(requirement)


def _take_source(name: str, origin: Origin, cpu: Cpu, path: Path, draft: Draft) -> bool:
    """True if the source decides the version."""
    if origin.registry:
        draft.from_index(name, origin.registry, [cpu])
        return False
    source = {"url": origin.url, "subdirectory": origin.subdirectory}
    if origin.git:
        address, _, commit = origin.git.rpartition("#")
        repository, _, query = address.partition("?")
        subdirectory = parse_qs(query).get("subdirectory", [""])[0]
        source = {"git": repository, "rev": commit, "subdirectory": subdirectory}
    elif not origin.url:
        source = {"path": origin.path or origin.directory or origin.editable}
    return draft.from_source(name, source, path.parent, [cpu])
