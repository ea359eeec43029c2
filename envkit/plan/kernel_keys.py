"""The key of each cache of compiled kernels: all in a lock that can change them, and nothing else."""

import fnmatch
import functools
import re
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envkit.in_image.common import layout
from envkit.in_image.common.compiler_variables import compiler_variables
from envkit.model.image_info import ImageInfo
from envkit.model.lock import Lock, Use
from envkit.model.platforms import Cpu
from envkit.model.recipe import Recipe
from envkit.model.stack import read_recipe
from envkit.support import shipped
from envkit.support.files import sha256_json

_SEEN_BY_COMPILERS = (layout.VENV, layout.PYTHON_PREFIX, "/usr")


class KernelKey(NamedTuple):
    digest: str
    packages: tuple[str, ...]
    """Patterns for the names of the cache's owners, and of what they are known to compile with."""
    whole_image: bool
    """An owner does not say what it compiles with, so that may be any file."""

    def covers(self, name: str) -> bool:
        return _matches(name, self.packages)


def kernel_keys(lock: Lock, info: ImageInfo) -> dict[str, KernelKey]:
    """By the variable that names the cache."""
    installed = lock.python_versions(info.platform)
    keys = {}
    for variable in info.jit_caches:
        owners = [
            name
            for name, recipe in sorted(lock.recipes.items())
            if name in installed and variable in recipe.runtime.jit_caches
        ]
        stated = [_compiles_with(name, lock.recipes[name], variable) for name in owners]
        packages = (*owners, *(name for names in stated for name in names or ()), *_table()["toolchain"])
        whole_image = None in stated
        inputs = [info.platform, compiler_variables(info.env), *_inputs(lock, info.platform, packages)]
        keys[variable] = KernelKey(
            info.id if whole_image else sha256_json(inputs)[:12], packages, whole_image
        )
    return keys


def _compiles_with(owner: str, recipe: Recipe, variable: str) -> tuple[str, ...] | None:
    """A lock holds its recipes as they were when it was written, perhaps before they said this."""
    if variable not in recipe.runtime.compiles_with:
        recipe = _shipped_recipe(owner)
    return recipe.runtime.compiles_with.get(variable)


def _inputs(lock: Lock, cpu: Cpu, packages: tuple[str, ...]) -> Iterator[object]:
    uses = {Use.image(cpu), Use.python(cpu), Use.conda(cpu)}
    if lock.keeps_compilers(cpu):
        uses |= {Use.nvcc(cpu), Use.cuda(cpu)}
    chosen = (p for p in lock.packages if uses.intersection(p.uses) and _matches(p.name, packages))
    yield sorted([package.sha256, *package.omit] for package in chosen)
    for source in lock.sources_for(cpu):
        if _matches(source.name, packages):
            yield _built_from(lock, cpu, source.name)
    for name in lock.python_versions(cpu):
        runtime = lock.recipes.get(name, Recipe()).runtime
        if _matches(name, packages) and (runtime.files or runtime.omit):
            yield [runtime.files, runtime.omit]
    # A lock does not say which compilers or headers these bring.
    yield lock.bases[cpu].digest if cpu in lock.bases else ""
    yield [program.plain() for program in lock.programs]
    yield [[it.target, it.file.sha256] for it in lock.added_files if it.target.startswith(_SEEN_BY_COMPILERS)]


def _built_from(lock: Lock, cpu: Cpu, name: str) -> object:
    source = next(source for source in lock.sources_for(cpu) if source.name == name)
    return [
        source.archive.sha256 if source.archive else source.git and source.git.commit,
        source.subdirectory,
        [lock.files[key] for key in source.patches],
        lock.recipes.get(name, Recipe()).build.env,
        lock.stack.gpus,
        sorted(package.sha256 for package in lock.select(Use.build(cpu, name))),
        [_built_from(lock, cpu, needed) for needed in source.needs],
    ]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return bool(_expression(patterns).match(canonicalize_name(name)))


@functools.cache
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(canonicalize_name(pattern)) for pattern in patterns))


@functools.cache
def _shipped_recipe(name: str) -> Recipe:
    path = shipped.DEFINITIONS / "packages" / name / "recipe.toml"
    return read_recipe(path) if path.exists() else Recipe()


@functools.cache
def _table() -> dict[str, list[str]]:
    return tomllib.loads((shipped.DATA / "kernel_caches.toml").read_text())
