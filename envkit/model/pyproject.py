"""A pyproject.toml as uv reads it: requirements, extras, groups, sources and workspace members."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.dependency_groups import DependencyGroupInclude, DependencyGroupResolver
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import Field

from envkit.model.foreign import Foreign, Located, only_where, parse_requirement, scrub
from envkit.support.errors import InputError
from envkit.support.files import parse_toml, read_text, read_toml

PYPROJECT = "pyproject.toml"

Lists = dict[str, list[Requirement]]
"""The requirements of each extra. Those that always apply are under the empty name."""


class UvIndex(Foreign):
    name: str = ""
    url: str
    explicit: bool = False
    default: bool = False
    format: str = "simple"


class UvSource(Located):
    index: str = ""
    workspace: bool = False
    editable: bool | None = None
    marker: str = ""
    extra: str = ""
    group: str = ""

    def is_for(self, chosen: Collection[tuple[str, str]]) -> bool:
        """`chosen` holds ("extra", name) and ("group", name)."""
        needed = [("extra", self.extra), ("group", self.group)]
        return all((kind, canonicalize_name(name)) in chosen for kind, name in needed if name)


class Workspace(Foreign):
    members: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Uv(Foreign):
    index: tuple[UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    sources: dict[str, UvSource | tuple[UvSource, ...]] = Field(default_factory=dict)
    workspace: Workspace = Workspace()
    package: bool | None = None
    override_dependencies: tuple[str, ...] = ()
    constraint_dependencies: tuple[str, ...] = ()
    exclude_dependencies: tuple[str, ...] = ()
    dev_dependencies: tuple[str, ...] = ()
    default_groups: tuple[str, ...] | str = ("dev",)
    no_binary_package: tuple[str, ...] = ()
    no_build_isolation: bool = False
    no_build_isolation_package: tuple[str, ...] = ()
    environments: tuple[str, ...] | str = ()
    required_environments: tuple[str, ...] | str = ()
    prerelease: str = ""
    exclude_newer: Any = None

    def listed_sources(self) -> dict[str, tuple[UvSource, ...]]:
        entries = self.sources.items()
        return {canonicalize_name(name): it if isinstance(it, tuple) else (it,) for name, it in entries}

    def indexes(self) -> list[UvIndex]:
        """In the order in which uv searches them."""
        listed = [*self.index, *(UvIndex(url=url) for url in self.extra_index_url)]
        listed += [UvIndex(url=self.index_url, default=True)] if self.index_url else []
        return sorted(listed, key=lambda index: index.default)


class Project(Foreign):
    name: str = ""
    version: str = ""
    requires_python: str = ""
    dynamic: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = Field(default_factory=dict)

    def is_dynamic(self, key: str) -> bool:
        return key in map(str.lower, self.dynamic)


class Include(Foreign):
    include_group: str


class Files(Foreign):
    file: tuple[str, ...] | str = ()

    def paths(self, folder: Path) -> list[Path]:
        return [folder / name for name in ([self.file] if isinstance(self.file, str) else self.file)]


class Dynamic(Foreign):
    dependencies: Files = Files()
    optional_dependencies: dict[str, Files] = Field(default_factory=dict)


class Setuptools(Foreign):
    dynamic: Dynamic = Dynamic()


class BuildSystem(Foreign):
    requires: tuple[str, ...] = ()


class Tool(Foreign):
    uv: Uv = Uv()
    setuptools: Setuptools = Setuptools()
    envkit: dict[str, Any] | None = None


class Pyproject(Foreign):
    project: Project | None = None
    build_system: BuildSystem | None = None
    dependency_groups: dict[str, tuple[str | Include, ...]] = Field(default_factory=dict)
    tool: Tool = Tool()


class Groups:
    """The standard dependency groups, with uv's `dev-dependencies` as part of `dev`."""

    def __init__(self, file: Pyproject, path: Path) -> None:
        self._path = path
        self.standard: dict[str, list[str | dict[str, str]]] = {}
        for name, items in file.dependency_groups.items():
            entries = (it if isinstance(it, str) else {"include-group": it.include_group} for it in items)
            self.standard.setdefault(canonicalize_name(name), []).extend(entries)
        if file.tool.uv.dev_dependencies:
            self.standard.setdefault("dev", []).extend(file.tool.uv.dev_dependencies)
        self.reached: list[str] = []
        """The groups that `requirements` was last given, and those that they include."""

    def requirements(self, chosen: Iterable[str]) -> list[Requirement]:
        """Each group is looked up once, since resolving repeats a group for every path that leads to it."""
        resolver, found = DependencyGroupResolver(self.standard), []
        self.reached = [name for name in dict.fromkeys(chosen) if name in self.standard]
        for name in self.reached:
            origin = f"{self._path}: dependency-groups.{name}"
            try:
                items = resolver.lookup(name)
            except ExceptionGroup as errors:
                raise InputError(f"{origin}: {scrub(str(errors.exceptions[0])).splitlines()[0]}.") from None
            for item in items:
                if not isinstance(item, DependencyGroupInclude):
                    found.append(parse_requirement(str(item), origin))
                elif (included := canonicalize_name(item.include_group)) not in self.standard:
                    raise InputError(f"{origin}: it includes '{item.include_group}', which is no group.")
                elif included not in self.reached:
                    self.reached.append(included)
        return found


