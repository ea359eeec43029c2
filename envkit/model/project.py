"""What a project states outside `[tool.envkit]`, as the keys of a definition."""

import copy
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import is_normalized_name

from envkit.model.definition import Definition
from envkit.model.foreign import only_where, parse_requirement
from envkit.model.layers import source_from_url
from envkit.model.local_sources import LocalSources, Stated, local_sources
from envkit.model.pyproject import Groups, ProjectFile, Uv, UvIndex, with_own_extras
from envkit.support.errors import InputError
from envkit.support.files import read_toml
from envkit.support.public_index import default_index
from envkit.support.wording import did_you_mean

PROJECT_LOCK = "envkit.lock"

_UNREAD = (
    "config-settings",
    "config-settings-package",
    "dependency-metadata",
    "exclude-newer-package",
    "extra-build-dependencies",
    "extra-build-variables",
    "build-constraint-dependencies",
    "find-links",
    "index-strategy",
    "no-binary",
    "no-index",
    "no-sources",
    "resolution",
)


@dataclass(frozen=True)
class LocalProject:
    name: str
    folder: Path
    version: str
    """Empty if its build works the version out."""
    requires_dist: tuple[str, ...]
    build_requires: tuple[str, ...]
    is_top: bool
    """The top project's requirements are the definition's, so its `requires_dist` has only their names."""

    def stated(self, lock_path: Path) -> dict[str, Any]:
        """All of it that a lock depends on."""
        return {
            "folder": os.path.relpath(self.folder, lock_path.parent),
            "version": self.version or "dynamic",
            "requirements": [] if self.is_top else sorted(self.requires_dist),
            "build requirements": sorted(self.build_requires),
        }


class ProjectLayer(NamedTuple):
    table: Definition
    projects: Sequence[LocalProject]
    unread: Sequence[str]


def project_layer(
    file: ProjectFile, own: Definition, extras: Collection[str], groups: Collection[str]
) -> ProjectLayer:
    """`own` is the project's `[tool.envkit]` table."""
    lists, known = file.lists(), Groups(file.content, file.path)
    _require_name(file)
    if "" not in lists and file.content.project and "dependencies" not in own.model_fields_set:
        raise InputError(
            f"{file.path}: project.dependencies is dynamic, and locking runs none of the project's code.",
            remedy="List them under [project], or as `dependencies` under [tool.envkit].",
        )
    _require_known("extras", extras, lists.keys() - {""}, file)
    _require_known("groups", groups, known.standard, file)
    reached = set(extras)
    listed = [it for extra in ("", *extras) for it in lists.get(extra, ())] + known.requirements(groups)
    wanted = with_own_extras(listed, file.name, lists, reached)
    chosen = [*(("extra", it) for it in reached), *(("group", it) for it in known.reached)]
    added = [text for table in (own, *own.environments.values()) for text in table.dependencies]
    local = local_sources(file, chosen, [*wanted, *map(Requirement, added)])
    installed = {name: it for name, it in local.projects.items() if _is_installed(it, file)}
    keys, unread = _uv_settings(local)
    keys["dependencies"] = [*map(str, _lowered(wanted, local, file)), *({file.name} & installed.keys())]
    projects = []
    for name, project in installed.items():
        if project is file or "" in project.lists():
            projects.append(_described(project, local, file))
        else:
            keys["sources"][name] = {"path": str(project.folder)}
    return ProjectLayer(Definition.parse(keys, file.path), projects, unread)


def _require_name(file: ProjectFile) -> None:
    """Without one, the project would be left out of its own image."""
    if (file.content.project or _is_installed(file, file)) and not is_normalized_name(file.name):
        raise InputError(
            f"{file.path}: project.name: the project needs a name of ASCII letters, digits and hyphens.",
            remedy='Write it under [project], such as `name = "lab"`.',
        )


def _require_known(key: str, names: Iterable[str], known: Collection[str], file: ProjectFile) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"{file.path}: {key}: the project has no '{unknown[0]}'.{did_you_mean(unknown[0], known)}",
            remedy=f"Its {key} are {', '.join(sorted(known))}." if known else f"It has no {key}.",
        )


def _is_installed(file: ProjectFile, top: ProjectFile) -> bool:
    """As in uv, a project with no build system only has requirements, unless something depends on it."""
    if file.uv.package is not None:
        return file.uv.package
    return file is not top or file.content.build_system is not None


def _lowered(
    wanted: Iterable[Requirement], local: LocalSources, top: ProjectFile, above: Collection[str] = ()
) -> Iterator[Requirement]:
    """As in uv: a folder or a repository fits any range, and of a non-package only its needs count."""
    for requirement in map(copy.copy, wanted):
        name, project = requirement.name, local.projects.get(requirement.name)
        if project and not _is_installed(project, top):
            lists = project.lists() if name not in above and project is not top else {}
            needed = (it for extra in ("", *requirement.extras) for it in lists.get(extra, ()))
            narrowed = (only_where(it, requirement.marker) for it in needed)
            yield from _lowered(narrowed, local, top, {*above, name})
            continue
        stated = [it.source for it in local.sources.get(name, ())]
        if project or any(not source.index and not source.marker for source in stated):
            # An exact version stays, since it labels a repository whose own cannot be read.
            pins = [str(it) for it in requirement.specifier if it.operator == "==" and not project]
            requirement.specifier, requirement.url = SpecifierSet(",".join(pins)), None
        yield requirement


