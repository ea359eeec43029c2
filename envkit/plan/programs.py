"""How each of the definition's `[programs]` is built, and so what its files depend on."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from envkit.in_image.common import layout
from envkit.in_image.compiling.build_program import PREFIX, ProgramJob
from envkit.model.lock import Lock, Program, Source, Use
from envkit.model.platforms import Cpu
from envkit.model.recipe import Build
from envkit.plan import compiles, parts
from envkit.support.errors import InputError
from envkit.support.files import sha256_json

_MEMORY_PER_JOB = {"c": 1.0, "cuda": Build().memory_per_job}


@dataclass(frozen=True)
class ProgramBuild(compiles.Compile):
    """Its `source` has the program's archive or repository, and `needs` names other programs' parts."""

    command: ClassVar[tuple[str, ...]] = compiles.run_module("build_program")
    output: ClassVar[str] = "*.tar"


def plan_programs(lock: Lock, target: Cpu, host: Cpu) -> tuple[ProgramBuild, ...]:
    """Each comes after those that it needs."""
    programs = {program.name: program for program in lock.programs}
    planned: dict[str, ProgramBuild] = {}
    try:
        for name in graphlib.TopologicalSorter(
            {name: p.needs for name, p in programs.items()}
        ).static_order():
            if name not in programs:
                raise InputError(f"A program needs '{name}', which is not one of the lock's programs.")
            planned[name] = _plan(lock, programs[name], target, host, planned)
    except graphlib.CycleError as error:
        raise InputError(f"These programs need each other to build: {', '.join(error.args[1])}.") from None
    return tuple(planned.values())


def _all_needs(lock: Lock, program: Program) -> list[Program]:
    """Also what those need in turn, since their libraries link to it."""
    direct = [other for other in lock.programs if other.name in program.needs]
    names = {needed.name for other in direct for needed in (other, *_all_needs(lock, other))}
    return [other for other in lock.programs if other.name in names]


def _plan(
    lock: Lock, program: Program, target: Cpu, host: Cpu, earlier: Mapping[str, ProgramBuild]
) -> ProgramBuild:
    part, needs = parts.program_part(program), _all_needs(lock, program)
    needed_parts = [parts.program_part(other) for other in needs]
    # Not validated, since the part's name is deliberately one that no Python package can have.
    source = Source.model_construct(
        name=part.name,
        version=part.version,
        platforms=(target,),
        archive=program.archive,
        git=program.git,
        subdirectory=program.subdirectory,
        toolchain=program.toolchain,
        needs=tuple(needed.name for needed in needed_parts),
    )
    base = compiles.providing_base(lock, target, host)
    uses = (
        Use.program(target, program.name),
        Use.compiler(host, target),
        Use.program_tools(host, program.name),
    )
    # It links to the very NCCL and CUDA libraries that it will load in the image.
    image_wheels = lock.select(Use.image(target), "wheel") if program.toolchain == "cuda" else []
    nvidia = [wheel for wheel in image_wheels if parts.is_cuda_library(wheel)]
    toolchain = compiles.toolchain_root(lock, target, host, base, uses, nvidia, program.toolchain)
    root = parts.RootPlan((*toolchain.parts, *needed_parts), toolchain.finish)

    env = compiles.environment(lock, source, target, host, base) | _variables(target, host)
    cross_options = [f"--build={host}-linux-gnu", f"--host={target}-linux-gnu"]
    configuring_for_other_cpu = program.build == "autotools" and host != target
    job = ProgramJob(
        subdirectory=program.subdirectory,
        patches=[],
        env=env | compiles.ccache_variables(root, {}),
        memory_per_job=_MEMORY_PER_JOB[program.toolchain],
        build=program.build,
        options=[*(cross_options if configuring_for_other_cpu else []), *program.options],
        install=dict(sorted(program.install.items())),
    )
    facts = compiles.common_facts(lock, source, target, host, {it.name: it for it in earlier.values()})
    facts["options"] = compiles.Input(program.build, sha256_json([job["options"], job["install"]]))
    return ProgramBuild(source, root, job, facts)


def _variables(target: Cpu, host: Cpu) -> dict[str, str]:
    libraries = (f"{PREFIX}/lib", f"{PREFIX}/share", f"/usr/lib/{target}-linux-gnu", "/usr/lib", "/usr/share")
    return {
        "PKG_CONFIG_LIBDIR": ":".join(f"{folder}/pkgconfig" for folder in libraries),
        "LIBRARY_PATH": f"{PREFIX}/lib",
        # The sandbox has no loader cache. The linker, and the test programs of `configure`, search here.
        "LD_LIBRARY_PATH": f"{PREFIX}/lib:{layout.CUDA_HOME}/lib64",
        # Keeps autogen.sh from running configure without the options.
        "NOCONFIGURE": "1",
        # A cross compiler does not look under /usr/local on its own.
        **({"CPATH": f"{PREFIX}/include", "LDFLAGS": f"-L{PREFIX}/lib"} if host != target else {}),
    }
