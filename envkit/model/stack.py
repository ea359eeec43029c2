"""Finding a stack by name or path, and merging it with what it extends."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.model import definition, recipe
from envkit.model.base import require_format
from envkit.model.definition import Definition
from envkit.model.layers import REQUIREMENT_LISTS, as_layer, merge
from envkit.model.layers import SHIPPED_PREFIX as SHIPPED_PREFIX
from envkit.model.layers import conda_name as conda_name
from envkit.model.layers import local_path as local_path
from envkit.model.layers import source_from_url as source_from_url
from envkit.model.lock_file import choose_environment
from envkit.model.lock_inputs import describe_inputs
from envkit.model.project import PROJECT_LOCK, LocalProject, project_layer, require_python
from envkit.model.pyproject import PYPROJECT, ProjectFile, Pyproject, has_envkit_table
from envkit.model.recipe import Recipe
from envkit.support import shipped
from envkit.support.errors import InputError
from envkit.support.files import parse_toml, read_text, read_toml, sha256_file, sha256_json
from envkit.support.source_folders import folder_digest
from envkit.support.wording import did_you_mean

MAX_EXTENDS = 16


@dataclass(frozen=True)
class LoadedStack:
    name: str
    lock_path: Path
    chain: tuple[Path, ...]
    """The definition's file, then each one that it extends."""
    definition: Definition
    """Merged. Its local paths are portable: see `local_path`."""
    environment: str = ""
    """Empty for the top table."""
    environments: tuple[str, ...] = ("",)
    """All that the file has, starting with the top table."""
    projects: tuple[LocalProject, ...] = ()
    """The folders that are installed editable, and whose content no lock holds."""
    unread: tuple[str, ...] = ()
    """The settings of `[tool.uv]` that could change a lock, and that envkit does not follow."""
    texts: Mapping[Path, str] = field(default_factory=dict)
    """The definition as it was read, and any other text that stood in for a file."""

    @property
    def path(self) -> Path:
        return self.chain[0]

    @property
    def reference(self) -> str:
        """What to type for this stack."""
        return self.name if self.path.parent == shipped.DEFINITIONS else os.path.relpath(self.path)

    @property
    def is_project(self) -> bool:
        return self.path.name == PYPROJECT

    def for_environment(self, name: str) -> "LoadedStack":
        return self if name == self.environment else load_stack(str(self.path), name, self.texts)

    def recipe_files(self) -> dict[str, Path]:
        """The nearest recipe for each package: beside the definition, beside what it extends, or shipped."""
        found: dict[str, Path] = {}
        for folder in (*(path.parent for path in self.chain), shipped.DEFINITIONS):
            for path in sorted(folder.glob("packages/*/recipe.toml")):
                found.setdefault(canonicalize_name(path.parent.name), path)
        return found

    def _texts(self) -> list[str]:
        return [
            *self.definition.checks,
            *(it for patches in self.definition.patches.values() for it in patches),
        ]

    def _archives(self) -> list[str]:
        """The local files and folders that are hashed as bytes."""
        definition = self.definition
        origins = [*(source for _, source in definition.all_sources()), *definition.programs.values()]
        keys = [repository.key for repository in definition.apt_repositories]
        return [*(it.path for it in origins if it.path is not None), *definition.files.values(), *keys]

    def _own_recipes(self) -> Iterator[tuple[str, Path, Recipe, list[Path]]]:
        """Each of the user's recipes: its name, path and content, and its check and patches."""
        for name, path in self.recipe_files().items():
            if not path.is_relative_to(shipped.DEFINITIONS):
                found = read_recipe(path)
                files = filter(None, (found.check, *found.build.patches))
                yield name, path, found, [path.parent / file for file in files]

    def inputs(self) -> dict[Path, bool]:
        """Each local file and folder that `digest` reads, and whether a folder is read whole."""
        recipes = [file for _, path, _, files in self._own_recipes() for file in (path, *files)]
        names = sorted((*self._texts(), *self._archives()))
        return dict.fromkeys(recipes, False) | {
            local_path(it, self.lock_path): it.endswith("/") for it in names
        }

    def digest(self, assumed: Mapping[str, str] | None = None) -> str:
        """Covers all that the user wrote. Shipped recipes are left out: a lock holds its own copy.

        `assumed` gives the hashes of local sources that are not to be read.
        """
        return sha256_json(self._covered(assumed))

    def described_inputs(self, assumed: Mapping[str, str] | None = None) -> dict[str, str]:
        """What `digest` covers, item by item, so that a stale lock can say what has changed."""
        return describe_inputs(*self._covered(assumed))

    def _covered(self, assumed: Mapping[str, str] | None) -> list[Any]:
        content = {name: _text_digest(local_path(name, self.lock_path)) for name in self._texts()}
        for name in self._archives():
            path = local_path(name, self.lock_path)
            if assumed and name in assumed:
                content[name] = assumed[name]
            else:
                content[name] = (
                    folder_digest(path, name.endswith("/")) if path.is_dir() else sha256_file(path)
                )
            if name in self.definition.files.values() and is_executable(path):
                content[name] += " executable"
        recipes = {
            name: [found.plain(), list(map(_text_digest, files))]
            for name, _, found, files in self._own_recipes()
        }
        settings = {key: value for key, value in self.definition.plain().items() if key != "untested"}
        # Locks of the first release left out the marker that a source takes from its own requirement.
        for requirement in (Requirement(text) for key in REQUIREMENT_LISTS for text in settings.get(key, ())):
            source = settings.get("sources", {}).get(requirement.name)
            if isinstance(source, dict) and source.get("marker") == str(requirement.marker):
                del source["marker"]
        if self.projects:
            settings["projects"] = {it.name: it.stated(self.lock_path) for it in self.projects}
        return [settings, content, recipes]

    def inherited_locks(self) -> list[Path]:
        """The locks of the stacks that this one extends, nearest first."""
        return [path for path in map(_lock_path, self.chain[1:]) if path.is_file()]


