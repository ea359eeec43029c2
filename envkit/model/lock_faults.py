"""What a bad merge or an edit by hand can do to a lock that is still valid TOML."""

from collections import Counter
from collections.abc import Iterator

from envkit.model.lock import Lock, Package, Program, Source, Use
from envkit.model.platforms import CPUS
from envkit.support.files import sha256_json

_MOVES_WITH_A_PIN = ("version", "variant", "requires", "omit", "origin", "snapshot", "path", "size", "sha256")
_ORIGINS = ("debian", "debian-security", "conda-forge", "pypi", "crates", "git", "url", "registry", "local")


def checksum(lock: Lock) -> str:
    """Changes with any line that is lost or doubled, but not when a pin moves, so that such changes merge."""
    data = lock.plain()
    packages = [
        {k: v for k, v in it.items() if k not in _MOVES_WITH_A_PIN} for it in data.pop("packages", [])
    ]
    return sha256_json([data, sorted(map(sha256_json, packages))])[:16]


def slot(package: Package, use: str) -> tuple[str, ...]:
    """A set holds one package in each slot. A cross compiler's set has Debian's libraries for both CPUs."""
    cpu = package.filename.rpartition("_")[2] if package.kind == "deb" else ""
    return use, package.kind, package.name, cpu


def contradictions(lock: Lock) -> Iterator[str]:
    """Entries that are there twice, or that name something which the lock lacks."""
    slots = Counter(slot(package, use) for package in lock.packages for use in package.uses)
    slots.update((Use.image(cpu), "wheel", s.name, "") for s in lock.sources for cpu in s.platforms)
    yield from (f"{name} is there twice for {use}" for (use, _, name, _), count in slots.items() if count > 1)
    if not lock.stack.platforms or not lock.stack.gpus:
        yield "it names no platform or no GPU"
    built: list[Source | Program] = [*lock.sources, *lock.programs]
    yield from (
        f"{it.name} needs either `archive` or `git`" for it in built if bool(it.archive) == bool(it.git)
    )
    for source in lock.sources:
        for cpu in source.platforms:
            absent = set(source.needs) - {other.name for other in lock.sources_for(cpu)}
            yield from (f"{source.name} needs the source {name}, which it lacks" for name in sorted(absent))
    texts = [*lock.stack.checks, *(recipe.check for recipe in lock.recipes.values() if recipe.check)]
    texts += [patch for source in lock.sources for patch in source.patches]
    yield from (f"it lacks the file {key}" for key in texts if key not in lock.files)
    known = {*_ORIGINS, *(f"index:{name}" for name in lock.stack.indexes)}
    known |= {f"apt:{name}" for name in lock.stack.apt_repositories}
    for file in (*lock.packages, *(it.archive for it in built if it.archive)):
        if file.origin not in known:
            yield f"{file.filename} has the unknown origin '{file.origin}'"


def gaps(lock: Lock) -> Iterator[str]:
    """Packages that every build needs. In a lock with no checksum, this is how a lost line shows."""
    needed = [(Use.python(cpu), "python") for cpu in CPUS]
    needed += [(Use.tools(cpu), name) for cpu in CPUS for name in ("bubblewrap", "busybox-static", "libc6")]
    needed += [(Use.image(cpu), "libc-bin") for cpu in lock.stack.platforms if cpu not in lock.bases]
    present = {(use, package.name) for package in lock.packages for use in package.uses}
    yield from (f"it lacks {name} for {use}" for use, name in needed if (use, name) not in present)
