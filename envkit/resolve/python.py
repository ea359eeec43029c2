"""Python packages for each CPU: those of the image, and those that each source is built with."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit.model import cuda as cuda_table
from envkit.model.definition import Definition
from envkit.model.fields import requirement_name
from envkit.model.lock import Package, Use
from envkit.model.platforms import CPUS, Cpu
from envkit.model.requirement_chains import requirement_graph
from envkit.resolve import index_files
from envkit.resolve.build_recipes import Inference
from envkit.resolve.cpu_solver import CpuSolver
from envkit.resolve.cuda_fit import CudaFit
from envkit.resolve.file_choice import FileChoice, users_bounds
from envkit.resolve.going_back import held_back, solve_without_dodging
from envkit.resolve.holds import Holds
from envkit.resolve.kept_pins import KeptPins
from envkit.resolve.kept_pins import Resolved as Resolved
from envkit.resolve.recipes import Recipes
from envkit.resolve.torch_followers import follow_torch
from envkit.resolve.uv import Pin, Request, Uv
from envkit.store.downloads import Downloader
from envkit.support import parallel, progress
from envkit.support.errors import InputError
from envkit.support.once import Once

log = logging.getLogger(__name__)

_WORTH_A_LINE = 3
"""A resolution that takes more seconds than this is reported in logs too."""


@dataclass
class PythonResolver:
    definition: Definition
    python: str
    glibc: str
    uv: Uv
    recipes: Recipes
    downloader: Downloader
    kept: KeptPins

    def __post_init__(self) -> None:
        definition, recipes, downloader = self.definition, self.recipes, self.downloader
        kept, self.old = self.kept, self.kept.lock
        self._files: dict[Cpu, FileChoice] = {}
        self._solvers: dict[Cpu, CpuSolver] = {}
        self._held = {name for cpu in definition.platforms for name in kept.held(cpu)}
        self._inference = Inference(definition, recipes, downloader, self._held)
        once = Once()
        for cpu in CPUS:
            ranks = index_files.supported_tags(self.python, cpu, self.glibc)
            files = FileChoice(definition, cpu, ranks, self.uv.origins, recipes, downloader, kept, once)
            self._files[cpu] = files
            self._solvers[cpu] = CpuSolver(
                definition, self.python, self.glibc, self.uv.apart(), files, recipes, downloader, kept
            )

    def solver(self, cpu: Cpu) -> CpuSolver:
        return self._solvers[cpu]

    def provide(self, versions: Mapping[str, str], cpu: Cpu | None = None) -> None:
        """From now on these packages are taken as installed, with all that they need."""
        for target in [cpu] if cpu else CPUS:
            self._solvers[target].provide(versions)

    def preferences(self, *uses: str) -> dict[str, str]:
        """The old lock's versions in those sets. For a CPU that it lacks, they are the other CPU's."""
        if self.old and not any(self.old.select(use) for use in uses[:1]):
            uses = (*uses, *(use.replace(new, old) for use in uses for new in CPUS for old in CPUS))
        versions = {p.name: p.version for p in self.kept.wheels if any(use in p.uses for use in uses)}
        if self.old and self.old.stack.cuda != self.definition.cuda:
            return {name: it for name, it in versions.items() if not cuda_table.toolkit_of(name, it)}
        return versions

    def images(self, cpus: Sequence[Cpu]) -> dict[Cpu, Resolved]:
        """Each CPU's image, resolved side by side, and again if its packages' files show more needs."""
        found = parallel.each(lambda cpu: self.image(cpu, Use.image(cpu)), cpus, len(cpus))
        images = dict(zip(cpus, found, strict=True))
        return self.images(cpus) if self._inference.learn(images, self._files.__getitem__) else images

    def image(self, cpu: Cpu, use: str) -> Resolved:
        definition, solver = self.definition, self._solvers[cpu]
        sources = sorted(self.kept.sources, key=lambda source: cpu in source.platforms)
        held = self.kept.held(cpu)
        request = Request(
            cpu,
            [*definition.dependencies, *(f"{name}=={found.version}" for name, found in held.items())],
            definition.constraint_dependencies,
            [*definition.override_dependencies, *solver.forced],
            definition.exclude_dependencies,
            {**self.preferences(use), **{it.name: it.version for it in sources}, **self.kept.start.versions},
            "The added packages" if self.kept.frozen else "The dependencies",
        )
        with solver.named.holding(held):
            return self._solve_image(request)

    def _solve_image(self, request: Request) -> Resolved:
        cpu, solver = request.cpu, self._solvers[request.cpu]
        with progress.step(f"Resolving for {cpu}") as step:
            solver.named.load(self._needed_before(cpu))
            if self.downloader.cache.offline:
                return self._fitted(request).image
            holds = solve_without_dodging(request, self._fitted, self._held)
            direct = set(map(requirement_name, self.definition.dependencies))
            for line in held_back(request, holds, direct, self.kept.upgrade):
                self._say(logging.INFO, f"Held back: {line}", cpu)
            if time.monotonic() - step.started > _WORTH_A_LINE:
                step.summary = f"Resolved {len(holds.image)} packages for {cpu}"
        return holds.image

    def _fitted(self, request: Request) -> Holds:
        """The files of a resolution that suits the stack's CUDA and its torch."""
        definition, cpu, solver = self.definition, request.cpu, self._solvers[request.cpu]
        fit, files = self.cuda_fit(cpu, self._with_implied), self._files[cpu]

        def with_torch(request: Request) -> list[Pin]:
            pins = self._with_implied(request)
            if "torch" in solver.named.locked or self._keeps_torch(request, pins):
                return pins
            return fit.fit_torch(request, pins, users_bounds(definition, "torch", cpu))

        pins = follow_torch(
            request, with_torch, files, solver.named.locked, solver.provided, definition.allow
        )
        pins = fit.fit_toolkit(request, pins)
        image = {
            name: found.model_copy(update={"requires": _required_by(name, pins)})
            for name, found in solver.files(pins).items()
        }
        self._warn_of_extras(
            [pin for pin in pins if pin.origin and isinstance(image[pin.name], Package)], cpu
        )
        return self.holds(image, cpu)

    def holds(self, image: Resolved, cpu: Cpu) -> Holds:
        return Holds(self.definition, self.python, image, self._files[cpu], self.downloader)

    def _warn_of_extras(self, pins: Sequence[Pin], cpu: Cpu) -> None:
        """Projects drop extras that have become needless, so this is no error, here or in pip."""
        requirements = map(Requirement, self.definition.dependencies)
        asked = {(canonicalize_name(it.name), canonicalize_name(e)) for it in requirements for e in it.extras}
        for pin in pins:
            for extra in pin.unknown_extras:
                if (pin.name, extra) in asked:
                    self._say(logging.WARNING, f"{pin.name} {pin.version} has no extra '{extra}'.", cpu)

    def _say(self, level: int, line: str, cpu: Cpu) -> None:
        """Once, though both CPUs may find it."""
        self._files[cpu].once.get(line, lambda: log.log(level, "%s", line))

    def _keeps_torch(self, request: Request, pins: Sequence[Pin]) -> bool:
        """While `cuda` stays, a locked torch stays, even one whose other CUDA the stack allows."""
        is_kept = any(pin.name == "torch" and request.preferences.get("torch") == pin.version for pin in pins)
        return is_kept and (self.old is None or self.old.stack.cuda == self.definition.cuda)

    def _needed_before(self, cpu: Cpu) -> set[str]:
        """What other packages required in the old lock. Loading their sources at once saves a round."""
        if not self.old or self._solvers[cpu].provided:
            return set()
        asked = {requirement_name(text) for text in self.definition.dependencies}
        graph = requirement_graph(self.old, cpu)
        needed = sorted(asked & graph.keys())
        for name in needed:
            needed += set(graph[name]).difference(needed)
        return set(needed) - asked

    def _implied(self, names: Iterable[str]) -> set[str]:
        """What recipes say that these packages need and do not declare. A held one has it already."""
        new = (name for name in names if name not in self._held)
        return {text for name in new for text in self.recipes.get(name).runtime.requires}

    def _needed(self, request: Request, pins: Sequence[Pin]) -> list[str]:
        """The pins that the request itself leads to, without those that only a wrong guess brought in."""
        pinned = {pin.name for pin in pins}
        needed = sorted(pinned.intersection(map(requirement_name, request.requirements)))
        for name in needed:
            required = {*_required_by(name, pins), *map(requirement_name, self._implied([name]))}
            needed += required.intersection(pinned).difference(needed)
        return needed

    def _with_implied(self, request: Request) -> list[Pin]:
        """The first guess at the implied requirements comes from the preferences, which saves a round."""
        solver = self._solvers[request.cpu]

        def solve(implied: set[str]) -> list[Pin]:
            return solver.pins(replace(request, requirements=[*request.requirements, *sorted(implied)]))

        implied = self._implied(request.preferences.keys() - solver.provided.keys())
        try:
            pins = solve(implied)
            is_good_guess = implied <= self._implied(self._needed(request, pins))
        except InputError:
            if not implied:
                raise
            is_good_guess = False
        if not is_good_guess:
            implied = set()
            pins = solve(implied)
        while more := self._implied(pin.name for pin in pins) - implied:
            implied |= more
            pins = solve(implied)
        owners: dict[str, list[str]] = {}
        for pin in pins:
            for text in self._implied([pin.name]):
                owners.setdefault(requirement_name(text), []).append(pin.name)
        return [pin._replace(required_by=(*pin.required_by, *owners.get(pin.name, ()))) for pin in pins]

    def cuda_fit(self, cpu: Cpu, solve: Callable[[Request], list[Pin]]) -> CudaFit:
        return CudaFit(str(self.definition.cuda), self._files[cpu], self.downloader, solve)

    def wheel(self, name: str, cpu: Cpu, allowed: SpecifierSet, origin: str = "pypi") -> Package | None:
        """The newest allowed wheel of one package, without its dependencies. An old pin comes first."""
        return self._files[cpu].newest_wheel(name, allowed, origin)


def _required_by(name: str, pins: Iterable[Pin]) -> tuple[str, ...]:
    return tuple(pin.name for pin in pins if name in pin.required_by and pin.name != name)
