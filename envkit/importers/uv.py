"""uv's settings in a pyproject.toml."""

import datetime
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from pydantic import Field

from envkit.importers.draft import Draft
from envkit.importers.foreign import Foreign, Located, parse_requirement
from envkit.importers.metadata import project_name
from envkit.model.platforms import Cpu
from envkit.support.files import read_text, read_toml

_IN_A_RECIPE = {
    "dependency-metadata": "[metadata]",
    "extra-build-dependencies": "[build] requires",
    "extra-build-variables": "[build.env]",
}
_ABOUT_UV_ITSELF = ("cache-keys", "conflicts", "link-mode", "managed", "package", "required-version")


class UvIndex(Foreign):
    name: str = ""
    url: str
    explicit: bool = False
    default: bool = False
    format: str = "simple"


class UvSource(Located):
    index: str = ""
    workspace: bool = False
    marker: str = ""
    extra: str = ""
    group: str = ""


class Workspace(Foreign):
    members: tuple[str, ...] = ()


class Uv(Foreign):
    index: tuple[UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    sources: dict[str, UvSource | tuple[UvSource, ...]] = Field(default_factory=dict)
    workspace: Workspace = Workspace()
    override_dependencies: tuple[str, ...] = ()
    constraint_dependencies: tuple[str, ...] = ()
    exclude_dependencies: tuple[str, ...] = ()
    dev_dependencies: tuple[str, ...] = ()
    default_groups: tuple[str, ...] | str = ("dev",)
    no_build_isolation: bool = False
    no_build_isolation_package: tuple[str, ...] = ()
    environments: tuple[str, ...] | str = ()
    required_environments: tuple[str, ...] | str = ()
    prerelease: str = ""
    exclude_newer: Any = None


class _Tool(Foreign):
    uv: Uv = Uv()


class _File(Foreign):
    tool: _Tool = _Tool()


def read_uv(pyproject: Path) -> Uv:
    return _File.parse(read_toml(pyproject), pyproject).tool.uv if pyproject.is_file() else Uv()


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


def take_sources(
    uv: Uv, folder: Path, chosen: Collection[tuple[str, str]], draft: Draft, table: str = "tool.uv"
) -> None:
    """`chosen` holds ("extra", name) and ("group", name). A source can depend on them, and on a marker."""
    for index in sorted(uv.index, key=lambda index: index.default):
        with draft.under(table, index.url):
            if index.format.lower() == "flat":
                draft.left_out(
                    f"index {index.url}", "it is flat. Give each wheel a `url` or `path` under [sources]."
                )
            elif not index.explicit:
                draft.add_index(index.url, index.name)
    for url in filter(None, (*uv.extra_index_url, uv.index_url)):
        with draft.under(table, url):
            draft.add_index(url)
    for written, entry in uv.sources.items():
        if (name := canonicalize_name(written)) in draft.sources:
            continue
        offered = entry if isinstance(entry, tuple) else (entry,)
        fitting = [(source, cpus) for source in offered if (cpus := _cpus_served(source, chosen, draft))]
        with draft.under(table, "sources" if table == "tool.uv" else "dependencies", written):
            if not fitting:
                draft.left_out(f"the source of {name}", "it is for another platform, extra or group.")
            served: set[Cpu] = set()
            for source, cpus in fitting:
                if unserved := [cpu for cpu in cpus if cpu not in served]:
                    _take_source(name, source, unserved, uv, folder, draft)
                else:
                    draft.changed(f"the source of {name}", "several apply at once, so the first is taken.")
                served.update(cpus)


def _cpus_served(source: UvSource, chosen: Collection[tuple[str, str]], draft: Draft) -> list[Cpu]:
    needed = [("extra", source.extra), ("group", source.group)]
    if not all((kind, canonicalize_name(name)) in chosen for kind, name in needed if name):
        return []
    return draft.cpus_where(source.marker, (name for kind, name in chosen if kind == "extra"))


def _take_source(name: str, source: UvSource, cpus: list[Cpu], uv: Uv, folder: Path, draft: Draft) -> None:
    if source.index:
        usable = {index.name.lower(): index for index in uv.index if index.format.lower() != "flat"}
        if index := usable.get(source.index.lower()):
            draft.from_index(name, index.url, cpus, index.name)
        else:
            draft.lose(name, f"there is no usable index '{source.index}'.")
    elif not draft.requirements(name):
        # Locking would fetch a git or URL source even if nothing needed it.
        draft.left_out(f"the source of {name}", "nothing that was carried over asks for it.")
    elif source.workspace:
        _from_workspace(name, folder, draft)
    else:
        draft.from_source(name, source.location, folder, cpus)


def _from_workspace(name: str, folder: Path, draft: Draft) -> None:
    for root in (folder.resolve(), *folder.resolve().parents):
        if patterns := read_uv(root / "pyproject.toml").workspace.members:
            relative = [
                pattern for pattern in patterns if Path(pattern).parts and not pattern.startswith("/")
            ]
            for member in (root, *(path for pattern in relative for path in sorted(root.glob(pattern)))):
                if member.is_dir() and project_name(member) == name:
                    draft.from_path(name, member)
                    return
            break
    draft.lose(name, "no workspace member on this machine has that name.")
