"""The `[tool.poetry]` table of a pyproject.toml, restated as requirements and uv's kind of sources."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from poetry.core.constraints.version import VersionUnion, parse_constraint
from poetry.core.factory import Factory
from pydantic import Field

from envkit.importers.draft import Draft
from envkit.importers.torch_indexes import build_of
from envkit.importers.uv import take_indexes, take_sources
from envkit.model.foreign import Foreign, Located, parse_requirement
from envkit.model.local_sources import Stated
from envkit.model.pyproject import Lists, ProjectFile, Pyproject, UvIndex, UvSource
from envkit.support.errors import InputError


class Dependency(Located):
    version: str = "*"
    extras: tuple[str, ...] = ()
    optional: bool = False
    python: str = ""
    platform: str = ""
    markers: str = ""
    source: str = ""
    allow_prereleases: bool = False


Dependencies = dict[str, str | Dependency | tuple[Dependency, ...]]


class Group(Foreign):
    dependencies: Dependencies = Field(default_factory=dict)
    include_groups: tuple[str, ...] = ()
    optional: bool = False


class Repository(Foreign):
    name: str
    url: str = ""
    priority: str = "primary"
    secondary: bool = False
    default: bool = False

    @property
    def rank(self) -> int:
        """Poetry searches by priority, and within one in the order of the file."""
        priority = "default" if self.default else "secondary" if self.secondary else self.priority.lower()
        return {"default": 0, "primary": 1, "secondary": 2, "supplemental": 3}.get(priority, 4)


class Poetry(Foreign):
    name: str = ""
    package_mode: bool = True
    dependencies: Dependencies = Field(default_factory=dict)
    dev_dependencies: Dependencies = Field(default_factory=dict)
    group: dict[str, Group] = Field(default_factory=dict)
    extras: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    source: tuple[Repository, ...] = ()

    @property
    def groups(self) -> dict[str, Group]:
        groups = {str(canonicalize_name(name)): group for name, group in self.group.items()}
        if self.dev_dependencies:
            groups.setdefault("dev", Group.model_construct(dependencies=self.dev_dependencies))
        return groups

    @property
    def names_packages(self) -> bool:
        return bool(_entries(self.dependencies))


def requires_python(poetry: Poetry, path: Path) -> str:
    written = next((value for key, value in poetry.dependencies.items() if key.lower() == "python"), "*")
    text = written if isinstance(written, str) else getattr(written, "version", "*")
    try:
        allowed = parse_constraint(text)
    except ValueError:
        raise InputError(f"{path}: tool.poetry.dependencies.python: '{text}' is no version range.") from None
    return "" if allowed.is_any() else _specifier(str(allowed).rpartition("|| ")[2])


def _specifier(constraint: str) -> str:
    return f"=={constraint}" if constraint[:1].isdigit() else constraint


def declared_lists(poetry: Poetry, path: Path, draft: Draft) -> Lists:
    lists: Lists = {"": [], **{canonicalize_name(extra): [] for extra in poetry.extras}}
    for name, entry in _entries(poetry.dependencies):
        with draft.under("tool.poetry.dependencies", name):
            extras = [extra for extra, names in poetry.extras.items() if name in _normalised(names)]
            if entry.optional and not extras:
                draft.left_out(name, "it is optional, and no extra names it.")
            for extra in extras if entry.optional else [""]:
                lists[canonicalize_name(extra)].append(_requirement(name, entry, path, draft))
    return lists


def chosen_groups(poetry: Poetry, asked: Collection[str]) -> dict[str, Group]:
    """Those that were asked for, and those that they include."""
    groups, names = poetry.groups, list(asked)
    for name in names:
        included = groups[name].include_groups if name in groups else ()
        names += [other for other in map(canonicalize_name, included) if other not in names]
    return {name: groups[name] for name in names if name in groups}


def group_requirements(groups: dict[str, Group], path: Path, draft: Draft) -> list[Requirement]:
    entries = (pair for group in groups.values() for pair in _entries(group.dependencies))
    return [_requirement(name, entry, path, draft) for name, entry in entries]


def take_poetry(poetry: Poetry, groups: dict[str, Group], refines: bool, path: Path, draft: Draft) -> None:
    """Its indexes and sources. With `refines`, `[project]` has the requirements, and Poetry narrows them."""
    tables = [poetry.dependencies, *(group.dependencies for group in groups.values())]
    listed: dict[str, list[UvSource]] = {}
    for name, entry in (pair for table in tables for pair in _entries(table)):
        if not draft.requirements(name):
            continue
        requirement = _requirement(name, entry, path, draft)
        if refines and requirement.specifier and requirement not in draft.dependencies:
            requirement.extras = set()
            draft.constraints.append(requirement)
        if entry.allow_prereleases:
            draft.settings.setdefault("prerelease", "if-necessary")
        where: dict[str, Any] = entry.location | {"git": _as_url(entry.git)}
        where["index"] = "" if entry.source.lower() == "pypi" else entry.source
        if any(where.values()):
            listed.setdefault(name, []).append(UvSource(**where, marker=str(requirement.marker or "")))
    ordered = sorted(poetry.source, key=lambda repository: repository.rank)
    # Without a primary source, or with one that is named PyPI, the default index has a place in that order.
    public = [at for at, it in enumerate(ordered) if not it.url or draft.is_default_index(it.url)]
    first_late = min(public, default=len(ordered) if ordered and ordered[0].rank < 2 else 0)
    indexes = tuple(_index(it, at >= first_late, draft) for at, it in enumerate(ordered) if it.url)
    take_indexes(indexes, "tool.poetry", draft)
    file = ProjectFile(path, Pyproject())
    stated = {name: [Stated(source, file, indexes) for source in listed[name]] for name in listed}
    take_sources(stated, [], "tool.poetry.dependencies", draft)


def _as_url(git: str) -> str:
    """Poetry also takes git's short form for ssh, `git@host:path`."""
    return f"ssh://{git.replace(':', '/', 1)}" if git and "://" not in git else git


