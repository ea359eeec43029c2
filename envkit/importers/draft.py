"""A definition in the making: what the readers found, and what they could not keep."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envkit.importers.foreign import MAX_SIZE, parse_specifier, wheel_named, without_credentials
from envkit.importers.known import comes_with_torch, matches
from envkit.importers.notes import KeyFinder, Note
from envkit.importers.target import OLDEST_PYTHON, Target
from envkit.importers.words import UNKNOWN
from envkit.model.foreign import scrub
from envkit.model.platforms import CPUS, Cpu
from envkit.model.stack import source_from_url
from envkit.support.errors import InputError
from envkit.support.files import read_text

Source = dict[str, str]
"""An entry of `[sources]`."""
Stated = tuple[str, str]
"""A CUDA version, and what says so."""
_BUILT_BY_CONDA = re.compile(r"/(conda-bld|croot|feedstock_root|ci\w*)/.*/work(/|$)")


@dataclass(frozen=True)
class _Place:
    path: Path
    lines: tuple[int, ...] = ()
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Selection:
    """The optional parts of a project that the user asked for, by normalised name."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    all_extras: bool = False
    project: bool = False
    usual_extras: tuple[str, ...] = ()
    usual_groups: tuple[str, ...] = ()
    """What a command such as `uv sync` installs, if the project has it. A name may be `*`."""
    without: tuple[str, ...] = ()


@dataclass(frozen=True)
class Build:
    """What `docker build` would be given."""

    target: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    context: Path | None = None


