"""What a definition, a lock or an image needs. Nothing is locked, built or unpacked."""

import platform
from dataclasses import replace
from pathlib import Path

from envkit.diagnose.doctor.needs import Needs
from envkit.diagnose.drivers import verdict
from envkit.formats.image_files import image_compression, image_kind, read_image_file, read_image_info
from envkit.in_image.common.layout import IMAGE_LOCK
from envkit.model import cuda
from envkit.model.lock import Lock, Use
from envkit.model.lock_file import parse_lock, read_lock
from envkit.model.platforms import Cpu
from envkit.model.stack import LoadedStack, read_recipe
from envkit.support import shipped
from envkit.support.errors import InputError


def stack_needs(stack: LoadedStack) -> Needs:
    """By its lock if that is current, and otherwise by its definition."""
    if (
        stack.lock_path.exists()
        and (lock := read_lock(stack.lock_path, stack.environment)).definition == stack.digest()
    ):
        return lock_needs(lock)
    return stated_needs(stack)


def stated_needs(stack: LoadedStack) -> Needs:
    stated = stack.definition
    glibc = "" if stated.base else _glibc(stated.debian)
    needs = Needs(stated.platforms, stated.cuda or "", stated.gpus, allow=stated.allow, glibc=glibc)
    if stated.driver and verdict(needs.of_driver, stated.driver):
        # `lock` will add the libraries for that driver, or say that there are none.
        return replace(needs, compat=str(cuda.branch(stated.driver)))
    return needs


def shipped_jit_caches() -> list[str]:
    """With no lock to say which kernel caches matter, all that a shipped recipe names do."""
    recipes = map(read_recipe, sorted(shipped.DEFINITIONS.glob("packages/*/recipe.toml")))
    return [name for recipe in recipes for name in recipe.runtime.jit_caches]


def _glibc(suite: str) -> str:
    suites = cuda.table().suites
    return suites[suite].glibc if suite in suites else ""


def lock_needs(lock: Lock, target: Cpu | None = None) -> Needs:
    stack = lock.stack
    targets = [cpu for cpu in stack.platforms if cpu == (target or platform.machine())] or stack.platforms[:1]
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
        driver=stack.driver,
        compat=stack.compat_drivers.get(targets[0], ""),
        trimmed=bool(stack.trim_gpu_code),
        packages=None if bases else frozenset(file.name for file in files),
    )


def image_needs(path: Path, cpu: str | None = None) -> Needs:
    needs = Needs.of_image(info := read_image_info(path, cpu))
    if image_kind(path) in ("sif", "squashfs"):
        needs = replace(needs, compression=image_compression(path) or "")
    try:
        lock = parse_lock(read_image_file(path, IMAGE_LOCK, cpu).decode(), path)
    except (InputError, ValueError):
        # An image runs without its lock, which here adds only its glibc, size and packages.
        return needs
    locked = lock_needs(lock, info.platform)
    return replace(needs, glibc=locked.glibc, download_size=locked.download_size, packages=locked.packages)