def _described(file: ProjectFile, local: LocalSources, top: ProjectFile) -> LocalProject:
    requires = []
    for extra, listed in file.lists().items():
        for requirement in _lowered(listed, local, top):
            requirement.url = None
            if file is top:
                if extra or requirement.name == top.name:
                    continue
                requirement.specifier, requirement.extras = SpecifierSet(), set()
            requires.append(str(only_where(requirement, extra and f'extra == "{extra}"')))
    build, origin = file.content.build_system, f"{file.path}: build-system.requires"
    needs = tuple(str(parse_requirement(text, origin)) for text in (build.requires if build else ()))
    assert file.content.project
    return LocalProject(
        file.name, file.folder, file.content.project.version, tuple(requires), needs, file is top
    )


def _uv_settings(local: LocalSources) -> tuple[dict[str, Any], list[str]]:
    """The keys, and the settings that have none. Only a workspace's root states what is not a source."""
    root = local.workspace.root
    uv, beside = root.uv, root.folder / "uv.toml"
    options = Uv.parse(read_toml(beside), beside) if beside.is_file() else uv
    unread = [key for key in _UNREAD if (options.model_extra or {}).get(key)]
    indexes: dict[str, dict[str, Any]] = {}
    for index in (*options.indexes(), *uv.indexes()):
        if index.format.lower() == "flat":
            unread.append(f"the flat index {index.name}".strip())
        elif not index.explicit and not (index.default and index.url.rstrip("/") == default_index()):
            _index_name(index, indexes)
    sources = {name: [_source(name, it, indexes) for it in listed] for name, listed in local.sources.items()}
    for it in local.urls:
        marker = {"marker": str(it.marker)} if it.marker else {}
        if it.name not in local.sources and it.name not in local.projects:
            found = source_from_url(it.url or "") | marker
            sources[it.name] = [*(old for old in sources.get(it.name, ()) if marker and old != found), found]
    keys: dict[str, Any] = {
        "sources": {name: listed[0] if len(listed) == 1 else listed for name, listed in sources.items()},
        "index": list(indexes.values()),
        "override-dependencies": uv.override_dependencies,
        "constraint-dependencies": uv.constraint_dependencies,
        "exclude-dependencies": uv.exclude_dependencies,
        "no-binary-package": options.no_binary_package,
    }
    if options.prerelease:
        keys["prerelease"] = options.prerelease.lower().removesuffix("-or-explicit")
    if re.match(r"\d{4}-", str(options.exclude_newer)):
        keys["exclude-newer"] = options.exclude_newer
    elif options.exclude_newer:
        unread.append(f"exclude-newer = {options.exclude_newer}")
    return keys, list(dict.fromkeys(unread))


def _index_name(index: UvIndex, indexes: dict[str, dict[str, Any]]) -> str:
    """Adds it to `indexes`, unless that has it."""
    if index.url not in indexes:
        name = re.sub(r"[^A-Za-z0-9._-]+", "-", index.name or urlsplit(index.url).hostname or "index")
        while any(other["name"] == name for other in indexes.values()):
            name += "-2"
        indexes[index.url] = {"name": name, "url": index.url, "explicit": index.explicit}
        indexes[index.url]["default"] = index.default and not index.explicit
    return str(indexes[index.url]["name"])


def _source(name: str, stated: Stated, indexes: dict[str, dict[str, Any]]) -> dict[str, str]:
    source, file, known = stated
    keys = {key: value for key, value in {**source.location, "marker": source.marker}.items() if value}
    if source.path:
        keys["path"] = str(file.folder / source.path)
    if source.index:
        usable = {it.name.lower(): it for it in reversed(known) if it.format.lower() != "flat"}
        if source.index.lower() not in usable:
            raise InputError(
                f"{file.path}: tool.uv.sources.{name}: no simple index is named '{source.index}'."
                + did_you_mean(source.index, usable),
                remedy="Add a [[tool.uv.index]] table with that name and its url.",
            )
        index = usable[source.index.lower()]
        keys["index"] = _index_name(index.model_copy(update={"explicit": True}), indexes)
    return keys


def allows_python(file: ProjectFile, python: str) -> bool:
    text = file.content.project.requires_python if file.content.project else ""
    try:
        allowed = SpecifierSet(text)
    except InvalidSpecifier:
        raise InputError(f"{file.path}: project.requires-python: '{text}' is no version range.") from None
    releases = [python] if python.count(".") == 2 else [f"{python}.{patch}" for patch in range(30)]
    return any(release in allowed for release in releases)


def require_python(file: ProjectFile, python: str) -> None:
    if file.content.project and not allows_python(file, python):
        raise InputError(
            f"{file.path}: the project requires Python {file.content.project.requires_python}, "
            f"and the definition has {python}.",
            remedy="Change `python` under [tool.envkit], or `requires-python`.",
        )
