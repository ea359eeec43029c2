"""A pixi.toml, or the `[tool.pixi]` table of a pyproject.toml."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import Field

from envkit.importers import words
from envkit.importers.conda_packages import Spec, note_channels, parse_spec, take_packages
from envkit.importers.draft import Draft
from envkit.importers.foreign import NothingToImport
from envkit.importers.importer import Given, Importer
from envkit.importers.uv import take_exclude_newer
from envkit.importers.variables import take_variable
from envkit.model.foreign import Foreign, Located, only_where, parse_requirement
from envkit.model.platforms import CPUS, NAMES, Cpu

_NOT_IN_AN_IMAGE = {
    "tasks": "an image has one `command`. Run the others with `envkit run`.",
    "host-dependencies": "they serve to build the project. What a source needs belongs in its recipe.",
    "build-dependencies": "they serve to build the project. What a source needs belongs in its recipe.",
}
_TABLES = ("dependencies", "pypi_dependencies")
_ABOUT_PIXI_ITSELF = ("$schema", "tool", "channel-priority", "solve-strategy")


class CondaEntry(Foreign):
    version: str = "*"
    build: str = ""
    channel: str = ""


class PypiEntry(Located):
    version: str = "*"
    extras: tuple[str, ...] = ()
    env_markers: str = ""
    index: str = ""


class Activation(Foreign):
    env: dict[str, str] = Field(default_factory=dict)
    scripts: tuple[str, ...] = ()


class PypiOptions(Foreign):
    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    dependency_overrides: dict[str, str | PypiEntry] = Field(default_factory=dict)
    prerelease_mode: str = ""


class Section(Foreign):
    """What holds for all platforms, or for one."""

    dependencies: dict[str, str | CondaEntry] = Field(default_factory=dict)
    pypi_dependencies: dict[str, str | PypiEntry] = Field(default_factory=dict)
    activation: Activation = Activation()


class Feature(Section):
    channels: tuple[str | CondaEntry, ...] = ()
    platforms: tuple[Any, ...] = ()
    target: dict[str, Section] = Field(default_factory=dict)
    pypi_options: PypiOptions = PypiOptions()
    system_requirements: dict[str, Any] = Field(default_factory=dict)


class Workspace(Foreign):
    channels: tuple[str | CondaEntry, ...] = ()
    platforms: tuple[Any, ...] = ()
    pypi_options: PypiOptions = PypiOptions()
    exclude_newer: Any = None


class Environment(Foreign):
    features: tuple[str, ...] = ()
    no_default_feature: bool = False


class Pixi(Feature):
    workspace: Workspace | None = None
    project: Workspace | None = None
    feature: dict[str, Feature] = Field(default_factory=dict)
    environments: dict[str, tuple[str, ...] | Environment] = Field(default_factory=dict)

    @property
    def groups(self) -> set[str]:
        """What --group may name: a feature, or an environment."""
        return {str(canonicalize_name(name)) for name in (*self.feature, *self.environments)} - {"default"}

    def environment(self, name: str) -> Environment | None:
        found = next((it for key, it in self.environments.items() if canonicalize_name(key) == name), None)
        return Environment(features=found) if isinstance(found, tuple) else found

    def features_of(self, groups: Collection[str]) -> list[str]:
        """The default environment's features count, unless `groups` names another environment."""
        environments = list(filter(None, map(self.environment, groups)))
        environments = environments or [self.environment("default") or Environment()]
        names = (*(name for environment in environments for name in environment.features), *groups)
        return list(dict.fromkeys(map(canonicalize_name, names)))


def _recognises(given: Given) -> bool:
    tables = [given.toml.get("workspace"), given.toml.get("project")]
    has_channels = any(isinstance(table, dict) and "channels" in map(str.lower, table) for table in tables)
    return given.name == "pixi.toml" or has_channels


