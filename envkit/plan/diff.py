"""What changed between two locks, and what that costs to build."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from envkit.model.lock import Lock, Package, Program, Source, Use
from envkit.model.platforms import Cpu, host_cpu
from envkit.plan import Plan, make_plan
from envkit.plan.compiles import Compile, describe_changes, plan_compiles
from envkit.support.errors import InputError
from envkit.support.files import sha256_json

Section = Literal["python", "debian", "conda", "toolchain"]
_SECTIONS: dict[str, Section] = {"wheel": "python", "deb": "debian", "conda": "conda", "download": "python"}
_BOOKKEEPING = ("requested", "requirements", "searched-indexes", "debian-snapshot")
"""These record how the packages were chosen, and the packages' own changes say more."""


@dataclass(frozen=True)
class Change:
    name: str
    old: str | None
    new: str | None
    section: Section
    """`toolchain` is all that builds the image without being in it."""
    platforms: tuple[Cpu, ...]
    """Empty for the toolchain."""
    detail: str = ""


@dataclass(frozen=True)
class Setting:
    name: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Recompile:
    name: str
    platform: Cpu
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Download:
    """What a machine that built the old lock must fetch for the new one."""

    platform: Cpu
    files: int
    size: int
    repositories: tuple[str, ...]
    """Git sources, whose size no lock knows."""


@dataclass(frozen=True)
class Difference:
    changes: tuple[Change, ...] = ()
    settings: tuple[Setting, ...] = ()
    recompiles: tuple[Recompile, ...] = ()
    downloads: tuple[Download, ...] = ()


class _Version(NamedTuple):
    version: str
    origin: str
    content: str


def diff_locks(old: Lock | None, new: Lock, host: Cpu | None = None) -> Difference:
    """Costs are for building on `host`, by default this machine. Nothing is fetched."""
    if not old:
        nothing = new.stack.model_copy(update={"platforms": ()})
        first = diff_locks(Lock(definition=new.definition, stack=nothing), new, host)
        return replace(first, settings=())
    recompiles, downloads = [], []
    for cpu in new.stack.platforms:
        after = _plan(new, cpu, host or host_cpu())
        before = _plan(old, cpu, after.host) if cpu in old.stack.platforms else None
        compiled = {step.name: step for step in _builds(old, before)} if before else {}
        for step in _builds(new, after):
            if step.name not in compiled:
                recompiles.append(Recompile(step.name, cpu, ("it is new",)))
            elif step.key != compiled[step.name].key:
                reasons = describe_changes(compiled[step.name].inputs(), step.inputs())
                recompiles.append(Recompile(step.name, cpu, tuple(reasons)))
        had = {file.sha256 for file in before.downloads()} if before else set()
        sizes = {f.sha256: f.size for f in after.downloads() if f.sha256 not in had and f.origin != "local"}
        commits = {
            git.commit for git in (*(s.git for s in old.sources), *(p.git for p in old.programs)) if git
        }
        sources = (step.source for step in after.builds)
        clones = tuple(sorted(s.name for s in sources if s.git and s.git.commit not in commits))
        downloads.append(Download(cpu, len(sizes), sum(sizes.values()), clones))
    return Difference(_changes(old, new), tuple(_settings(old, new)), tuple(recompiles), tuple(downloads))


def _plan(lock: Lock, target: Cpu, host: Cpu) -> Plan:
    """A reviewer's machine need not be one that could build the stack."""
    try:
        return make_plan(lock, target, host)
    except InputError:
        return make_plan(lock, target, "aarch64" if host == "x86_64" else "x86_64")


def _builds(lock: Lock, plan: Plan) -> tuple[Compile, ...]:
    """A plan leaves out the projects, whose content no lock holds. Their native code is compiled too."""
    jobs = plan_compiles(lock, plan.target, plan.host)
    return (*plan.builds, *(job for job in jobs if job.source.is_left_out and job.source.toolchain != "none"))


def _version(entry: Package | Source) -> _Version:
    if isinstance(entry, Package):
        origin = f"{entry.origin}, variant {entry.variant}" if entry.variant else entry.origin
        return _Version(entry.version, origin, entry.sha256)
    if entry.git:
        return _Version(entry.version, f"{entry.git.url} at {entry.git.commit[:12]}", entry.git.commit)
    assert entry.archive
    return _Version(entry.version, f"{entry.archive.origin} source", entry.archive.sha256)


