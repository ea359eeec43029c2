"""`envkit init`: choose a reader, complete its draft, and write a definition that loads."""

import copy
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envkit.importers import write
from envkit.importers.draft import Build, Draft, Selection
from envkit.importers.foreign import NothingToImport
from envkit.importers.importer import Given, Importer
from envkit.importers.known import known
from envkit.importers.notes import Note, merged
from envkit.importers.sources import drop_unused_indexes, settle_sources, suggest_target
from envkit.importers.table import WHAT_IS_READ, importer_for, project_files
from envkit.importers.target import Target
from envkit.importers.torch import settle_torch
from envkit.importers.venv import read_venv, site_packages
from envkit.model.config import Config
from envkit.model.cuda import table
from envkit.model.definition import Definition
from envkit.model.platforms import host_cpu
from envkit.net.addresses import Addresses
from envkit.support.errors import InputError
from envkit.support.files import write_text
from envkit.support.public_index import default_index


@dataclass(frozen=True)
class Initialised:
    path: Path
    definition: Definition
    notes: tuple[Note, ...]


def init(
    path: Path,
    origin: Path | None,
    config: Config,
    *,
    python: str | None = None,
    cuda: str | None = None,
    platforms: Sequence[str] = (),
    gpus: Sequence[str] = (),
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    all_extras: bool = False,
    with_project: bool = False,
    target: str = "",
    build_args: Mapping[str, str] | None = None,
    context: Path | None = None,
    force: bool = False,
) -> Initialised:
    """Writes a definition at `path`, from `origin` if given. The keyword arguments win over the project."""
    path = _destination(path, origin, force)
    options = {"python": python, "cuda": cuda, "platforms": platforms, "gpus": gpus}
    given = Definition.parse({key: value for key, value in options.items() if value}, "the options")
    selection = Selection(_names(extras), _names(groups), all_extras, with_project)
    draft = Draft(path.parent, Target(given.python or "", given.platforms, given.cuda or ""), selection)
    draft.build = Build(target, build_args or {}, context)
    if context and not context.is_dir():
        raise InputError(f"--context: {context} is no folder.")
    if origin is None:
        _refuse_options(draft, "a new definition")
        draft.dependencies += [Requirement("numpy"), Requirement("torch")]
        draft.base_cuda = (max(table().usual_toolkit), "envkit's default")
        _complete(draft, given)
        text = write.starter_text(draft, given.gpus or known().default_gpus)
    else:
        draft.default_indexes = _default_indexes(config)
        draft, kind = _read_folder(origin, draft) if origin.is_dir() else (draft, _read_file(origin, draft))
        _complete(draft, given)
        text = write.imported_text(draft, given.gpus or draft.gpus or known().default_gpus, kind)
    definition = Definition.parse(tomllib.loads(text), f"The definition made from {origin}")
    write_text(path, text)
    return Initialised(path, definition, tuple(draft.notes))


def _names(written: Sequence[str]) -> tuple[str, ...]:
    return tuple(canonicalize_name(name.strip()) for text in written for name in text.split(","))


def _default_indexes(config: Config) -> tuple[str, ...]:
    """The public index, and the mirror of it that this user has set up."""
    return (default_index(), *Addresses(config, {}, "").bases("pypi"))


def _destination(path: Path, origin: Path | None, force: bool) -> Path:
    if path.is_dir():
        path = path / "stack.toml"
    elif path.suffix.lower() != ".toml":
        path = path.with_name(f"{path.name}.toml")
    if path.name.lower() == "pyproject.toml" or (origin and path.resolve() == origin.resolve()):
        raise InputError(
            f"{path} is the project's own file.", remedy="Choose another name, such as stack.toml."
        )
    if os.path.lexists(path) and not force:
        raise InputError(
            f"{path} already exists.", remedy="Choose another name, or add --force to replace it."
        )
    return path


def _read_folder(folder: Path, empty: Draft) -> tuple[Draft, str]:
    """A filled draft, and the kind of thing that it was read from."""
    if site := site_packages(folder):
        _refuse_options(empty, folder)
        read_venv(folder, site, empty)
        return empty, "an installed environment"
    files = list(project_files(folder))
    for position, path in enumerate(files):
        draft = copy.deepcopy(empty)
        try:
            kind = _read_file(path, draft)
        except NothingToImport:
            continue
        for other in files[position + 1 :]:
            if not draft.has_read(other):
                draft.left_out(
                    other.name, f"{path.name} was read. Give this one to --from to read it instead."
                )
        return draft, kind
    raise InputError(f"{folder} holds no project and no environment.", remedy=WHAT_IS_READ)


def _read_file(path: Path, draft: Draft) -> str:
    """Fills `draft`, and says what kind of file it is."""
    given = Given(path)
    importer = importer_for(given)
    _refuse_options(draft, path, importer)
    draft.project_folder = path.parent
    with draft.at(path):
        importer.read(given, draft)
    return importer.kind


def _refuse_options(draft: Draft, origin: object, importer: Importer | None = None) -> None:
    if draft.build != Build() and not (importer and importer.is_built):
        raise InputError(
            f"--target, --build-arg and --context mean nothing for {origin}.",
            remedy="Those options go with --from and a Dockerfile, an Apptainer definition or a script.",
        )
    if draft.selection != Selection() and not (importer and importer.has_optional_parts):
        raise InputError(
            f"There are no extras, groups or project to choose in {origin}.",
            remedy="Those options go with --from and a pyproject.toml, setup.py, pixi.toml or lock.",
        )


def _complete(draft: Draft, given: Definition) -> None:
    target = draft.target
    suggest_target(draft)
    target.suggest_platforms([host_cpu()], "this machine; x86_64, aarch64 or both")
    if not target.python:
        target.python, target.reasons["python"] = known().default_python, "envkit's default"
    if draft.gpus and not given.gpus:
        target.reasons["gpus"] = "the targets that the project compiles for"
    elif not given.gpus:
        target.reasons["gpus"] = 'H100 and GH200; or names, such as "a100" and "b200"'
    settle_sources(draft)
    settle_torch(draft)
    drop_unused_indexes(draft)
    draft.notes = merged(draft.notes)