def is_executable(path: Path) -> bool:
    return path.is_file() and bool(path.stat().st_mode & 0o100)


def _lock_path(definition: Path) -> Path:
    if definition.parent == shipped.DEFINITIONS:
        return shipped.LOCKFILES / f"{definition.stem}.lock"
    if definition.name == PYPROJECT:
        return definition.with_name(PROJECT_LOCK)
    return definition.with_suffix(".lock")


def _text_digest(path: Path) -> str:
    return hashlib.sha256(read_text(path).encode()).hexdigest()


def read_recipe(path: Path) -> Recipe:
    data = read_toml(path)
    require_format(data, recipe.FORMAT, path)
    found = Recipe.parse(data, path)
    if not found.check and (path.parent / "check.py").exists():
        return found.model_copy(update={"check": "check.py"})
    return found


class _File(NamedTuple):
    path: Path
    table: Definition
    project: ProjectFile | None


def load_stack(
    reference: str, environment: str | None = None, unsaved: Mapping[Path, str] | None = None
) -> LoadedStack:
    """`unsaved` has texts that stand in for the definition's file, or for a pyproject.toml that it reads."""
    path = _locate(reference, Path(), "")
    texts = {file: text.removeprefix("\ufeff") for file, text in (unsaved or {}).items()}
    texts = texts if path in texts else texts | {path: read_text(path)}
    lock_path, own = _lock_path(path), _parse(path, texts)
    environments = ("", *sorted(own.table.environments))
    environment = choose_environment(environment, environments, path)
    chosen = own.table.environments.get(environment, Definition())
    files = _with_parents(own, chosen.extends or own.table.extends)
    tables = [chosen, *(file.table for file in files)]
    extras = next((it.extras for it in tables if "extras" in it.model_fields_set), ())
    groups = next((it.groups for it in tables if "groups" in it.model_fields_set), ())
    if (extras or groups) and not any(file.project for file in files):
        raise InputError(
            f"{path}: {'extras' if extras else 'groups'}: only a project has these.",
            remedy="Move the definition into the [tool.envkit] table of the project's pyproject.toml.",
        )
    merged: dict[str, Any] = {}
    projects: dict[str, LocalProject] = {}
    unread: list[str] = []
    for file in reversed(files):
        layer = as_layer(file.table, file.path, lock_path)
        if file.project:
            stated = project_layer(file.project, file.table, extras, groups)
            below = as_layer(stated.table, file.path, lock_path)
            # The table's requirements hold beside the project's. Only an environment replaces one.
            both = [*below["dependencies"], *layer.get("dependencies", ())]
            layer = merge(below, layer) | {"dependencies": both}
            projects |= {it.name: it for it in stated.projects}
            unread += stated.unread
        merged = merge(merged, layer)
    if environment:
        merged = merge(merged, as_layer(chosen, path, lock_path))
    definition = Definition.parse(merged, path)
    _require_complete(definition, f"{path}: environments.{environment}" if environment else path)
    for project in filter(None, (file.project for file in files)):
        require_python(project, str(definition.python))
    name = (own.project.name or path.parent.name) if own.project else path.stem
    return LoadedStack(
        f"{name}-{environment}" if environment else name,
        lock_path,
        tuple(file.path for file in files),
        definition,
        environment,
        environments,
        tuple(it for name, it in sorted(projects.items()) if name not in definition.sources),
        tuple(unread),
        texts,
    )


