"""A pyproject.toml: its dependencies, extras and groups."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packaging.dependency_groups import DependencyGroupInclude, DependencyGroupResolver
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import Field

from envkit.importers import poetry
from envkit.importers.draft import Draft
from envkit.importers.foreign import Foreign, NothingToImport, only_where, parse_requirement, scrub
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known
from envkit.importers.metadata import built_metadata, project_name
from envkit.importers.pixi import Pixi, PixiReader
from envkit.importers.poetry import Poetry
from envkit.importers.requirements import RequirementsReader
from envkit.importers.setup_files import Declared, Lists, read_setup
from envkit.importers.uv import Uv, take_settings, take_sources, take_target
from envkit.model.platforms import CPUS
from envkit.support.errors import InputError


class Project(Foreign):
    name: str = ""
    requires_python: str = ""
    dynamic: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = Field(default_factory=dict)


class Include(Foreign):
    include_group: str


class Files(Foreign):
    file: tuple[str, ...] | str = ()


class Dynamic(Foreign):
    dependencies: Files = Files()
    optional_dependencies: dict[str, Files] = Field(default_factory=dict)


class Setuptools(Foreign):
    dynamic: Dynamic = Dynamic()


class Tool(Foreign):
    uv: Uv = Uv()
    setuptools: Setuptools = Setuptools()
    poetry: Poetry = Poetry()
    pixi: Pixi | None = None


class Pyproject(Foreign):
    project: Project | None = None
    dependency_groups: dict[str, tuple[str | Include, ...]] = Field(default_factory=dict)
    tool: Tool = Tool()


def read_pyproject(path: Path, data: dict[str, Any], draft: Draft, setup_script: Path | None = None) -> None:
    file = Pyproject.parse(data, path)
    tool, folder = file.tool, path.parent
    declared = _declared(file, path, setup_script or folder / "setup.py", draft)
    name, lists = canonicalize_name(declared.name) or project_name(folder), declared.lists
    groups = _Groups(file, path)
    if "" not in lists and not name and not groups.names and not tool.pixi:
        raise NothingToImport(
            f"{path} names no dependencies.", remedy="Give --from a requirements file instead."
        )
    extras = list(draft.choose("extra", filter(None, lists), path, note_others=False))
    chosen = list(draft.choose("group", groups.names, path, note_others=False))
    if tool.pixi:
        with draft.under("tool.pixi"):
            PixiReader(tool.pixi, chosen, path, draft).read()
        # pixi takes a project's extras and groups for features too.
        features = tool.pixi.features_of(chosen)
        extras += [feature for feature in features if feature in lists]
        chosen += features
    take_target(tool.uv, folder, declared.requires_python, draft)
    poetry_groups = poetry.chosen_groups(tool.poetry, chosen)
    wanted = [requirement for extra in ("", *extras) for requirement in lists.get(extra, ())]
    wanted += groups.requirements(chosen) + poetry.group_requirements(poetry_groups, path, draft)
    reached = set(extras)
    for requirement in _expanded(wanted, name, lists, reached, draft):
        with draft.under(requirement.name):
            RequirementsReader(draft).take(requirement, folder, draft.dependencies)
    with draft.under(
        "optional-dependencies" if file.project else "extras" if tool.poetry.extras else "extras_require"
    ):
        draft.not_chosen("extra", lists.keys() - {"", *reached})
    with draft.under("dependency-groups" if file.dependency_groups else "group"):
        draft.not_chosen("group", groups.names - {*chosen, *groups.reached, *poetry_groups})
    if name and tool.poetry.package_mode:
        _take_project(name, extras, folder, "" in lists, draft)
    take_settings(tool.uv, path, draft)
    selected = [*(("extra", extra) for extra in reached), *(("group", group) for group in chosen)]
    take_sources(tool.uv, folder, selected, draft)
    poetry.take_poetry(tool.poetry, poetry_groups, _lists_dependencies(file), path, draft)
    _note_unread(tool, folder, draft)


def default_groups(tool: str, data: dict[str, Any], path: Path | None) -> tuple[str, ...]:
    """The groups that `uv sync` or `poetry install` installs unasked."""
    tools = Pyproject.parse(data, path).tool
    if tool == "poetry":
        return tuple(name for name, group in tools.poetry.groups.items() if not group.optional)
    listed = tools.uv.default_groups if tool == "uv" else ()
    return ("*",) if isinstance(listed, str) else tuple(map(canonicalize_name, listed))


def _recognises(given: Given) -> bool:
    return bool(given.toml.keys() & {"project", "build-system", "dependency-groups", "tool"})


IMPORTER = Importer(
    "a pyproject.toml",
    ("pyproject.toml",),
    _recognises,
    lambda given, draft: read_pyproject(given.path, given.toml, draft),
    has_optional_parts=True,
)


def _take_project(name: str, extras: Iterable[str], folder: Path, is_declared: bool, draft: Draft) -> None:
    if is_declared and not draft.selection.project:
        draft.left_out_project(name)
        return
    if not is_declared:
        draft.changed(f"{name} itself", "it is in the stack, because only its build can tell what it needs.")
    draft.dependencies.append(parse_requirement(f"{name}[{','.join(extras)}]", folder))
    draft.from_path(name, folder)


def _note_unread(tool: Tool, folder: Path, draft: Draft) -> None:
    for key in known().unread_tool_tables:
        table: Any = tool.model_extra
        for part in key.split("."):
            table = table.get(part) if isinstance(table, dict) else None
        if table:
            with draft.under("tool", key):
                draft.left_out(f"tool.{key}", "envkit does not read it. Add what it installs by hand.")
    for lock in (folder / "uv.lock", folder / "poetry.lock"):
        if lock.is_file() and not draft.has_read(lock):
            draft.left_out(f"the versions in {lock.name}", "give that file to --from to keep them.")


def _lists_dependencies(file: Pyproject) -> bool:
    """Whether `[project]` has the last word on them. Poetry also accepts one that says nothing about them."""
    if file.project is None or "dependencies" in map(str.lower, file.project.dynamic):
        return False
    return bool(file.project.dependencies) or not file.tool.poetry.names_packages


def _declared(file: Pyproject, path: Path, setup_script: Path, draft: Draft) -> Declared:
    project, tool = file.project or Project(), file.tool
    texts = dict(project.optional_dependencies)
    if _lists_dependencies(file):
        texts[""] = project.dependencies
    lists: Lists = {
        canonicalize_name(extra): [parse_requirement(text, f"{path}: project") for text in items]
        for extra, items in texts.items()
    }
    name = project.name or tool.poetry.name
    python = project.requires_python or poetry.requires_python(tool.poetry, path)
    if "" not in lists and tool.poetry.dependencies:
        return Declared(name, python, poetry.declared_lists(tool.poetry, path, draft) | lists)
    if "" in lists and "optional-dependencies" not in map(str.lower, project.dynamic):
        return Declared(name, python, lists)
    named = tool.setuptools.dynamic
    for extra, files in {"": named.dependencies, **named.optional_dependencies}.items():
        paths = [path.parent / item for item in ([files.file] if isinstance(files.file, str) else files.file)]
        if paths and all(item.is_file() for item in paths):
            for item in paths:
                RequirementsReader(draft).read(item, lists.setdefault(canonicalize_name(extra), []))
    # What a build recorded is exact, but may be older than the setup.py that the user pointed at.
    if (built := _from_built_metadata(path.parent)) and not draft.has_read(setup_script):
        return Declared(name, python, built | lists)
    setup = read_setup(setup_script, draft)
    return Declared(name or setup.name, python or setup.requires_python, built | setup.lists | lists)


def _from_built_metadata(folder: Path) -> Lists:
    message = built_metadata(folder)
    if message is None or "Requires-Dist" not in message:
        return {}
    extras = [canonicalize_name(extra) for extra in message.get_all("Provides-Extra", [])]
    lists: Lists = {extra: [] for extra in ("", *extras)}
    for text in message.get_all("Requires-Dist", []):
        requirement = parse_requirement(text, folder / "PKG-INFO")
        # Build backends put the extra last: `(conditions) and extra == "name"`.
        conditions, found, extra = str(requirement.marker or "").rpartition("extra == ")
        if found:
            requirement.marker = None
            requirement = only_where(requirement, conditions.removesuffix(" and "))
        lists.setdefault(canonicalize_name(extra.strip('"')) if found else "", []).append(requirement)
    return lists


class _Groups:
    """The groups that --group may name: the standard ones, and those of uv, Poetry and pixi."""

    def __init__(self, file: Pyproject, path: Path) -> None:
        self.path = path
        self.standard: dict[str, list[str | dict[str, str]]] = {}
        for name, items in (*file.dependency_groups.items(), ("dev", file.tool.uv.dev_dependencies)):
            for item in items:
                entry = item if isinstance(item, str) else {"include-group": item.include_group}
                self.standard.setdefault(canonicalize_name(name), []).append(entry)
        self.standard |= {
            canonicalize_name(name): [] for name, items in file.dependency_groups.items() if not items
        }
        self.names = {
            *self.standard,
            *file.tool.poetry.groups,
            *(file.tool.pixi.groups if file.tool.pixi else ()),
        }
        self.reached: list[str] = []

    def requirements(self, chosen: Iterable[str]) -> list[Requirement]:
        """Each group is looked up once, since resolving repeats a group for every path that leads to it."""
        resolver, found = DependencyGroupResolver(self.standard), []
        self.reached = [name for name in dict.fromkeys(chosen) if name in self.standard]
        for name in self.reached:
            origin = f"{self.path}: dependency-groups.{name}"
            try:
                items = resolver.lookup(name)
            except ExceptionGroup as errors:
                raise InputError(f"{origin}: {scrub(str(errors.exceptions[0])).splitlines()[0]}.") from None
            for item in items:
                if not isinstance(item, DependencyGroupInclude):
                    found.append(parse_requirement(str(item), origin))
                elif canonicalize_name(item.include_group) not in self.reached:
                    self.reached.append(canonicalize_name(item.include_group))
        return found


def _expanded(
    wanted: list[Requirement], name: str | None, lists: Lists, reached: set[str], draft: Draft
) -> list[Requirement]:
    """Replaces the project's references to its own extras by what those hold, and adds them to `reached`."""
    wanted = list(wanted)
    # An extra is followed once for each set of CPUs, since references under different markers may reach it.
    followed = {(extra, CPUS) for extra in reached}
    for reference in wanted:
        cpus = tuple(draft.cpus_where(reference.marker)) if reference.name == name else ()
        for extra in sorted(reference.extras) if cpus else ():
            if followed.isdisjoint({(extra, cpus), (extra, CPUS)}):
                followed.add((extra, cpus))
                reached.add(extra)
                wanted += [only_where(requirement, reference.marker) for requirement in lists.get(extra, ())]
    return [requirement for requirement in wanted if requirement.name != name]
