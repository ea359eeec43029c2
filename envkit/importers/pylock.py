"""A pylock.toml (PEP 751). It does not say which packages were asked for, so each becomes a dependency."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from envkit.importers.draft import Draft
from envkit.importers.importer import Importer
from envkit.model.foreign import Foreign, parse_requirement, scrub
from envkit.model.platforms import Cpu
from envkit.support.errors import InputError

# How the default index, and mirrors of it, lay out their files.
_PUBLIC_FILE = re.compile(r"/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+$")
_TORCH_INDEX = re.compile(r"https://download[\w-]*(\.pytorch\.org/whl/(?:nightly/|test/)?(?:cu\d+|cpu))/")


class Place(Foreign):
    name: str = ""
    url: str = ""
    path: str = ""
    subdirectory: str = ""
    type: str = "git"
    commit_id: str = ""

    @property
    def filename(self) -> str:
        return self.name or unquote(scrub(self.url or self.path).rpartition("/")[2])


class Entry(Foreign):
    name: str
    version: str = ""
    marker: str = ""
    index: str = ""
    vcs: Place | None = None
    directory: Place | None = None
    archive: Place | None = None
    sdist: Place | None = None
    wheels: tuple[Place, ...] = ()


class Pylock(Foreign):
    lock_version: str
    requires_python: str = ""
    environments: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    dependency_groups: tuple[str, ...] = ()
    default_groups: tuple[str, ...] = ()
    packages: tuple[Entry, ...] = ()


def read_pylock(path: Path, data: dict[str, Any], draft: Draft) -> None:
    lock, target = Pylock.parse(data, path), draft.target
    if lock.lock_version.partition(".")[0] != "1":
        raise InputError(
            f"{path}: lock-version: {lock.lock_version} is not one that envkit reads (1.x).",
            remedy="Upgrade envkit.",
        )
    target.suggest_environments(lock.environments, "the lock's environments")
    target.suggest_wheels((wheel.filename for e in lock.packages for wheel in e.wheels), "the locked wheels")
    if lock.requires_python:
        draft.require_python(lock.requires_python, "requires-python")
    extras = frozenset(draft.choose("extra", lock.extras, path))
    optional = set(lock.dependency_groups) - (set(lock.default_groups) - set(draft.selection.groups))
    groups = frozenset((*draft.choose("group", optional, path), *lock.default_groups))
    for entry in lock.packages:
        cpus = [
            c
            for c in target.cpus
            if target.holds_on(entry.marker, c, extras=extras, dependency_groups=groups)
        ]
        if not cpus:
            continue
        name = canonicalize_name(entry.name)
        if entry.directory and Path(entry.directory.path) == Path() and not draft.selection.project:
            draft.left_out_project(name)
            continue
        with draft.under("packages", name):
            # One CPU at a time, since each may have a wheel of its own.
            decides_version = [_take_source(name, entry, cpu, path.parent, draft) for cpu in cpus]
        version = "" if all(decides_version) or not entry.version else f"=={entry.version}"
        marker = "" if len(cpus) == len(target.cpus) else f"; platform_machine == '{cpus[0]}'"
        draft.dependencies.append(parse_requirement(f"{name}{version}{marker}", path))


IMPORTER = Importer(
    "a pylock.toml",
    ("pylock.toml",),
    lambda given: "lock-version" in given.toml,
    lambda given, draft: read_pylock(given.path, given.toml, draft),
    has_optional_parts=True,
)


def _take_source(name: str, entry: Entry, cpu: Cpu, folder: Path, draft: Draft) -> bool:
    """True if the source decides the version."""
    if vcs := entry.vcs:
        if vcs.type.lower() != "git":
            draft.lose(name, f"envkit reads git repositories, not {vcs.type}.")
            return False
        url = vcs.url or (folder / vcs.path).absolute().as_uri()
        return draft.from_source(
            name, {"git": url, "rev": vcs.commit_id, "subdirectory": vcs.subdirectory}, folder, [cpu]
        )
    if entry.index:
        draft.from_index(name, entry.index, [cpu])
        return False
    place = entry.directory or entry.archive
    if place is None:
        files = [*entry.wheels, *filter(None, [entry.sdist])]
        if not files or _is_public(files[0].url, draft):
            return False
        if found := _TORCH_INDEX.match(files[0].url):
            draft.from_index(name, f"https://download{found[1]}", [cpu])
            return False
        place = _one_file(entry, cpu, draft)
    if place is None:
        draft.lose(name, f"the lock names no index, and no file for {cpu}.")
        return False
    where = {"path": place.path} if place.path else {"url": place.url}
    if where.get("url", "").startswith("file://"):
        where = {"path": unquote(place.url.removeprefix("file://"))}
    return draft.from_source(name, where | {"subdirectory": place.subdirectory}, folder, [cpu])


def _is_public(url: str, draft: Draft) -> bool:
    hosts = [scrub(address).split("/")[2:3] for address in (url, *draft.default_indexes)]
    return bool(url) and (hosts[0] in hosts[1:] or _PUBLIC_FILE.search(scrub(url)) is not None)


def _one_file(entry: Entry, cpu: Cpu, draft: Draft) -> Place | None:
    python = "cp" + "".join(draft.target.python.split(".")[:2])
    native = rf"-({python}\d*-cp\d+|\w+-abi3|py3-none)-.*linux\w*_{cpu}\."
    fitting = [wheel for wheel in entry.wheels if re.search(rf"-none-any\.whl$|{native}", wheel.filename)]
    return fitting[0] if fitting else entry.sdist