def _parse(path: Path, texts: Mapping[Path, str]) -> _File:
    data, project, origin = parse_toml(texts[path], path), None, str(path)
    if path.name == PYPROJECT:
        project, origin = ProjectFile(path, Pyproject.parse(data, path), texts), f"{path}: tool.envkit"
        if project.content.tool.envkit is None:
            raise InputError(f"{path} has no [tool.envkit] table.", remedy="`envkit init` there adds one.")
        data = project.content.tool.envkit
    require_format(data, definition.FORMAT, origin)
    return _File(path, Definition.parse(data, origin), project)


def _with_parents(own: _File, parent: str | None) -> list[_File]:
    files = [own]
    while parent is not None:
        chain = [file.path for file in files]
        path = _locate(parent, chain[-1].parent, f"{chain[-1]}: extends: ")
        if path in chain:
            cycle = " -> ".join(step.name for step in (*chain, path))
            raise InputError(f"{chain[-1]}: extends: a cycle: {cycle}.", remedy="Remove one `extends`.")
        if len(chain) == MAX_EXTENDS:
            raise InputError(f"{chain[0]}: extends: more than the limit of {MAX_EXTENDS} levels.")
        files.append(_parse(path, {path: read_text(path)}))
        parent = files[-1].table.extends
    return files


def _locate(reference: str, folder: Path, context: str) -> Path:
    if "/" not in reference and not reference.lower().endswith(".toml"):
        # Definitions under base/ are for extending, and are no stacks by themselves.
        for parent in (shipped.DEFINITIONS, *([shipped.DEFINITIONS / "base"] if context else [])):
            if (path := parent / f"{reference.lower()}.toml").is_file():
                return path
    for path in (folder / reference, folder / f"{reference}.toml"):
        if path.is_file():
            return path.resolve()
    if has_envkit_table(path := folder / reference / PYPROJECT):
        return path.resolve()
    names = shipped.stack_names()
    raise InputError(
        f"{context}'{reference}' is no shipped stack and no file.{did_you_mean(reference, names)}",
        remedy=f"Give the path of a definition, or one of: {', '.join(names)}.",
    )


def _require_complete(definition: Definition, path: object) -> None:
    examples = {"python": '"3.12"', "platforms": '["x86_64"]', "gpus": '["sm_90"]'}
    for key, example in examples.items():
        if not getattr(definition, key):
            raise InputError(f"{path}: {key}: this key is required.", remedy=f"Add `{key} = {example}`.")
    indexes = [index.name for index in definition.index]
    for name, source in definition.all_sources():
        if source.index is not None and source.index not in indexes:
            raise InputError(
                f"{path}: sources.{name}.index: no index is named '{source.index}'."
                + did_you_mean(source.index, indexes),
                remedy="Add an [[index]] table with that name and its url.",
            )
    for cpu in definition.platforms:
        try:
            definition.sources_for(cpu)
        except InputError as error:
            raise InputError(f"{path}: {error.message}", remedy=error.remedy) from None
    for name, program in definition.programs.items():
        for needed in sorted(set(program.needs) - definition.programs.keys()):
            raise InputError(
                f"{path}: programs.{name}.needs: there is no program '{needed}'."
                + did_you_mean(needed, definition.programs),
                remedy="Add a [programs] table for it, or put a Debian package in `build-packages`.",
            )
    if definition.provided and not definition.base:
        raise InputError(f"{path}: provided: only a base image can provide packages.", remedy="Add `base`.")
