"""Which Debian packages a lock holds: those of each image, of each build, and of envkit's own tools."""

from collections.abc import Iterable, Sequence

from envkit.model.definition import Definition
from envkit.model.lock import Package, Program, Source, Use
from envkit.model.platforms import CPUS, Cpu
from envkit.resolve import debian
from envkit.resolve.extras import build_systems
from envkit.resolve.python import Resolved
from envkit.resolve.recipes import Recipes
from envkit.resolve.sets import Sets, reached
from envkit.resolve.system import system

_COMPILERS = ("g++", "ninja-build")


class _Locker:
    def __init__(self, definition: Definition, archive: debian.Archive, sets: Sets) -> None:
        self._archive, self._sets = archive, sets
        old = sets.old if sets.old and sets.old.stack.debian == definition.debian else None
        now = {repository.name: repository.url for repository in definition.apt_repositories}
        before = old.stack.apt_repositories if old else {}
        self._same_origins = now == before
        origins = {"debian", "debian-security", *(f"apt:{name}" for name, _ in now.items() & before.items())}
        self._pins = [it for it in (old.packages if old else ()) if it.origin in origins]

    def packages(self, use: str, cpu: Cpu, names: Sequence[str], heavy: bool, others: bool) -> list[Package]:
        table, sets = system().debian, self._sets
        skip = table["unneeded"] if heavy else (*table["unneeded"], *table["heavy"])
        # Either is an `awk`. Which one an old pin brought along must not decide what a set holds.
        skip = (*skip, "gawk") if "mawk" in names else skip
        fitting = [it for it in self._pins if debian.fits(it, cpu) and (others or "apt:" not in it.origin)]
        own = [pin for pin in fitting if use in pin.uses]
        is_known = sets.knows_requirements and self._same_origins and {*names} <= {pin.name for pin in own}
        if is_known and not sets.upgrades(found := reached(names, own, skip)):
            return found
        # A new set starts from the other sets' pins, since one sandbox holds several sets.
        found = self._archive.resolve(cpu, names, skip, [*fitting, *own], others)
        return self._archive.resolve(cpu, names, skip, (), others) if sets.upgrades(found) else found

    def lock(
        self, use: str, cpu: Cpu, names: Iterable[str], heavy: bool = False, others: bool = False
    ) -> None:
        packages = self.packages(use, cpu, list(names), heavy, others)
        present = {package.name for package in packages}
        for package in packages:
            requires = tuple(name for name in package.requires if name in present)
            self._sets.add(use, [package.model_copy(update={"requires": requires})])


def lock_debian(
    definition: Definition,
    images: dict[Cpu, Resolved],
    sources: list[Source],
    recipes: Recipes,
    archive: debian.Archive,
    sets: Sets,
    programs: Sequence[Program] = (),
) -> None:
    table, locker = system().debian, _Locker(definition, archive, sets)
    for target, image in () if definition.base else images.items():
        runtimes = [recipes.get(name).runtime for name in image]
        usual = [*table["minimal"]]
        usual += [*table["shell"], *table["training"]] if definition.profile == "training" else []
        usual += _COMPILERS if definition.compilers or any(runtime.nvcc for runtime in runtimes) else ()
        asked = {*definition.debian_names(), *(name for it in runtimes for name in it.system_packages)}
        own = sorted(asked - {*usual})
        # Heavy packages such as perl come only with what the user or a recipe asks for.
        use = Use.image(target)
        heavy = own and any(it.name in table["heavy"] for it in locker.packages(use, target, own, True, True))
        locker.lock(use, target, [*usual, *own], bool(heavy), others=True)
    compiled_for = definition.platforms if programs else {cpu for it in sources for cpu in it.platforms}
    for host in CPUS:
        locker.lock(Use.tools(host), host, table["tools"])
        locker.lock(Use.bootstrap(host), host, table["bootstrap"])
        if definition.platforms != (host,):
            locker.lock(Use.emulator(host), host, table["emulator"])
        for target in compiled_for:
            compiler = "g++" if host == target else f"g++-{target.replace('_', '-')}-linux-gnu"
            tools = [*table["compiler"], *table["shell"], compiler]
            locker.lock(Use.compiler(host, target), host, tools)
            locker.lock(Use.compiler(host, target), target, table["target-libraries"])
        for source in sources:
            use = Use.build_tools(host, source.name)
            has_cmake = any(it.name == "cmake" and use in uses for it, uses in sets.found.values())
            if source.git or has_cmake or any(it.git for it in recipes.get(source.name).build.downloads):
                locker.lock(use, host, ["git"])
        for program in programs:
            tools = [*build_systems()[program.build]["tools"], *(["git"] if program.git else [])]
            locker.lock(Use.program_tools(host, program.name), host, tools, program.build == "autotools")
    for source in sources:
        if wanted := recipes.get(source.name).build.system_packages:
            (target,) = source.platforms
            locker.lock(Use.build(target, source.name), target, wanted, heavy=True, others=True)
    for name, spec in definition.programs.items():
        # A program that it needs is in its sandbox, and so are the libraries which that one loads.
        needed = [*spec.needs]
        for other in needed:
            needed += [it for it in definition.programs[other].needs if it not in needed]
        wanted = (
            *spec.build_packages,
            *(n for it in (name, *needed) for n in definition.programs[it].system_packages),
        )
        for target in definition.platforms if wanted else ():
            locker.lock(Use.program(target, name), target, wanted, heavy=True, others=True)


def date_pins(sets: Sets, archive: debian.Archive) -> tuple[tuple[Package, ...], str]:
    """All the packages, and the lock's date in Debian's snapshot archive.

    Old pins are found there only at the date when they were made. So while one stays, the lock keeps its
    date, and each new pin gets a date of its own.
    """
    packages, old = sets.packages(), sets.old
    dates = {it.sha256: it.snapshot for it in (old.packages if old else ()) if it.origin.startswith("debian")}
    debs = [package for package in packages if package.origin.startswith("debian")]
    main = old.stack.debian_snapshot if old and any(dates.get(it.sha256) == "" for it in debs) else ""
    main = (
        main or min((dates[it.sha256] for it in debs if it.sha256 in dates), default="") or archive.snapshot
    )

    def dated(package: Package) -> Package:
        date = dates.get(package.sha256)
        if date is None:
            date = archive.snapshot
        return package.model_copy(update={"snapshot": "" if date == main else date})

    return tuple(dated(it) if it.origin.startswith("debian") else it for it in packages), main
