"""The Python packages that each source is built with."""

import fnmatch
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit.model.fields import requirement_name
from envkit.model.lock import Source, Use
from envkit.model.platforms import CPUS, Cpu
from envkit.resolve.python import PythonResolver, Resolved
from envkit.resolve.sets import Sets
from envkit.resolve.system import system
from envkit.resolve.uv import Request
from envkit.support import progress
from envkit.support.errors import InputError


def lock_build(source: Source, cpu: Cpu, image: Resolved, resolver: PythonResolver, sets: Sets) -> Source:
    use, tool_uses = Use.build(cpu, source.name), {host: Use.build_tools(host, source.name) for host in CPUS}
    needs = []
    preferences = resolver.preferences(use, *tool_uses.values())
    for name, found in _resolve_build(resolver, source, cpu, image, preferences).items():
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
    return source.model_copy(update={"platforms": (cpu,), "needs": tuple(needs)})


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
    requirements += _backend_programs(requirements)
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


def _backend_programs(requirements: Iterable[str]) -> list[str]:
    backends = tomllib.loads(Path(__file__).with_name("build_backends.toml").read_text())
    names = {canonicalize_name(re.split(r"[^\w.-]", text.strip())[0]) for text in requirements}
    return [program for backend, programs in backends.items() if backend in names for program in programs]


def _versions(resolved: Resolved) -> dict[str, str]:
    return {name: found.version for name, found in resolved.items()}
