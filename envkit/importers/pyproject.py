"""A pyproject.toml: its dependencies, extras and groups."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envkit.importers import poetry
from envkit.importers.draft import Draft
from envkit.importers.foreign import NothingToImport
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known
from envkit.importers.metadata import built_metadata, project_name
from envkit.importers.pixi import Pixi, PixiReader
from envkit.importers.poetry import Poetry
from envkit.importers.requirements import RequirementsReader
from envkit.importers.setup_files import Declared, read_setup
from envkit.importers.uv import take_settings, take_target, take_uv_sources
from envkit.model import pyproject as standard
from envkit.model.foreign import only_where, parse_requirement
from envkit.model.pyproject import Groups, Lists, Project, ProjectFile, with_own_extras


class Tool(standard.Tool):
    poetry: Poetry = Poetry()
    pixi: Pixi | None = None


class Pyproject(standard.Pyproject):
    tool: Tool = Tool()

    def default_groups(self, installer: str) -> tuple[str, ...]:
        """The groups that `uv sync` or `poetry install` installs unasked."""
        if installer == "poetry":
            return tuple(name for name, group in self.tool.poetry.groups.items() if not group.optional)
        listed = self.tool.uv.default_groups if installer == "uv" else ()
        return ("*",) if isinstance(listed, str) else tuple(map(canonicalize_name, listed))


def read_pyproject(path: Path, data: dict[str, Any], draft: Draft, setup_script: Path | None = None) -> None:
    file = Pyproject.parse(data, path)
    tool, folder = file.tool, path.parent
    declared = _declared(file, path, setup_script or folder / "setup.py", draft)
    name, lists = canonicalize_name(declared.name) or project_name(folder), declared.lists
    groups = Groups(file, path)
    group_names = {*groups.standard, *tool.poetry.groups, *(tool.pixi.groups if tool.pixi else ())}
    if "" not in lists and not name and not group_names and not tool.pixi:
        raise NothingToImport(
            f"{path} names no dependencies.", remedy="Give --from a requirements file instead."
        )
    extras = list(draft.choose("extra", filter(None, lists), path, note_others=False))
    chosen = list(draft.choose("group", group_names, path, note_others=False))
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
    for requirement in with_own_extras(wanted, name, lists, reached):
        with draft.under(requirement.name):
            RequirementsReader(draft).take(requirement, folder, draft.dependencies)
    with draft.under(
        "optional-dependencies" if file.project else "extras" if tool.poetry.extras else "extras_require"
    ):
        draft.not_chosen("extra", lists.keys() - {"", *reached})
    with draft.under("dependency-groups" if file.dependency_groups else "group"):
        draft.not_chosen("group", group_names - {*chosen, *groups.reached, *poetry_groups})
    if name and tool.poetry.package_mode:
        _take_project(name, extras, folder, "" in lists, draft)
    take_settings(tool.uv, path, draft)
    selected = [*(("extra", extra) for extra in reached), *(("group", group) for group in chosen)]
    # The requirements have been read already, and from more places than a project's own file.
    of_uv = standard.Pyproject(project=Project(name=name or ""), tool=standard.Tool(uv=tool.uv))
    take_uv_sources(ProjectFile(folder.resolve() / path.name, of_uv), selected, draft)
    poetry.take_poetry(tool.poetry, poetry_groups, _lists_dependencies(file), path, draft)
    _note_unread(tool, folder, draft)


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
    if file.project is None or file.project.is_dynamic("dependencies"):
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
    if "" in lists and not project.is_dynamic("optional-dependencies"):
        return Declared(name, python, lists)
    named = tool.setuptools.dynamic
    for extra, files in {"": named.dependencies, **named.optional_dependencies}.items():
        paths = files.paths(path.parent)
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
