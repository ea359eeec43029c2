"""`envkit init` in a project: it adds the `[tool.envkit]` table, and nothing else."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from envkit.importers.known import known
from envkit.model.definition import Definition
from envkit.model.lock_file import toml_value
from envkit.model.platforms import host_cpu, marker_environment
from envkit.model.project import allows_python
from envkit.model.pyproject import PYPROJECT, Groups, ProjectFile, workspace_of
from envkit.model.stack import LoadedStack, load_stack
from envkit.model.uv_lock import uv_lock_of
from envkit.support.errors import InputError
from envkit.support.files import read_text
from envkit.upkeep.saving import read_as_saved, save

_NEWER_PYTHONS = ("3.13", "3.14", "3.11")


class Adopted(NamedTuple):
    path: Path
    definition: Definition
    notes: tuple[str, ...]


def project_to_adopt(path: Path | None, origin: Path | None) -> Path | None:
    """The pyproject.toml that `init` adds to. None if it is to write a definition of its own at `path`."""
    if path is None:
        here = Path.cwd()
        found = (folder / PYPROJECT for folder in (here, *here.parents) if (folder / PYPROJECT).is_file())
        if origin is None and (nearest := next(found, None)):
            return nearest
        raise InputError(
            "--from needs the PATH of the definition to write."
            if origin
            else "There is no pyproject.toml in this folder or above it.",
            remedy="Name the definition, as in `envkit init stack.toml`.",
        )
    file = path if path.name == PYPROJECT else path / PYPROJECT
    return file.resolve() if origin is None and file.is_file() else None


def adopt(
    path: Path,
    *,
    python: str | None = None,
    cuda: str | None = None,
    platforms: Sequence[str] = (),
    gpus: Sequence[str] = (),
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    all_extras: bool = False,
) -> Adopted:
    """With no `groups`, it takes those that uv installs by default."""
    file = ProjectFile.read(path.parent)
    if file.content.tool.envkit is not None:
        raise InputError(f"{path} already has a [tool.envkit] table.", remedy="Edit it, or delete it first.")
    if not file.content.project and not file.content.dependency_groups and not file.uv.workspace.members:
        raise InputError(
            f"{path} has no [project] table.",
            remedy=f"Add one, or copy its requirements with `envkit init stack.toml --from {path.parent}`.",
        )
    keys: dict[str, Any] = {
        "python": python or _python(file),
        "cuda": cuda,
        "platforms": list(platforms or [host_cpu()]),
        "gpus": list(gpus or known().default_gpus),
        "extras": sorted(file.lists().keys() - {""}) if all_extras else _names(extras),
        "groups": _names(groups) or _default_groups(file),
    }
    keys = {key: value for key, value in keys.items() if value}
    Definition.parse(keys, "the options")
    old = read_as_saved(path)
    lines = ["", "[tool.envkit]", *(f"{key} = {toml_value(value)}" for key, value in keys.items()), ""]
    newline = "\r\n" if "\r\n" in old else "\n"
    new = old + ("" if old.endswith("\n") else newline) + newline.join(lines)
    stack = load_stack(str(path), unsaved={path: new})
    save(path, new)
    return Adopted(path, stack.definition, tuple(_notes(stack)))


def _names(written: Sequence[str]) -> list[str]:
    return [name.strip() for text in written for name in text.split(",")]


def _python(file: ProjectFile) -> str:
    """That of .python-version, or else envkit's usual one, if the project allows it."""
    pins = (it / ".python-version" for it in (file.folder, workspace_of(file).root.folder))
    words = [word for pin in pins if pin.is_file() for word in read_text(pin).split()]
    minors = [".".join(word.split(".")[:2]) for word in words if word.replace(".", "").isdigit()]
    usable = [it for it in minors if it.startswith("3.") and int(it[2:] or 0) >= 11]
    choices = [*usable, known().default_python, *_NEWER_PYTHONS]
    return next((it for it in choices if allows_python(file, it)), known().default_python)


def _default_groups(file: ProjectFile) -> list[str]:
    names, stated = sorted(Groups(file.content, file.path).standard), file.uv.default_groups
    return names if stated == "all" else [name for name in stated if stated != ("dev",) or name in names]


def _notes(stack: LoadedStack) -> list[str]:
    definition, notes = stack.definition, []
    if uv_lock_of(stack.path.parent).is_file():
        notes.append("The first lock starts from the pins in uv.lock.")
    if stack.unread:
        notes.append(f"These settings of uv have no effect on envkit's lock: {', '.join(stack.unread)}.")
    markers = marker_environment(definition.platforms[0], str(definition.python))
    overrides = [Requirement(text) for text in definition.override_dependencies]
    applying = {it.name for it in overrides if not it.marker or it.marker.evaluate(markers)}
    if off := sorted({it.name for it in overrides} - applying):
        notes.append(
            f"uv's overrides switch off {', '.join(off)}. For those that the image needs, "
            "give the versions as `override-dependencies` under [tool.envkit]."
        )
    return notes