def with_own_extras(
    wanted: Sequence[Requirement], name: str | None, lists: Lists, reached: set[str]
) -> list[Requirement]:
    """Replaces the project's references to its own extras by what those hold, and adds them to `reached`."""
    # Each requirement comes with the markers of the references that led to it.
    found: list[tuple[Requirement, frozenset[str]]] = [(it, frozenset()) for it in wanted]
    followed: dict[str, list[frozenset[str]]] = {extra: [frozenset()] for extra in reached}
    for reference, markers in found:
        if reference.name != name:
            continue
        markers |= {f"({reference.marker})"} if reference.marker else set()
        for extra in sorted(reference.extras):
            if not any(earlier <= markers for earlier in followed.setdefault(extra, [])):
                followed[extra].append(markers)
                found += [(requirement, markers) for requirement in lists.get(extra, ())]
    reached.update(followed)
    return [only_where(it, " and ".join(sorted(markers))) for it, markers in found if it.name != name]


@dataclass(frozen=True)
class ProjectFile:
    """A pyproject.toml with its place."""

    path: Path
    content: Pyproject
    unsaved: Mapping[Path, str] = field(default_factory=dict)
    """Texts that stand in for the files of other projects."""

    @classmethod
    def read(cls, folder: Path) -> "ProjectFile":
        """A folder with no pyproject.toml counts as having an empty one."""
        path = folder / PYPROJECT
        return cls(path, Pyproject.parse(read_toml(path) if path.is_file() else {}, path))

    def other(self, folder: Path) -> "ProjectFile":
        if (path := folder / PYPROJECT) in self.unsaved:
            return ProjectFile(
                path, Pyproject.parse(parse_toml(self.unsaved[path], path), path), self.unsaved
            )
        return replace(self.read(folder), unsaved=self.unsaved)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return canonicalize_name(self.content.project.name) if self.content.project else ""

    @property
    def uv(self) -> Uv:
        return self.content.tool.uv

    def lists(self) -> Lists:
        """It lacks the empty name if only the project's build can tell its requirements."""
        project, named = self.content.project or Project(), self.content.tool.setuptools.dynamic
        texts: dict[str, Sequence[str]] = dict(project.optional_dependencies)
        if self.content.project and not project.is_dynamic("dependencies"):
            texts[""] = project.dependencies
        for extra, files in {"": named.dependencies, **named.optional_dependencies}.items():
            if extra not in texts and (paths := files.paths(self.folder)):
                lines = (line for path in paths for line in read_text(path).splitlines())
                texts[extra] = [text for line in lines if (text := re.sub(r"(^|\s)#.*", "", line).strip())]
        return {
            canonicalize_name(extra): [parse_requirement(text, f"{self.path}: project") for text in items]
            for extra, items in texts.items()
        }


class Members(NamedTuple):
    root: ProjectFile
    by_name: Mapping[str, ProjectFile]
    """The root is one of them, if it has a name."""


def workspace_of(project: ProjectFile) -> Members:
    """A project that no workspace lists is the root of its own."""
    above = (project.other(folder) for folder in project.folder.parents if (folder / PYPROJECT).is_file())
    root = project if project.uv.workspace.members else next(above, project)
    folders = list(_member_folders(root))
    if project.folder not in (root.folder, *folders):
        root, folders = project, []
    files = [root, *(project if it == project.folder else project.other(it) for it in folders)]
    return Members(root, {file.name: file for file in reversed(files) if file.name})


def _member_folders(root: ProjectFile) -> Iterator[Path]:
    def matching(patterns: Iterable[str]) -> set[Path]:
        relative = (pattern for pattern in patterns if Path(pattern).parts and not os.path.isabs(pattern))
        return {path.resolve() for pattern in relative for path in root.folder.glob(pattern)}

    folders = matching(root.uv.workspace.members) - matching(root.uv.workspace.exclude)
    return (folder for folder in sorted(folders) if (folder / PYPROJECT).is_file())


def has_envkit_table(path: Path) -> bool:
    """Only a file that mentions envkit is parsed, so that a stranger's broken file above stops nothing."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    if b"envkit" not in path.read_bytes().replace(b"\0", b"").lower():
        return False
    return Pyproject.parse(read_toml(path), path).tool.envkit is not None


def find_project() -> Path | None:
    """The nearest pyproject.toml with a `[tool.envkit]` table, in the working folder or above it."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    return next(filter(has_envkit_table, (folder / PYPROJECT for folder in (here, *here.parents))), None)
