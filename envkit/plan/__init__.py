"""From a lock to what must be done. The built-in builder and the renderers all read this one plan."""

from dataclasses import dataclass

from envkit.model.image_info import ImageInfo
from envkit.model.lock import File, Lock
from envkit.model.platforms import Cpu
from envkit.plan.compiles import Compile, plan_compiles
from envkit.plan.image import image_info, plan_image
from envkit.plan.parts import Part, RootPlan, emulator_parts, tool_parts
from envkit.plan.programs import plan_programs

__all__ = ["Compile", "Part", "Plan", "RootPlan", "make_plan"]


@dataclass(frozen=True)
class Plan:
    target: Cpu
    host: Cpu
    info: ImageInfo
    root: RootPlan
    compiles: tuple[Compile, ...]
    """Each comes after those that it needs."""
    tools: tuple[Part, ...]
    """What the host runs: the sandbox, the Python that writes bytecode, and the emulator."""
    programs: tuple[Compile, ...] = ()
    """The builds of the definition's `[programs]`. Each comes after those that it needs."""

    @property
    def builds(self) -> tuple[Compile, ...]:
        """All that is built from source: wheels and programs."""
        return (*self.compiles, *self.programs)

    @property
    def image(self) -> tuple[Part, ...]:
        return self.root.parts

    def downloads(self) -> list[File]:
        """Every file that a build from nothing needs. Git sources are not files: see `Compile.source`."""
        parts = (*self.tools, *self.image, *(part for job in self.builds for part in job.root.parts))
        files = [*(part.package for part in parts), *(job.source.archive for job in self.builds)]
        files = [file for file in files if file and file.origin != "registry"]
        files += [layer for part in parts for layer in part.layers]
        return list({file.sha256: file for file in files if file}.values())


def make_plan(lock: Lock, target: Cpu, host: Cpu) -> Plan:
    info = image_info(lock, target)
    tools = (*tool_parts(lock, host), *emulator_parts(lock, host, target))
    compiles, programs = plan_compiles(lock, target, host), plan_programs(lock, target, host)
    compiles = tuple(job for job in compiles if not job.source.is_left_out)
    return Plan(target, host, info, plan_image(lock, info), compiles, tools, programs)
