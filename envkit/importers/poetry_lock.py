"""A poetry.lock: the pyproject.toml beside it gives the requirements, and the lock gives their versions."""

from typing import Any

from packaging.utils import canonicalize_name
from pydantic import Field

from envkit.importers.draft import Draft
from envkit.importers.importer import Given, Importer
from envkit.importers.pyproject import read_pyproject
from envkit.model.foreign import Foreign, parse_requirement
from envkit.support.errors import InputError
from envkit.support.files import read_toml


class Origin(Foreign):
    type: str = ""
    url: str = ""
    reference: str = ""
    resolved_reference: str = ""
    subdirectory: str = ""


class Entry(Foreign):
    name: str
    version: str
    markers: str | dict[str, str] = ""
    source: Origin = Origin()
    dependencies: dict[str, Any] = Field(default_factory=dict)


class PoetryLock(Foreign):
    package: tuple[Entry, ...] = ()


def _recognises(given: Given) -> bool:
    metadata = given.toml.get("metadata")
    return isinstance(metadata, dict) and {"content-hash", "python-versions"} <= set(map(str.lower, metadata))


def _read(given: Given, draft: Draft) -> None:
    lock = PoetryLock.parse(given.toml, given.path)
    pyproject = given.path.with_name("pyproject.toml")
    if not pyproject.is_file():
        raise InputError(
            f"{given.path} does not say which packages were asked for, and {pyproject} is missing.",
            remedy="Put the project's pyproject.toml beside it.",
        )
    with draft.at(pyproject):
        read_pyproject(pyproject, read_toml(pyproject), draft)
    entries: dict[str, list[Entry]] = {}
    for entry in lock.package:
        entries.setdefault(canonicalize_name(entry.name), []).append(entry)
    names = list(dict.fromkeys(requirement.name for requirement in draft.dependencies))
    for name in names:
        with draft.under("package", name):
            for entry in _applying(name, entries.get(name, []), draft):
                _pin(name, entry, given, draft)
                names += [other for other in map(canonicalize_name, entry.dependencies) if other not in names]


def _marker(entry: Entry) -> str:
    return entry.markers if isinstance(entry.markers, str) else " or ".join(entry.markers.values())


def _applying(name: str, entries: list[Entry], draft: Draft) -> list[Entry]:
    """Poetry locks a package several times if its version depends on the platform or on Python."""
    if len(entries) < 2:
        return entries
    extras = draft.selection.extras
    live = [r for r in draft.requirements(name) if draft.target.holds(r.marker)]
    fitting = [
        entry
        for entry in entries
        if set(draft.cpus_where(_marker(entry), extras)) & set(draft.target.cpus)
        and all(r.specifier.contains(entry.version, prereleases=True) for r in live)
    ]
    if len(fitting) > 1:
        draft.left_out(f"the version of {name}", "the lock has several, and `envkit lock` will choose.")
    return fitting if len(fitting) == 1 else []


def _pin(name: str, entry: Entry, given: Given, draft: Draft) -> None:
    origin, folder = entry.source, given.path.parent
    kind = origin.type.lower()
    if kind in ("", "legacy"):
        draft.constraints.append(parse_requirement(f"{name}=={entry.version}", given.path))
        if kind and name not in draft.sources:
            draft.from_index(name, origin.url, name=origin.reference)
        return
    key = {"git": "git", "url": "url"}.get(kind, "path")
    source = {key: origin.url, "rev": origin.resolved_reference, "subdirectory": origin.subdirectory}
    is_taken = (kind == "git" or name not in draft.sources) and draft.from_source(name, source, folder)
    if is_taken and not draft.requirements(name):
        draft.dependencies.append(parse_requirement(name, given.path))


IMPORTER = Importer("a poetry.lock", ("poetry.lock",), _recognises, _read, has_optional_parts=True)
