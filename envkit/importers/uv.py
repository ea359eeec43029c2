"""uv's settings in a pyproject.toml."""

import datetime
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit.importers.draft import Draft
from envkit.importers.requirements import FIND_LINKS
from envkit.model.foreign import parse_requirement
from envkit.model.local_sources import Stated, local_sources
from envkit.model.platforms import Cpu
from envkit.model.pyproject import ProjectFile, Uv, UvIndex
from envkit.support.files import read_text

_IN_A_RECIPE = {
    "dependency-metadata": "[metadata]",
    "extra-build-dependencies": "[build] requires",
    "extra-build-variables": "[build.env]",
}
_ABOUT_UV_ITSELF = ("cache-keys", "conflicts", "link-mode", "managed", "required-version")


def take_target(uv: Uv, folder: Path, requires_python: str, draft: Draft) -> None:
    if (folder / ".python-version").is_file():
        for word in read_text(folder / ".python-version").split():
            if word.startswith("3.") and word.replace(".", "").isdigit():
                draft.require_python(
                    f"=={word}.*" if word.count(".") == 1 else f"=={word}", ".python-version"
                )
                break
    if requires_python:
        draft.require_python(requires_python, "requires-python")
    for markers in (uv.required_environments, uv.environments):
        draft.target.suggest_environments(
            [markers] if isinstance(markers, str) else markers, "uv's environments"
        )


def take_exclude_newer(value: object, draft: Draft) -> None:
    try:
        datetime.datetime.fromisoformat(str(value))
    except ValueError:
        draft.left_out(f"exclude-newer = {value}", "a definition takes only a date, such as 2026-04-01.")
    else:
        draft.settings["exclude-newer"] = str(value)


def take_settings(uv: Uv, pyproject: Path, draft: Draft) -> None:
    """Everything but the indexes and sources, which a uv.lock states more exactly."""
    with draft.at(pyproject), draft.under("tool.uv"):
        _take_settings(uv, pyproject, draft)
        for key, value in (uv.model_extra or {}).items():
            with draft.under(key):
                _note_unknown(key, value, draft)


def _take_settings(uv: Uv, pyproject: Path, draft: Draft) -> None:
    for texts, into in (
        (uv.override_dependencies, draft.overrides),
        (uv.constraint_dependencies, draft.constraints),
    ):
        for text in texts:
            requirement = parse_requirement(text, f"{pyproject}: tool.uv")
            if draft.target.holds(requirement.marker):
                draft.take_url(requirement, pyproject.parent)
            requirement.url = None
            into.append(requirement)
    draft.excluded |= set(map(canonicalize_name, uv.exclude_dependencies))
    if uv.prerelease:
        draft.settings["prerelease"] = uv.prerelease.lower().removesuffix("-or-explicit")
    if uv.exclude_newer:
        with draft.under("exclude-newer"):
            take_exclude_newer(uv.exclude_newer, draft)
    if uv.no_build_isolation or uv.no_build_isolation_package:
        names = ", ".join(sorted(map(canonicalize_name, uv.no_build_isolation_package))) or "all packages"
        with draft.under(
            "no-build-isolation-package" if uv.no_build_isolation_package else "no-build-isolation"
        ):
            draft.changed(
                f"no build isolation for {names}",
                "not needed: every source is built against the locked torch.",
            )


def _note_unknown(key: str, value: object, draft: Draft) -> None:
    if key in _IN_A_RECIPE and isinstance(value, list | dict):
        named = (item.get("name") if isinstance(item, dict) else item for item in value)
        draft.left_out(
            f"tool.uv.{key} for {', '.join(sorted(canonicalize_name(str(name)) for name in named))}",
            f"put it under {_IN_A_RECIPE[key]} in packages/NAME/recipe.toml, if none is shipped.",
        )
    elif key not in _ABOUT_UV_ITSELF:
        draft.left_out(f"tool.uv.{key}", "a definition has no such setting.")


def take_uv_sources(project: ProjectFile, chosen: Collection[tuple[str, str]], draft: Draft) -> None:
    """`chosen` holds ("extra", name) and ("group", name). Local projects bring their own sources."""
    found = local_sources(project, chosen, draft.dependencies)
    take_indexes([*project.uv.indexes(), *found.workspace.root.uv.indexes()], "tool.uv", draft)
    needed = [requirement.name for requirement in draft.requirements()]
    for name in needed:
        if (file := found.projects.get(name)) and file is not project and name not in draft.sources:
            draft.from_path(name, file.folder)
            needed += [requirement.name for listed in file.lists().values() for requirement in listed]
    take_sources(found.sources, [name for kind, name in chosen if kind == "extra"], "tool.uv.sources", draft)


def take_indexes(indexes: Iterable[UvIndex], table: str, draft: Draft) -> None:
    for index in indexes:
        with draft.under(table, index.url):
            if index.format.lower() == "flat":
                draft.left_out(f"index {index.url}", FIND_LINKS)
            elif not index.explicit:
                draft.add_index(index.url, index.name)


def take_sources(
    sources: Mapping[str, Sequence[Stated]], extras: list[str], table: str, draft: Draft
) -> None:
    for name, listed in sources.items():
        if name in draft.sources:
            continue
        served: set[Cpu] = set()
        with draft.under(table, name):
            for stated in listed:
                cpus = draft.cpus_where(stated.source.marker, extras)
                if unserved := [cpu for cpu in cpus if cpu not in served]:
                    _take_source(name, stated, unserved, draft)
                elif cpus:
                    draft.changed(f"the source of {name}", "several apply at once, so the first is taken.")
                served.update(cpus)


def _take_source(name: str, stated: Stated, cpus: list[Cpu], draft: Draft) -> None:
    source, usable = stated.source, (index for index in stated.indexes if index.format.lower() != "flat")
    if not source.index:
        draft.from_source(name, source.location, stated.file.folder, cpus)
    elif index := next((index for index in usable if index.name.lower() == source.index.lower()), None):
        draft.from_index(name, index.url, cpus, index.name)
    else:
        draft.lose(name, f"there is no usable index '{source.index}'.")
