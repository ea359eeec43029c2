"""Writes the part of a recipe that a package's own files imply. What a recipe states wins."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from packaging.utils import canonicalize_name

from envkit.diagnose.refusals.wheel_code import starts_nvcc
from envkit.diagnose.refusals.wheel_contents import read_contents, read_wheel
from envkit.formats.wheel import read_metadata
from envkit.model.build_needs import is_product, needs
from envkit.model.definition import Definition
from envkit.model.lock import Package, Source
from envkit.model.platforms import Cpu
from envkit.model.recipe import Recipe, Runtime
from envkit.resolve import index_files
from envkit.resolve.build_survey import Survey
from envkit.resolve.file_choice import FileChoice
from envkit.resolve.recipes import Recipes
from envkit.resolve.sources import survey_source
from envkit.store.downloads import Downloader

log = logging.getLogger(__name__)

_NATIVE = re.compile(r"\.(so(\.\d+)*|cubin|fatbin|ptx)$")
_INCIDENTAL = 0.02
"""Up to this share of an indirect dependency's files, kernels are taken for an optional feature."""


def names_in(requirements: Iterable[str]) -> set[str]:
    """A source's own list may hold texts that are no valid requirements."""
    return {canonicalize_name(re.split(r"[^\w.-]", text.strip())[0]) for text in requirements}


class Inference:
    def __init__(
        self, definition: Definition, recipes: Recipes, downloader: Downloader, held: Collection[str]
    ) -> None:
        """`held` are the packages of a finished lock, which has their recipes already."""
        self._held = held
        self._definition, self._recipes, self._downloader = definition, recipes, downloader
        self._seen: set[tuple[Cpu, str, str, bool]] = set()

    def learn(
        self, images: Mapping[Cpu, Mapping[str, Package | Source]], files: Callable[[Cpu], FileChoice]
    ) -> bool:
        """Adds to the recipes. True if the images must be resolved again, to follow them."""
        again = False
        for cpu, image in images.items():
            for name, found in image.items():
                key = (cpu, name, found.version, isinstance(found, Source))
                if key in self._seen or name in self._held:
                    continue
                self._seen.add(key)
                if isinstance(found, Source):
                    everywhere = all(isinstance(other.get(name), Source) for other in images.values())
                    implied = self._of_source(found, "" if everywhere else f"; platform_machine == '{cpu}'")
                    again |= bool(implied and implied["runtime"]["requires"])
                    self._recipes.imply(name, Recipe.model_validate(implied))
                elif found.filename.endswith("-any.whl") and self._has_only_kernel_sources(found):
                    again |= self._supply_kernels(found, files(cpu))
        return again

    def _has_only_kernel_sources(self, wheel: Package) -> bool:
        """It also warns of a wheel that has nothing at all."""
        paths = read_contents([wheel], self._downloader)[wheel].files
        if not paths and not read_wheel(wheel, self._downloader, read_metadata).get_all("Requires-Dist"):
            log.warning(
                "%s %s is a placeholder: its wheel holds no module, so whatever imports it will not work. "
                "If you need it, give `sources.%s` the index or the repository that has the real one.",
                *(wheel.name, wheel.version, wheel.name),
            )
        if self._recipes.stated(wheel.name).runtime.nvcc is not None or any(map(_NATIVE.search, paths)):
            return False
        kernels = sum(path.endswith(".cu") and is_product(path) for path in paths)
        is_asked_for = wheel.name in names_in(self._definition.dependencies)
        return kernels > (0 if is_asked_for else _INCIDENTAL * len(paths))

    def _supply_kernels(self, wheel: Package, files: FileChoice) -> bool:
        """True if its source is to replace it. A wheel that is locked already stays."""
        is_kept = any(
            isinstance(it, Package) and it.sha256 == wheel.sha256 for it in files.kept_files(wheel.name)
        )
        if not is_kept and self._source_compiles(wheel, files):
            log.info("The wheel of %s has only the source of its kernels, so envkit compiles it.", wheel.name)
            self._recipes.without_wheel.add(wheel.name)
            return True
        if not self._recipes.get(wheel.name).runtime.nvcc and starts_nvcc(self._downloader, wheel):
            log.info("%s compiles its kernels as it runs, so the image keeps its compilers.", wheel.name)
            self._recipes.imply(wheel.name, Recipe(runtime=Runtime(nvcc=True)))
        return False

    def _source_compiles(self, wheel: Package, files: FileChoice) -> bool:
        if wheel.origin in ("url", "local"):
            return False
        if not (link := index_files.best_file(files.links(wheel.origin, wheel.name), wheel.version, {})):
            return False
        archive = files.lock_file(wheel.origin, link)
        source = Source(
            name=wheel.name, version=wheel.version, platforms=(), archive=archive, toolchain="cuda"
        )
        found = survey_source(source, Recipe(), self._downloader)
        return bool(found and found.has_kernels and found.compiles)

    def _of_source(self, source: Source, marker: str) -> dict[str, Any]:
        stated = self._recipes.stated(source.name)
        if not (found := survey_source(source, stated, self._downloader)):
            return {}
        tools = [needs().modules[module] for module in found.modules if module in needs().modules]
        tools += ["cmake", "ninja"] if found.uses_cmake else []
        declared = names_in([*source.build_requires, *stated.build.requires])
        build = [tool for tool in tools if tool not in declared] + ["cmake<4"] * found.needs_cmake_3
        runtime: list[str] = []
        if source.toolchain == "cuda" and found.compiles:
            libraries, runtime = self._libraries(found)
            build += libraries
        present = names_in([*(it for it in source.requires_dist if ";" not in it), *stated.runtime.requires])
        only_copies_kernels = found.has_kernels and not found.compiles and source.toolchain == "cuda"
        return {
            "build": {
                "requires": build,
                "env": found.variables,
                "downloads": found.downloads,
            },
            "runtime": {
                "requires": [name + marker for name in runtime if name not in present],
                "nvcc": only_copies_kernels or None,
            },
        }

    def _libraries(self, found: Survey) -> tuple[list[str], list[str]]:
        """What a CUDA source is built against, and what it then loads."""
        is_extension = "torch" in found.modules
        # A base image's torch comes with libraries of its own.
        usual_are_there = is_extension or bool(self._definition.provided)
        lacking = [it for it in needs().libraries if not (it.with_torch and usual_are_there)]
        cuda = str(self._definition.cuda)
        build = [it.requirement(cuda) for it in lacking if any(map(it.has, found.names))]
        runtime = [it.requirement(cuda) for it in lacking if any(map(it.is_loaded, found.names))]
        return build, runtime + ["torch"] * is_extension