def _contents(lock: Lock) -> dict[tuple[str, Section, str], _Version]:
    """By the set, the kind and the name of each package."""
    found = {(use, _SECTIONS[p.kind], p.name): _version(p) for p in lock.packages for use in p.uses}
    for source in lock.sources:
        found |= {(Use.image(cpu), "python", source.name): _version(source) for cpu in source.platforms}
    for cpu, base in lock.bases.items():
        for name, version in base.provided.items():
            found[Use.image(cpu), "python", name] = _Version(version, "the base image", "")
    return found


def _changes(old: Lock, new: Lock) -> tuple[Change, ...]:
    before, after = _contents(old), _contents(new)
    images = {
        use(cpu): cpu
        for cpu in (*old.stack.platforms, *new.stack.platforms)
        for use in (Use.image, Use.python, Use.conda, Use.compat)
    }
    places: dict[tuple[Section, str, str | None, str | None, str], set[str]] = {}
    for key in before.keys() | after.keys():
        use, section, name = key
        if (was := before.get(key)) == (now := after.get(key)):
            continue
        detail = ""
        if was and now and was.origin != now.origin:
            detail = f"{was.origin} → {now.origin}"
        elif was and now and was.version == now.version:
            detail = "same version, other content"
        places.setdefault((section, name, was and was.version, now and now.version, detail), set()).add(use)
    changes = []
    for (section, name, old_version, new_version, detail), uses in places.items():
        cpus = tuple(sorted({images[use] for use in uses if use in images}))
        if not cpus:
            section, detail = "toolchain", "; ".join(filter(None, [_purpose(uses), detail]))
        changes.append(Change(name, old_version, new_version, section, cpus, detail))
    order = get_args(Section)
    return tuple(sorted(changes, key=lambda c: (order.index(c.section), c.name, c.platforms, repr(c))))


def _purpose(uses: set[str]) -> str:
    sources = {use.rpartition("/")[2] for use in uses if use.startswith(("build", "program"))}
    others = {use.partition("/")[0] for use in uses if not use.startswith(("build", "program"))}
    return ", ".join([*sorted(others), *([f"builds {', '.join(sorted(sources))}"] if sources else [])])


def _settings(old: Lock, new: Lock) -> Iterator[Setting]:
    shared = _python_names(old) & _python_names(new)
    before, after = _flat_settings(old, shared), _flat_settings(new, shared)
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield Setting(name, before.get(name), after.get(name))


def _python_names(lock: Lock) -> set[str]:
    return {name for cpu in lock.stack.platforms for name in lock.python_versions(cpu)}


def _flat_settings(lock: Lock, shared: Collection[str]) -> dict[str, str]:
    """The recipe, check and patches of a package that comes or goes are no news, so only `shared` count."""
    settings = {key: value for key, value in lock.stack.plain().items() if key not in _BOOKKEEPING}
    flat = dict(_flatten("", settings))
    for name, recipe in lock.recipes.items():
        if name in shared:
            flat |= _flatten(f"recipes.{name}.", recipe.plain())
    flat |= {f"base.{cpu}": f"{base.reference}@{base.digest}" for cpu, base in lock.bases.items()}
    for name, text in lock.files.items():
        if name in lock.stack.checks or name.partition("/")[0] in shared:
            flat[f"files.{name}"] = f"text {sha256_json(text)[:8]}"
    for program in lock.programs:
        keys = {key: value for key, value in program.plain().items() if key not in ("name", "archive", "git")}
        flat |= _flatten(f"programs.{program.name}.", {**keys, "source": _program_source(program)})
    for added in lock.added_files:
        kind = "folder" if added.folder else "executable" if added.executable else "file"
        flat[f'files."{added.target}"'] = f"{kind} {added.file.sha256[:8]}"
    return flat


def _program_source(program: Program) -> str:
    if program.git:
        return f"{program.git.url} at {program.git.commit[:12]}"
    assert program.archive
    return f"{program.archive.path}, content {program.archive.sha256[:8]}"


def _flatten(prefix: str, data: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flatten(f"{prefix}{key}.", value)
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield prefix + key, f"{len(value)} entries, {sha256_json(value)[:8]}"
        else:
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)
