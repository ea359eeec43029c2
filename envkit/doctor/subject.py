"""From what the user names to what it needs. Nothing is locked, built or unpacked."""

import platform
import tomllib
from dataclasses import replace
from pathlib import Path

from envkit import cuda, shipped
from envkit.definition.stack import Stack, load_stack, read_recipe
from envkit.doctor.needs import Needs
from envkit.errors import InputError
from envkit.image.open import image_kind, read_image_file, read_image_info
from envkit.inside.layout import IMAGE_LOCK
from envkit.lock.file import read_lock
from envkit.lock.model import Lock, Use


def needs_of(reference: str) -> Needs:
    """`reference` is a shipped name, or the path of a definition, a lock or an image."""
    if image_kind(reference):
        return _of_image(Path(reference))
    if reference.lower().endswith(".lock"):
        return _of_lock(read_lock(Path(reference)))
    stack = load_stack(reference)
    if stack.lock_path.exists() and (lock := read_lock(stack.lock_path)).definition == stack.digest():
        return _of_lock(lock)
    return stated_needs(stack)


def stated_needs(stack: Stack) -> Needs:
    stated = stack.definition
    glibc = "" if stated.base else _glibc(stated.debian)
    return Needs(stated.platforms, stated.cuda or "", stated.gpus, allow=stated.allow, glibc=glibc)


def shipped_jit_caches() -> list[str]:
    """With no lock to say which kernel caches matter, all that a shipped recipe names do."""
    recipes = map(read_recipe, sorted(shipped.DEFINITIONS.glob("packages/*/recipe.toml")))
    return [name for recipe in recipes for name in recipe.runtime.jit_caches]


def _glibc(suite: str) -> str:
    suites = cuda.table().suites
    return suites[suite].glibc if suite in suites else ""


def _of_lock(lock: Lock) -> Needs:
    stack = lock.stack
    targets = [cpu for cpu in stack.platforms if cpu == platform.machine()] or stack.platforms[:1]
    files = [package for cpu in targets for package in lock.select(Use.image(cpu))]
    bases = [lock.bases[cpu] for cpu in targets if cpu in lock.bases]
    return Needs(
        platforms=stack.platforms,
        cuda=stack.cuda,
        gpus=stack.gpus,
        compiles=any(source.toolchain == "cuda" for source in lock.sources),
        allow=stack.allow,
        jit_caches=tuple(name for recipe in lock.recipes.values() for name in recipe.runtime.jit_caches),
        glibc="" if bases else _glibc(stack.debian),
        download_size=sum(file.size for file in files) + sum(base.size for base in bases),
    )


def _of_image(path: Path) -> Needs:
    needs = Needs.of_image(read_image_info(path))
    try:
        locked = _of_lock(Lock.parse(tomllib.loads(read_image_file(path, IMAGE_LOCK).decode()), path))
    except (InputError, ValueError):
        # An image runs without its lock, which here adds only its glibc and size.
        return needs
    return replace(needs, glibc=locked.glibc, download_size=locked.download_size)
