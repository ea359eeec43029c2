"""Giving a package one version in all of a definition's environments, where their requirements allow it.

Each environment is resolved apart, so they are asked in turn to prefer each other's versions.
"""

from collections.abc import Callable, Iterator, Mapping

from packaging.version import Version

from envkit.model import cuda
from envkit.model.lock import Lock
from envkit.model.lock_file import DEFAULT
from envkit.support.errors import InputError

Locks = Mapping[str, Lock]
Resolve = Callable[[str, Mapping[str, str]], Lock]
"""Locks one environment again, with the versions to prefer."""


def _versions(lock: Lock) -> dict[str, str]:
    """Where its CPUs differ, the first one's."""
    return {k: v for cpu in reversed(lock.stack.platforms) for k, v in lock.python_versions(cpu).items()}


def _by_package(locks: Locks) -> dict[str, dict[str, str]]:
    """The version of each package in each environment that has it."""
    found: dict[str, dict[str, str]] = {}
    for environment, lock in locks.items():
        for name, version in _versions(lock).items():
            found.setdefault(name, {})[environment] = version
    return found


def _disputed(locks: Locks) -> dict[str, set[str]]:
    """A label such as +cu130 names a build of one version. torch and CUDA's libraries follow `cuda`."""
    found = {}
    for name, versions in _by_package(locks).items():
        follows_cuda = name == "torch" or any(cuda.toolkit_of(name, it) for it in versions.values())
        if not (follows_cuda and len({locks[it].stack.cuda for it in versions}) > 1):
            found[name] = {version.partition("+")[0] for version in versions.values()}
    return {name: versions for name, versions in found.items() if len(versions) > 1}


def _preferring(locks: Locks, environment: str, wanted: Mapping[str, str], resolve: Resolve) -> Lock:
    now = _versions(locks[environment])
    moving = {k: v for k, v in wanted.items() if k in now and v not in (now[k], now[k].partition("+")[0])}
    try:
        return resolve(environment, now | moving) if moving else locks[environment]
    except InputError:
        return locks[environment]  # `lock` would refuse those versions here.


def with_same_versions(locks: Locks, resolve: Resolve) -> dict[str, Lock]:
    """All try the newest of the versions, which takes each as near as it can go, and then the oldest."""
    trial, before = locks, _disputed(locks)
    for choose in (max, min):
        wanted = {name: choose(versions, key=Version) for name, versions in _disputed(trial).items()}
        trial = {environment: _preferring(trial, environment, wanted, resolve) for environment in trial}
    # A pin that moved and came no nearer to agreeing goes back.
    after = _disputed(trial)
    futile = {name for name, versions in after.items() if len(versions) >= len(before.get(name, ()))}
    return {
        environment: _preferring(
            trial, environment, {k: v for k, v in _versions(lock).items() if k in futile}, resolve
        )
        for environment, lock in locks.items()
    }


def differences(locks: Locks) -> Iterator[str]:
    """A line for each package that has several versions."""
    for name, versions in sorted(_by_package(locks).items()):
        if len(set(versions.values())) > 1:
            listed = ", ".join(f"{version} in {it or DEFAULT}" for it, version in versions.items())
            yield f"The environments need different versions of {name}: {listed}"