def _read(given: Given, draft: Draft) -> None:
    pixi = Pixi.parse(given.toml, given.path)
    draft.choose("extra", (), given.path)
    groups = draft.choose("group", pixi.groups, given.path, note_others=False)
    with draft.under("feature"):
        draft.not_chosen("group", pixi.groups - set(pixi.features_of(groups)))
    PixiReader(pixi, groups, given.path, draft).read()
    if not (draft.dependencies or draft.notes or draft.system_packages or draft.conda_packages):
        raise NothingToImport(
            f"{given.path} names no packages.", remedy="Leave out --from to start from nothing."
        )


IMPORTER = Importer("a pixi.toml", ("pixi.toml",), _recognises, _read, has_optional_parts=True)


def _for_cpu(feature: Feature, targets: dict[str, Section], cpu: Cpu) -> Section:
    layers = [feature, *(targets[name] for name in ("unix", "linux", NAMES[cpu].conda) if name in targets)]
    merged: dict[str, Any] = {key: value for it in layers for key, value in (it.model_extra or {}).items()}
    for table in _TABLES:
        merged[table] = {name.lower(): value for it in layers for name, value in getattr(it, table).items()}
    merged["activation"] = Activation(
        env={name: value for it in layers for name, value in it.activation.env.items()},
        scripts=tuple(script for it in layers for script in it.activation.scripts),
    )
    return Section.model_construct(**merged)