def _index(repository: Repository, is_last_resort: bool, draft: Draft) -> UvIndex:
    # The default index has torch, so Poetry turns to a later one only where it is told to.
    explicit = repository.rank == 4 or (is_last_resort and build_of(repository.url.rstrip("/")) is not None)
    if is_last_resort and not explicit and not draft.is_default_index(repository.url):
        with draft.under("tool.poetry.source", repository.name):
            draft.changed(
                f"index {repository.url}", "it is now searched before the default index, not after it."
            )
    return UvIndex(name=repository.name, url=repository.url, explicit=explicit)


def _normalised(names: tuple[str, ...]) -> set[str]:
    return set(map(canonicalize_name, names))


def _entries(table: Dependencies) -> list[tuple[str, Dependency]]:
    entries: list[tuple[str, Dependency]] = []
    for name, value in table.items():
        if name.lower() != "python":
            value = Dependency(version=value) if isinstance(value, str) else value
            entries += [
                (canonicalize_name(name), e) for e in (value if isinstance(value, tuple) else [value])
            ]
    return entries


def _requirement(name: str, entry: Dependency, path: Path, draft: Draft) -> Requirement:
    origin = f"{path}: tool.poetry: {name}"
    written = entry.model_dump(include={"python", "platform", "markers", "extras"}, exclude_defaults=True)
    try:
        dependency = Factory.create_dependency(name, {"version": entry.version, **written})
        allowed = dependency.constraint
        if isinstance(allowed, VersionUnion) and "||" in dependency.to_pep_508():
            dependency.constraint = allowed.ranges[-1]
            draft.changed(
                f"{name} {entry.version}", f"pip has no form for ||, so it is {allowed.ranges[-1]}."
            )
        text = dependency.to_pep_508()
    except Exception as error:  # poetry-core raises errors of several families, its parser's among them
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{origin}: {reason}", remedy="`poetry check` shows what is wrong.") from None
    return parse_requirement(text, origin)