@dataclass
class Draft:
    folder: Path
    """Where the definition will lie."""
    target: Target = field(default_factory=Target)
    selection: Selection = Selection()
    build: Build = Build()
    default_indexes: tuple[str, ...] = ()
    dependencies: list[Requirement] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    excluded: set[str] = field(default_factory=set)
    indexes: dict[str, tuple[str, bool]] = field(default_factory=dict)
    """A name, to the URL and whether it is explicit. In order of priority."""
    sources: dict[str, Source] = field(default_factory=dict)
    settings: dict[str, str | list[str]] = field(default_factory=dict)
    system_packages: set[str] = field(default_factory=set)
    env: dict[str, str] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)
    """Packages whose source cannot be carried over."""
    searched: list[str] = field(default_factory=list)
    """The indexes that have been named, in order and with repeats. The default one is the empty name."""
    is_torch_public: bool = False
    """Whether torch was installed from the default index, whichever others the project names."""
    patches: dict[str, list[str]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    torch_build: Stated | None = None
    """The project has the torch that PyTorch built for this CUDA, though no requirement says so."""
    stated_cuda: Stated | None = None
    base_cuda: Stated | None = None
    """The CUDA of the system under the project. A torch from an index pays no heed to it."""
    gpus: tuple[str, ...] = ()
    offers: dict[str, dict[Cpu, Source]] = field(default_factory=dict)
    """Each package's source on every CPU. The readers may finish before the stack's CPUs are known."""
    sources_by_cpu: dict[str, dict[Cpu, Source]] = field(default_factory=dict)
    """The settled sources of the packages for which the stack's CPUs differ."""
    conda_packages: dict[str, str] = field(default_factory=dict)
    """A name, to its versions."""
    prepend_env: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    project_folder: Path = Path()
    """Notes name files relative to this."""
    _place: _Place | None = None
    _read: set[str] = field(default_factory=set)
    _finders: dict[Path, KeyFinder] = field(default_factory=dict)

    @contextlib.contextmanager
    def at(self, path: Path, *lines: int) -> Iterator[None]:
        """Notes made in this block are about that file, and those lines of it."""
        before, self._place = self._place, _Place(path, lines)
        self.mark_read(path)
        try:
            yield
        finally:
            self._place = before

    @contextlib.contextmanager
    def under(self, *keys: str) -> Iterator[None]:
        """Notes made in this block are about that key, below the current one, of the current file."""
        if before := self._place:
            self._place = _Place(before.path, before.lines, (*before.keys, *keys))
        try:
            yield
        finally:
            self._place = before

    @property
    def keys(self) -> tuple[str, ...]:
        return self._place.keys if self._place else ()

    def mark_read(self, path: Path) -> None:
        self._read.add(os.path.abspath(path))

    def has_read(self, path: Path) -> bool:
        return os.path.abspath(path) in self._read

    def line_of(self, path: Path, *keys: str) -> int:
        if path not in self._finders:
            self._finders[path] = KeyFinder(read_text(path, MAX_SIZE) if path.is_file() else "")
        return self._finders[path].line_of(keys)

    def left_out(self, item: str, reason: str) -> None:
        self._note("left-out", item, reason)

    def changed(self, item: str, reason: str) -> None:
        self._note("changed", item, reason)

    def _note(self, kind: Literal["left-out", "changed"], item: str, reason: str) -> None:
        note = Note(kind, scrub(item).replace(UNKNOWN, ""), scrub(reason))
        if (place := self._place) and (place.lines or place.keys):
            lines = place.lines or (self.line_of(place.path, *place.keys),)
            file = os.path.relpath(place.path, self.project_folder)
            note = note._replace(file=file, lines=tuple(filter(None, lines)))
        self.notes.append(note)

    def lose(self, package: str, reason: str) -> None:
        """For a source that cannot be carried over. An index's package of that name may be someone else's."""
        if comes_with_torch(package):
            self.left_out(f"the source of {package}", f"{reason} It comes from the index instead.")
        else:
            self.lost.add(package)
            self.left_out(package, f"{reason} It is excluded, so that no index's package takes its place.")

    def left_out_project(self, name: str) -> None:
        if any(note.item == f"{name} itself" for note in self.notes):
            return
        self.left_out(
            f"{name} itself", "use `envkit run --editable DIR`, or build it in with --with-project."
        )

    def requirements(self, name: str = "") -> list[Requirement]:
        every = (*self.overrides, *self.dependencies, *self.constraints)
        return [requirement for requirement in every if name in ("", requirement.name)]

    def add_unless_named(self, requirements: Iterable[Requirement]) -> None:
        named = {requirement.name for requirement in self.dependencies}
        self.dependencies += [requirement for requirement in requirements if requirement.name not in named]

    def drop(self, name: str) -> None:
        for requirements in (self.dependencies, self.overrides, self.constraints):
            requirements[:] = [requirement for requirement in requirements if requirement.name != name]
        self.drop_source(name)

    def drop_source(self, name: str) -> None:
        self.lost.discard(name)
        for sources in (self.sources, self.offers, self.sources_by_cpu, self.patches):
            sources.pop(name, None)

    def choose(
        self,
        kind: Literal["extra", "group"],
        available: Iterable[str],
        origin: object,
        *,
        note_others: bool = True,
    ) -> tuple[str, ...]:
        """The extras or groups that were asked for."""
        names = sorted(available)
        asked = self.selection.extras if kind == "extra" else self.selection.groups
        for name in asked:
            if name not in names:
                remedy = f"Use one of: {', '.join(names)}." if names else f"Leave out --{kind}."
                raise InputError(f"{origin} has no {kind} '{name}'.", remedy=remedy)
        usual = self.selection.usual_extras if kind == "extra" else self.selection.usual_groups
        for name in sorted(set(usual) - {*names, "*", "dev"}):
            self.left_out(f"the {kind} {name}", "envkit finds none of that name in the project.")
        usual = ("*",) if kind == "extra" and self.selection.all_extras else usual
        others = [name for name in names if matches(name, usual) and name not in self.selection.without]
        chosen = tuple(dict.fromkeys([*asked, *others]))
        if note_others:
            self.not_chosen(kind, set(names) - set(chosen))
        return chosen

    def not_chosen(self, kind: Literal["extra", "group"], names: Iterable[str]) -> None:
        if listed := ", ".join(sorted(names)):
            self.left_out(f"{kind}s {listed}", f"not asked for. Add one with --{kind} NAME.")

    def require_python(self, allowed: str, reason: str) -> None:
        versions = parse_specifier(allowed, reason)
        if not self.target.suggest_python(versions, reason):
            self.changed(f"python {allowed}", f"envkit needs {OLDEST_PYTHON} or later.")
            self.target.suggest_python(
                SpecifierSet(f"=={OLDEST_PYTHON}.*"), "the oldest that envkit supports"
            )
        elif not self.target.has_python(versions):
            self.changed(
                f"python {allowed}", f"{reason} asks for it, and the stack has {self.target.python}."
            )

    def address(self, url: str) -> str:
        clean = without_credentials(url.strip())
        if clean != url.strip():
            self.left_out(
                f"the credentials or query of {scrub(url)}",
                "they would reach the lock. Put them in ~/.netrc, or under [mirrors] in envkit's config.",
            )
        return clean

    def is_default_index(self, url: str) -> bool:
        return _comparable(url) in map(_comparable, self.default_indexes)

    def add_index(self, url: str, name: str = "", *, explicit: bool = False) -> str | None:
        """The index's name in the definition, or None for one that needs no entry or can have none."""
        entry = self._index_entry(url, name, explicit)
        self.searched.append(entry or "")
        return entry

    def _index_entry(self, url: str, name: str, explicit: bool) -> str | None:
        if not re.match(r"https?://[\w.-]+(:\d+)?(/[^\s$]*)?$", scrub(url.strip()), re.IGNORECASE):
            self.left_out(f"index {url}", "only an http or https address can be an index.")
            return None
        if self.is_default_index(url):
            return None
        url = self.address(url).rstrip("/")
        for existing, (address, _) in self.indexes.items():
            if _comparable(address) == _comparable(url):
                return existing
        parts = urlsplit(url)
        words = [*(parts.hostname or "").split(".")[-2:-1], *parts.path.split("/")]
        name = name or "-".join(word for word in words if word not in ("", "simple", "whl"))
        name = re.sub(r"[^a-z0-9._]+", "-", name.lower()).strip("-._") or "index"
        while name in self.indexes:
            name += "-2"
        self.indexes[name] = (url, explicit)
        return name

    def offer(self, package: str, source: Source, cpus: Iterable[Cpu] = CPUS) -> None:
        """Makes `source` the package's source on those CPUs."""
        self.sources[package] = source
        self.offers.setdefault(package, {}).update(dict.fromkeys(cpus, source))

    def from_index(self, package: str, url: str, cpus: Iterable[Cpu] = CPUS, name: str = "") -> None:
        if index := self.add_index(url, name, explicit=True):
            self.offer(package, {"index": index}, cpus)

    def relative(self, path: Path) -> str:
        """How the definition names a local path."""
        return os.path.relpath(path.resolve(), self.folder.resolve())

    def from_path(self, package: str, path: Path, subdirectory: str = "", cpus: Iterable[Cpu] = CPUS) -> bool:
        """False if the path is not there, or is an empty folder such as a submodule never fetched."""
        if not os.path.exists(path) or (path.is_dir() and not any(path.iterdir())):
            self.lose(package, f"{path.name or path} is not on this machine. Fetch it, and run `init` again.")
            return False
        source = {"path": self.relative(path)}
        if subdirectory:
            source["subdirectory"] = subdirectory
        self.offer(package, source, cpus)
        return True

    def from_source(
        self, package: str, source: Mapping[str, str | None], base: Path, cpus: Iterable[Cpu] = CPUS
    ) -> bool:
        """Takes an entry of the shape of `[sources]`, whose path is relative to `base`."""
        entry = {key: value for key, value in source.items() if value}
        served = _cpus_of_wheel(entry.get("url") or entry.get("path", ""))
        if not (cpus := [cpu for cpu in cpus if cpu in served]):
            self.left_out(f"a source of {package}", "it is for another platform.")
            return False
        if "path" in entry:
            return self.from_path(package, base / entry["path"], entry.get("subdirectory", ""), cpus)
        key = "git" if "git" in entry else "url"
        address = scrub(entry.get(key, ""))
        if not re.match(
            r"(https?|ssh|git|file)://[^\s$]+$" if key == "git" else r"https?://[^\s$]+$", address
        ):
            self.lose(package, f"'{address}' is no plain git or https address.")
            return False
        self.offer(package, entry | {key: self.address(entry[key])}, cpus)
        return True

    def take_url(self, requirement: Requirement, base: Path) -> Requirement:
        """Moves the URL of `name @ URL` to the sources."""
        url, requirement.url = requirement.url, None
        if not url:
            return requirement
        # Credentials go first: an `@` or `#` in them would be read as a revision or a fragment.
        source = source_from_url(self.address(url)) if ":" in url else {"path": url}
        if _BUILT_BY_CONDA.search(source.get("path", "")) and not os.path.exists(base / source["path"]):
            self.changed(
                requirement.name, "conda built it, and no version is given. It comes from the index."
            )
            return requirement
        cpus = self.cpus_where(requirement.marker)
        is_taken = self.from_source(requirement.name, source, base, cpus)
        if not is_taken and (wheel := wheel_named(url)):
            requirement.specifier = SpecifierSet(f"=={wheel.version}")
        return requirement

    def cpus_where(self, marker: Marker | str | None, extras: Iterable[str] = ()) -> list[Cpu]:
        """Of all CPUs, not only the stack's."""
        extras = ["", *extras]
        return [cpu for cpu in CPUS if any(self.target.holds_on(marker, cpu, extra=e) for e in extras)]


def _cpus_of_wheel(url: str) -> tuple[Cpu, ...]:
    """All CPUs, for anything but a wheel whose name gives a platform."""
    if (wheel := wheel_named(url)) is None:
        return CPUS
    platforms = [tag.platform for tag in wheel.tags]
    return tuple(cpu for cpu in CPUS if any(re.fullmatch(rf"any|\w*linux\w*_{cpu}", p) for p in platforms))


def _comparable(url: str) -> str:
    return scrub(url.strip()).partition("://")[2].rstrip("/").lower()
