"""Where a project's packages come from: its own sources, and those of the local projects that it needs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from envkit.model.foreign import parse_requirement
from envkit.model.pyproject import (
    Groups,
    Members,
    ProjectFile,
    UvIndex,
    UvSource,
    with_own_extras,
    workspace_of,
)
from envkit.support.errors import InputError
from envkit.support.wording import did_you_mean


class Stated(NamedTuple):
    source: UvSource
    file: ProjectFile
    """The file that states it. A path is relative to this."""
    indexes: Sequence[UvIndex]
    """Those that its `index` may name."""


@dataclass
class LocalSources:
    """uv follows the sources of workspace members and of `path` dependencies. The nearest statement wins."""

    workspace: Members
    sources: dict[str, list[Stated]] = field(default_factory=dict)
    projects: dict[str, ProjectFile] = field(default_factory=dict)
    """The workspace's members, and each `path` source whose pyproject.toml lists its requirements."""
    urls: list[Requirement] = field(default_factory=list)
    """The `name @ URL` requirements of the projects that are depended on."""


def local_sources(
    project: ProjectFile, chosen: Collection[tuple[str, str]], wanted: Sequence[Requirement]
) -> LocalSources:
    """`wanted` is what is installed for the extras and groups in `chosen`: see `UvSource.is_for`."""
    workspace = workspace_of(project)
    found = LocalSources(workspace, projects=dict(workspace.by_name))
    origin, overrides = f"{workspace.root.path}: tool.uv", workspace.root.uv.override_dependencies
    overridden = {parse_requirement(text, origin).name for text in overrides}
    groups = Groups(project.content, project.path)
    # uv locks all extras and groups at once, so a source that one of them uses applies to the others too.
    lists = (*project.lists().values(), groups.requirements(groups.standard), wanted)
    _take(found, project, {it.name for listed in lists for it in listed} | overridden, chosen)
    seen: set[tuple[str, frozenset[str]]] = set()
    pending = list(wanted)
    for requirement in pending:
        file, key = found.projects.get(requirement.name), (requirement.name, frozenset(requirement.extras))
        if file is None or file is project or key in seen:
            continue
        seen.add(key)
        own, extras = file.lists(), set(requirement.extras)
        needed = with_own_extras([it for e in ("", *extras) for it in own.get(e, ())], file.name, own, extras)
        names = {it.name for it in needed} - overridden
        _take(found, file, names, [("extra", extra) for extra in extras])
        found.urls += [it for it in needed if it.url and it.name in names]
        pending += needed
    return found


def _take(
    found: LocalSources, file: ProjectFile, names: Collection[str], chosen: Collection[tuple[str, str]]
) -> None:
    """The sources that apply to the requirements `names` of `file`. A member inherits its root's."""
    root, members = found.workspace
    stating = [file, root] if file.name in members or file is root else [file]
    indexes = [index for it in stating for index in it.uv.indexes()]
    for stated_in in stating:
        for name, listed in stated_in.uv.listed_sources().items():
            fitting = [source for source in listed if source.is_for(chosen)]
            fitting = [source for source in fitting if source.extra or source.group] or fitting
            # A package that is assigned to an index never falls back to the public one, whoever needs it.
            applies = name in names or all(source.index for source in fitting)
            if fitting and applies and name not in found.sources and name not in found.projects:
                if project := _local_project(name, fitting, stated_in):
                    found.projects[name] = project
                else:
                    found.sources[name] = [Stated(source, stated_in, indexes) for source in fitting]


def _local_project(name: str, listed: Sequence[UvSource], stated_in: ProjectFile) -> ProjectFile | None:
    source = listed[0]
    if source.workspace:
        members = workspace_of(stated_in).by_name
        if name not in members:
            raise InputError(
                f"{stated_in.path}: tool.uv.sources.{name}: the workspace has no member of that name."
                + did_you_mean(name, members),
                remedy="Add its folder to `members` under [tool.uv.workspace], or check out its submodule.",
            )
        return members[name]
    if len(listed) > 1 or not source.path or source.editable is False:
        return None
    file = stated_in.other(Path(stated_in.folder, source.path, source.subdirectory).resolve())
    return file if file.name == name and "" in file.lists() else None
