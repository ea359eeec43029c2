"""A definition made from what a lock records, for resolving more with no definition at hand."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path

from envkit.model.definition import Definition, Index, Source
from envkit.model.lock import Lock
from envkit.model.locked import Locked
from envkit.model.platforms import CPUS
from envkit.model.pyproject import PYPROJECT
from envkit.model.requirements import Requirements
from envkit.model.stack import LoadedStack, load_stack
from envkit.support import shipped
from envkit.support.errors import InputError

log = logging.getLogger(__name__)


def recorded_stack(locked: Locked) -> LoadedStack:
    """Its definition has the lock's settings and Python requirements, and no programs or files."""
    settings, own = locked.lock.stack, _own_definition(locked)
    requirements = settings.requirements or (own and Requirements.of(own.definition)) or _inferred(locked)
    names = dict.fromkeys([*settings.searched_indexes, *settings.indexes])
    indexes = tuple(
        Index(name=name, url=settings.indexes[name], explicit=name not in settings.searched_indexes)
        for name in names
    )
    keys = {key: getattr(settings, key) for key in ("python", "cuda", "platforms", "gpus", "debian", "allow")}
    keys |= {"index": own.definition.index if own else indexes, "profile": settings.profile}
    definition = Definition().model_copy(update=keys | dict(requirements))
    if own:
        return replace(own, definition=definition)
    return LoadedStack(locked.name, locked.path, (), definition)


def _own_definition(locked: Locked) -> LoadedStack | None:
    """The unchanged definition that the lock was made from, if it lies beside it, here, or in envkit."""
    name = locked.name
    for cpu in CPUS:
        name = name.removesuffix(f"-{cpu}")
    paths = [folder / f"{name}.toml" for folder in (locked.path.parent, Path(), shipped.DEFINITIONS)]
    for path in filter(
        Path.is_file, (locked.path.with_suffix(".toml"), locked.path.with_name(PYPROJECT), *paths)
    ):
        with contextlib.suppress(InputError):
            stack = load_stack(str(path.absolute()), locked.environment)
            if stack.digest() == locked.lock.definition:
                return stack
    return None


def _inferred(locked: Locked) -> Requirements:
    log.warning(
        "The lock of %s is too old to record its sources, constraints and `exclude-newer`, so they are not "
        "applied. Put its definition beside it, or lock and build it again.",
        locked.name,
    )
    return Requirements(
        dependencies=locked.lock.stack.requested.get("wheel", ()), sources=_origins(locked.lock)
    )


def _origins(lock: Lock) -> dict[str, Source | tuple[Source, ...]]:
    sources: dict[str, Source | tuple[Source, ...]] = {}
    for wheel in (it for it in lock.packages if it.kind == "wheel"):
        if wheel.origin.startswith("index:"):
            sources[wheel.name] = Source(index=wheel.origin.removeprefix("index:"))
        elif wheel.origin != "pypi":
            sources[wheel.name] = Source(url=wheel.path) if wheel.origin == "url" else Source(path=wheel.path)
    return sources
