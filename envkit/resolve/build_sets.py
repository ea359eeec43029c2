"""What each source is built with: Python packages, and what its build would download."""

import fnmatch
import logging
from collections.abc import Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit.diagnose.finding import is_allowed
from envkit.model import build_needs
from envkit.model.fields import requirement_name
from envkit.model.lock import Source, Use
from envkit.model.platforms import CPUS, Cpu
from envkit.plan.compiles import RUST_BACKENDS
from envkit.resolve import build_downloads, conda
from envkit.resolve.build_recipes import names_in
from envkit.resolve.python import PythonResolver, Resolved
from envkit.resolve.sets import Sets
from envkit.resolve.sources import survey_source
from envkit.resolve.system import system
from envkit.resolve.uv import Request
from envkit.support import progress
from envkit.support.errors import InputError

log = logging.getLogger(__name__)


def lock_build(source: Source, cpu: Cpu, image: Resolved, resolver: PythonResolver, sets: Sets) -> Source:
    use, tool_uses = Use.build(cpu, source.name), {host: Use.build_tools(host, source.name) for host in CPUS}
    needs = []
    preferences = resolver.preferences(use, *tool_uses.values())
    resolved = _resolve_build(resolver, source, cpu, image, preferences)
    for name, found in resolved.items():
        if isinstance(found, Source):
            if not isinstance(image.get(name), Source) or name == source.name:
                raise InputError(
                    f"{source.name} needs {name} to build, and {name} has no wheel for {cpu}.",
                    remedy=f"Add {name} to `dependencies`, so that envkit builds it first.",
                    cause="no-wheel-for-platform",
                )
            needs.append(name)
        elif name in system().python["native-tools"]:
            for host, tool_use in tool_uses.items():
                native = resolver.wheel(name, host, SpecifierSet(f"=={found.version}"), found.origin)
                sets.add(tool_use, [native or found])
        else:
            sets.add(use, [found])
    source = source.model_copy(update={"platforms": (cpu,), "needs": tuple(needs)})
    recipe, downloader = resolver.recipes.get(source.name), resolver.downloader
    build_downloads.lock_downloads(source, recipe.build.downloads, downloader, sets)
    survey = survey_source(source, resolver.recipes.stated(source.name), downloader)
    if RUST_BACKENDS.intersection(resolved):
        channel = conda.Channel(downloader, resolver.definition.exclude_newer, resolver.glibc)
        build_downloads.lock_rust(source, cpu, channel, sets)
        build_downloads.lock_crates(source, survey.crates if survey else (), downloader, sets)
    if not (survey and survey.has_kernels and source.toolchain == "cuda"):
        return source
    switches = [it for it in survey.cuda_switches if it.partition("=")[0] not in recipe.build.env]
    is_off = switches and switches[0].startswith("-D") and not recipe.build.cmake_defines()
    is_news = is_off and cpu == resolver.definition.platforms[0]
    if is_news and not is_allowed(resolver.definition.allow, "built-without-kernels", [source.name]):
        log.warning(
            "%s leaves out its CUDA code by default. Put this in packages/%s/recipe.toml:\n[build]\n%s",
            *(source.name, source.name, build_needs.switch_line(switches[0])),
        )
    return source.model_copy(update={"has_kernels": True, "cuda_switches": tuple(switches)})


def _resolve_build(
    resolver: PythonResolver, source: Source, cpu: Cpu, image: Resolved, preferences: Mapping[str, str]
) -> Resolved:
    """Apart from the image's pins, so that moving an unrelated one recompiles nothing."""
    table, recipe, solver = system().python, resolver.recipes.get(source.name).build, resolver.solver(cpu)
    has_torch = "torch" in image or "torch" in solver.provided
    usual = (*table["build"], *(table["torch-build"] if has_torch and source.toolchain == "cuda" else ()))
    patterns = (*table["match-runtime"], *map(canonicalize_name, recipe.match_runtime))
    matched = {
        name: f"{name}=={found.version}"
        for name, found in image.items()
        if isinstance(found, Source) or any(fnmatch.fnmatch(name, pattern) for pattern in patterns)
    }
    # The locked torch wins over whatever a source asks for, as does a library that the user forced.
    forced = {"torch", *map(requirement_name, resolver.definition.override_dependencies)}
    overrides = [pin for name, pin in matched.items() if name in forced] + list(solver.provided)
    requirements = [*usual, *source.build_requires, *recipe.requires, *recipe.match_runtime]
    backends = build_needs.needs().backends
    requirements += [it for name in sorted(names_in(requirements)) for it in backends.get(name, ())]
    request = Request(
        cpu,
        requirements,
        list(matched.values()),
        overrides,
        resolver.definition.exclude_dependencies,
        preferences,
        f"The build requirements of {source.name}",
    )
    fit = resolver.cuda_fit(cpu, solver.pins)
    try:
        with progress.step(f"Resolving what builds {source.name} for {cpu}"):
            pins = solver.pins(request)
            if not has_torch and "torch" not in solver.named.locked:
                pins = fit.fit_torch(request, pins, SpecifierSet())
            pins = fit.fit_toolkit(replace(request, preferences={**preferences, **_versions(image)}), pins)
        return solver.files(pins)
    except InputError as error:
        remedy = f"State them in `[metadata] build-requires` of packages/{source.name}/recipe.toml."
        raise InputError(error.message, remedy=remedy, cause=error.cause) from None


def _versions(resolved: Resolved) -> dict[str, str]:
    return {name: found.version for name, found in resolved.items()}
