"""The container that a recipe builds, as far as its steps have been followed."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envkit.importers.draft import Draft
from envkit.importers.foreign import is_secret, parse_specifier, pinned
from envkit.importers.known import known
from envkit.importers.torch_indexes import build_of, torch_indexes
from envkit.importers.words import UNKNOWN
from envkit.model.cuda import parse_gpu
from envkit.support.errors import InputError


@dataclass
class Copy:
    source: Path
    target: str
    line: int


@dataclass
class Made:
    """Something that a step leaves in the container, for a later one to install."""

    line: int
    is_installed: bool = field(default=False, kw_only=True)


@dataclass
class Download(Made):
    url: str


@dataclass
class Clone(Made):
    url: str
    rev: str = ""
    fetched: str = UNKNOWN
    patches: list[Path] = field(default_factory=list)


@dataclass
class Wheels(Made):
    install: Callable[[Draft], None]


@dataclass
class Step:
    replaces_default_index: bool = False


@dataclass
class Container:
    draft: Draft
    recipe: Path
    may_set_python: bool
    """False if the user chose it."""
    is_final: bool = True
    """Of a stage that only lends its Python packages to the final one, nothing else is taken."""
    variables: dict[str, str] = field(default_factory=dict)
    """All that the next step sees."""
    env: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The variables that stay in the image, each with its line."""
    folder: str = "/"
    copies: list[Copy] = field(default_factory=list)
    made: list[tuple[str, Made]] = field(default_factory=list)
    """Each with its path in the container."""
    pip_config: dict[str, str] = field(default_factory=dict)
    from_base: list[Requirement] = field(default_factory=list)
    base_date: tuple[str, int] = ("", 0)
    """When the base image's packages were current, and the line that names it."""
    python: tuple[str, str, int] | None = None
    """Its series, what says so, and the line."""
    has_project: bool = False

    def __post_init__(self) -> None:
        if len(cpus := self.draft.target.cpus) == 1:
            self.variables |= {"$(uname -m)": cpus[0], "$(arch)": cpus[0]}

    def set_variable(self, name: str, value: str) -> None:
        """A secret's value is forgotten, so that no other variable or command can carry it along."""
        if is_secret(name):
            self.variables.pop(name, None)
            return
        self.variables[name] = value
        if name in known().variables.gpu_targets and UNKNOWN not in value:
            self._take_gpus(name, value)

    def set_env(self, name: str, value: str, line: int) -> None:
        self.set_variable(name, value)
        self.env[name] = (value, line)

    def _take_gpus(self, name: str, value: str) -> None:
        gpus = []
        for word in value.replace(";", " ").replace(",", " ").split():
            try:
                gpus.append(parse_gpu(word.removesuffix("-real").removesuffix("-virtual")))
            except InputError:
                self.draft.left_out(f"{word} in {name}", "envkit has no such GPU target.")
        self.draft.gpus = tuple(dict.fromkeys(gpus)) or self.draft.gpus

    def set_python(self, version: str, reason: str, line: int) -> None:
        """The last Python that a recipe installs is the one that it uses."""
        if self.may_set_python:
            allowed = f"=={version}" if version.count(".") == 2 else f"=={version}.*"
            self.python = (allowed, reason, line)
            self.draft.target.python = ""
            self.draft.target.suggest_python(parse_specifier(allowed, reason), reason)

    @contextlib.contextmanager
    def new_environment(self) -> Iterator[None]:
        """A Python that is named in this block replaces the container's."""
        target, before = self.draft.target, self.draft.target.python
        if self.may_set_python:
            target.python = ""
        yield
        if self.may_set_python and target.python:
            self.python = None
        target.python = target.python or before

    def absolute(self, path: str) -> str:
        path = re.sub(rf"^(~|{UNKNOWN}\$HOME\b)", "/root", path)
        path = re.sub(rf"^{UNKNOWN}(?!\$PWD)", f"/{UNKNOWN}", path).replace(f"{UNKNOWN}$PWD", ".")
        return "/" + posixpath.normpath(posixpath.join(self.folder, path)).lstrip("/")

    def on_host(self, path: str) -> Path | None:
        """The file or folder that was copied to that path of the container."""
        wanted = self.absolute(path)
        for copy in reversed(self.copies):
            if f"{wanted}/".startswith(f"{copy.target.rstrip('/')}/"):
                found = copy.source / wanted.removeprefix(copy.target).lstrip("/")
                with contextlib.suppress(OSError, ValueError):
                    if found.exists():
                        return found
        return None

    def copied_file(self, path: str) -> Path | None:
        if (found := self.on_host(path)) and found.is_file():
            return found
        place = "in a clone, which `init` does not fetch" if self.clone_at(path)[0] else "not on this machine"
        self.draft.left_out(f"what {path} lists", f"that file is {place}, as far as envkit can tell.")
        return None

    def clone_at(self, path: str) -> tuple[Clone | None, str]:
        """The clone that holds the path, and the path inside it."""
        for folder, made in reversed(self.made):
            if isinstance(made, Clone) and f"{self.absolute(path)}/".startswith(f"{folder}/"):
                return made, self.absolute(path).removeprefix(folder).lstrip("/")
        return None, ""

    @contextlib.contextmanager
    def installing(self, *, upgrades: bool = False) -> Iterator[Step]:
        """Requirements that are added in this block are installed over those of the earlier steps."""
        draft, step = self.draft, Step()
        earlier, draft.dependencies = draft.dependencies, []
        sources, start = dict(draft.sources), len(draft.searched)
        yield step
        installed = {(requirement.name, str(requirement.marker)): requirement for requirement in earlier}
        before = set(installed)
        for new in draft.dependencies:
            old = installed.get(key := (new.name, str(new.marker)))
            source = draft.sources.get(new.name, {})
            has_new_source = source != sources.get(new.name, {})
            is_replaced = key in before and old is not None and (upgrades or _is_replaced(old, new, source))
            installed[key] = _over(old, new, is_replaced or has_new_source) if old else new
            if is_replaced and not has_new_source:
                draft.drop_source(new.name)
            if is_replaced or key not in before:
                self._tie_to_index(new.name, draft.searched[start:], step, is_replaced)
        self._follow_torch(draft.dependencies, list(installed.values()))
        draft.dependencies = list(installed.values())

    def _tie_to_index(self, name: str, searched: list[str], step: Step, is_replaced: bool) -> None:
        """An index belongs to one command, and a definition's indexes to all of its packages."""
        draft = self.draft
        of_torch = [index for index in searched if index in torch_indexes(draft)]
        if name == "torch":
            draft.torch_build = None if is_replaced else draft.torch_build
            draft.is_torch_public = not of_torch and (is_replaced or not torch_indexes(draft))
        only = searched[0] if step.replaces_default_index and len(set(searched)) == 1 else ""
        if of_torch and name in known().torch.family:
            draft.sources.setdefault(name, {"index": of_torch[0]})
        elif only and (build_of(draft.indexes[only][0]) or only != next(iter(draft.indexes))):
            draft.sources.setdefault(name, {"index": only})

    def _follow_torch(self, new: list[Requirement], installed: list[Requirement]) -> None:
        """A package that requires its own torch replaces the one that was there, as does a new torch."""
        torch, names = known().torch, {requirement.name for requirement in installed}
        had = {requirement.name for requirement in self.from_base}
        brings = [r for r in new if r.name in torch.pinned_by and (pinned(r) or (had and r.name not in had))]
        if "torch" not in names or not (brings or any(r.name == "torch" and r.specifier for r in new)):
            return
        current = next(r for r in installed if r.name == "torch")
        if any(r.name == "torch" and r.specifier == current.specifier for r in self.from_base) and not brings:
            return
        for old in installed:
            is_stale = old.name == "torch" or (old.name in torch.family and old in self.from_base)
            is_restated = any(r.name == old.name and r.specifier for r in new)
            if is_stale and old.specifier and not is_restated and old.name not in self.draft.sources:
                self.draft.changed(str(old), "this step may replace it, so `lock` chooses its version.")
                old.specifier, self.draft.torch_build = SpecifierSet(), None


def _is_replaced(old: Requirement, new: Requirement, source: dict[str, str]) -> bool:
    """pip leaves a package alone if it meets the new requirement."""
    is_from_source = bool(source) and "index" not in source
    return (old.specifier & new.specifier).is_unsatisfiable() or (is_from_source and bool(pinned(new)))


def _over(old: Requirement, new: Requirement, is_replaced: bool) -> Requirement:
    new.extras |= old.extras
    if not (is_replaced or pinned(new)):
        new.specifier = old.specifier if pinned(old) else old.specifier & new.specifier
    return new
