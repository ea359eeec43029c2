"""From what the user typed to a lock that is current."""

from dataclasses import dataclass
from pathlib import Path

from envkit.cache import Cache
from envkit.definition.stack import Stack, load_stack
from envkit.errors import InputError
from envkit.lock.file import read_lock, write_lock
from envkit.lock.model import Lock
from envkit.platforms import Cpu, host_cpu, parse_cpu


@dataclass(frozen=True)
class Locked:
    name: str
    lock: Lock
    path: Path


def current_lock(stack: Stack) -> Lock:
    """The stack's lock, if it has one that matches its definition. Needs no network."""
    remedy = f"Run `envkit lock {stack.reference}`."
    if not stack.lock_path.exists():
        raise InputError(f"{stack.lock_path} does not exist.", remedy=remedy, cause="stale-lock")
    lock = read_lock(stack.lock_path)
    if lock.definition != stack.digest():
        raise InputError(
            f"{stack.lock_path} is stale: {stack.path.name}, a recipe or a local source has changed.",
            remedy=remedy,
            cause="stale-lock",
        )
    return lock


def open_locked(reference: str, cache: Cache, *, offline: bool = False) -> Locked:
    """`reference` is a shipped name, or the path of a definition or a lock. A missing lock is made first."""
    if reference.lower().endswith(".lock"):
        path = Path(reference).resolve()
        return Locked(path.stem, read_lock(path), path)
    stack = load_stack(reference)
    if not stack.lock_path.exists() and not offline:
        from envkit.lock.resolve import lock_stack

        write_lock(lock_stack(stack, cache), stack.lock_path)
    return Locked(stack.name, current_lock(stack), stack.lock_path)


def choose_platform(lock: Lock, requested: str | None) -> Cpu:
    """By default this machine's CPU if the stack has it, else the stack's only one."""
    platforms = lock.stack.platforms
    if requested is None:
        return host_cpu() if host_cpu() in platforms else platforms[0]
    if (cpu := parse_cpu(requested)) not in platforms:
        raise InputError(
            f"This stack has no {cpu} platform, only {platforms[0]}.",
            remedy=f"Add {cpu} to `platforms` and lock again.",
        )
    return cpu