class PixiReader:
    def __init__(self, pixi: Pixi, groups: Collection[str], path: Path, draft: Draft) -> None:
        self.path, self.draft = path, draft
        self.workspace = pixi.workspace or pixi.project or Workspace()
        wanted = pixi.features_of(groups)
        self.features: dict[str, Feature] = {
            f"feature.{name}": feature
            for name, feature in pixi.feature.items()
            if canonicalize_name(name) in wanted
        }
        environments = list(filter(None, map(pixi.environment, groups))) or [
            pixi.environment("default") or Environment()
        ]
        if not all(environment.no_default_feature for environment in environments):
            self.features = {"": pixi, **self.features}
        self.tables: list[Workspace | Feature] = [self.workspace, *self.features.values()]

    def read(self) -> None:
        draft = self.draft
        self._take_platforms()
        with draft.under("channels"):
            channels = (channel for table in self.tables for channel in table.channels)
            note_channels((c if isinstance(c, str) else c.channel for c in channels), draft)
        from_conda = take_packages(list(self._conda_specs()), self.path, draft)
        self._take_options(self.workspace.pypi_options)
        for key, feature in self.features.items():
            with draft.under(key):
                self._take_options(feature.pypi_options)
                if cuda := re.match(r"\d+", str(feature.system_requirements.get("cuda", ""))):
                    draft.base_cuda = draft.base_cuda or (cuda[0], "pixi's system-requirements")
        for key, section, cpus in self._sections():
            with draft.under(key):
                self._take_section(section, cpus)
        # pixi installs conda's package where both name one, and both ranges must then hold.
        draft.dependencies += from_conda
        if self.workspace.exclude_newer:
            with draft.under("exclude-newer"):
                take_exclude_newer(self.workspace.exclude_newer, draft)
        if self.path.with_name("pixi.lock").is_file():
            draft.left_out("the versions in pixi.lock", "`envkit lock` chooses versions again.")

    def _take_platforms(self) -> None:
        lists = [table.platforms for table in self.tables if table.platforms]
        cpus = [cpu for cpu in CPUS if all(NAMES[cpu].conda in str(names).lower() for names in lists)]
        if lists:
            self.draft.target.suggest_platforms(cpus, "pixi's platforms")

    def _sections(self) -> Iterator[tuple[str, Section, list[Cpu]]]:
        """What all CPUs share, then what each has alone. A target's entry replaces a wider one's."""
        for key, feature in self.features.items():
            targets = {name.lower(): section for name, section in feature.target.items()}
            for name in targets.keys() - {"linux", "unix", *(NAMES[c].conda for c in self.draft.target.cpus)}:
                with self.draft.under(key, "target", name):
                    self.draft.left_out(f"target.{name}", "it is for another platform.")
            merged = {cpu: _for_cpu(feature, targets, cpu) for cpu in self.draft.target.cpus}
            first, *others = merged.values()
            shared = {
                table: {
                    n: v
                    for n, v in getattr(first, table).items()
                    if all(getattr(o, table).get(n) == v for o in others)
                }
                for table in _TABLES
            }
            yield key, first.model_copy(update=shared), list(merged)
            for cpu, section in merged.items():
                own: dict[str, Any] = {
                    table: {n: v for n, v in getattr(section, table).items() if n not in shared[table]}
                    for table in _TABLES
                }
                if section.activation != first.activation:
                    self.draft.left_out(f"the activation for {cpu}", "a stack has one [env] for all CPUs.")
                yield key, Section.model_construct(**own), [cpu]

    def _marker(self, cpus: list[Cpu]) -> str:
        return f"platform_machine == '{cpus[0]}'" if len(cpus) < len(self.draft.target.cpus) else ""

    def _conda_specs(self) -> Iterator[Spec]:
        for key, section, cpus in self._sections():
            for name, value in section.dependencies.items():
                entry = CondaEntry(version=value) if isinstance(value, str) else value
                line = self.draft.line_of(self.path, *self.draft.keys, key, "dependencies", name)
                if (entry.model_extra or {}).keys() & {"path", "git", "url"}:
                    with self.draft.at(self.path, line):
                        self.draft.left_out(name, "it is a conda package from a path or a URL.")
                    continue
                spec = parse_spec(f"{entry.channel}::{name} {entry.version}", f"{self.path}, line {line}")
                yield spec._replace(build=entry.build.lower(), line=line, marker=self._marker(cpus))

    def _take_options(self, options: PypiOptions) -> None:
        with self.draft.under("pypi-options"):
            for url in filter(None, (*options.extra_index_urls, options.index_url)):
                self.draft.add_index(url)
            for name, value in options.dependency_overrides.items():
                self._take_pypi(name, value, list(self.draft.target.cpus), self.draft.overrides)
            if options.prerelease_mode:
                self.draft.settings["prerelease"] = options.prerelease_mode.lower().removesuffix(
                    "-or-explicit"
                )
            for key in options.model_extra or ():
                with self.draft.under(key):
                    if key == "no-build-isolation":
                        self.draft.changed(key, "not needed: every source is built against the locked torch.")
                    else:
                        self.draft.left_out(f"pypi-options.{key}", "a definition has no such setting.")

    def _take_section(self, section: Section, cpus: list[Cpu]) -> None:
        draft = self.draft
        for name, value in section.pypi_dependencies.items():
            with draft.under("pypi-dependencies", name):
                self._take_pypi(name, value, cpus, draft.dependencies)
        for name, text in section.activation.env.items():
            with draft.under("activation", name):
                quoted = '"' + text.replace('"', '\\"') + '"'
                take_variable(name, words.expand(quoted, draft.env), draft)
        for script in section.activation.scripts:
            with draft.under("activation", "scripts"):
                draft.left_out(
                    f"the activation script {script}", "it is not run. Put its variables under [env]."
                )
        for key, value in (section.model_extra or {}).items():
            if value and key not in _ABOUT_PIXI_ITSELF:
                with draft.under(key):
                    draft.left_out(key, _NOT_IN_AN_IMAGE.get(key, "a definition has no such setting."))

    def _take_pypi(self, name: str, value: str | PypiEntry, cpus: list[Cpu], into: list[Requirement]) -> None:
        draft, folder = self.draft, self.path.parent
        entry = PypiEntry(version=value) if isinstance(value, str) else value
        version = "" if entry.version.strip() == "*" else entry.version
        marker = f"; {entry.env_markers}" if entry.env_markers else ""
        requirement = parse_requirement(f"{name}[{','.join(entry.extras)}]{version}{marker}", self.path)
        if entry.path and Path(entry.path) == Path() and not draft.selection.project:
            draft.left_out_project(requirement.name)
            return
        into.append(requirement := only_where(requirement, self._marker(cpus)))
        cpus = draft.cpus_where(requirement.marker)
        if entry.index:
            draft.from_index(requirement.name, entry.index, cpus)
        elif entry.git or entry.url or entry.path:
            draft.from_source(requirement.name, entry.location, folder, cpus)
