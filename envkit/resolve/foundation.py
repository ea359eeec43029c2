"""Locks what lies under the Python packages: Python, conda's packages and the CUDA toolkit."""

import itertools
import logging
import re
import tomllib

from packaging.specifiers import SpecifierSet

from envkit.model import cuda
from envkit.model.definition import Definition
from envkit.model.lock import Package, Use
from envkit.model.platforms import CPUS, NAMES, Cpu
from envkit.model.stack import conda_name
from envkit.resolve import conda
from envkit.resolve.python import PythonResolver
from envkit.resolve.sets import Sets, reached
from envkit.resolve.system import system
from envkit.support import shipped
from envkit.support.errors import InputError

log = logging.getLogger(__name__)


def lock_python(wanted: str, channel: conda.Channel, sets: Sets) -> str:
    pythons = {cpu: sets.previous(Use.python(cpu), conda.ORIGIN) for cpu in CPUS}
    if not (sets.old and all(pythons.values()) and f"{sets.old.stack.python}.".startswith(f"{wanted}.")):
        pythons = channel.python(wanted)
    elif not sets.whole:
        spec = f"python =={sets.old.stack.python} *_cp*"
        pythons = {cpu: channel.install(cpu, [spec], pins) for cpu, pins in pythons.items()}
    for cpu, packages in pythons.items():
        sets.add(Use.python(cpu), packages)
    return next(package.version for package in pythons[CPUS[0]] if package.name == "python")


def lock_conda(definition: Definition, channel: conda.Channel, sets: Sets) -> None:
    specs = definition.conda_packages
    names, seconds = (
        [conda_name(spec) for spec in specs],
        tomllib.loads((shipped.DATA / "conda.toml").read_text()),
    )
    warnings = set()
    for cpu in definition.platforms if specs else ():
        pins = sets.previous(Use.conda(cpu), conda.ORIGIN)
        versions = {pin.name: pin.version for pin in pins}
        if sets.knows_requirements and all(conda.is_met(spec, versions) for spec in specs):
            packages = reached(names, pins)
        else:
            packages = channel.install(cpu, specs, pins)
        sets.add(Use.conda(cpu), packages)
        for name, (what, second) in itertools.product(names, seconds.items()):
            if found := [
                it.name for it in reached([name], packages) if re.fullmatch(second["names"], it.name)
            ]:
                warnings.add(
                    f"conda-packages: {name} brings a second {what} ({found[0]}). {second['effect']}"
                )
    for warning in sorted(warnings):
        log.warning("%s", warning)


def lock_toolkit(
    definition: Definition, keeps_nvcc: bool, resolver: PythonResolver, channel: conda.Channel, sets: Sets
) -> None:
    """nvcc is locked for each CPU that has one, so that either can build. Only a target's is required."""
    version = str(definition.cuda)
    toolkit = system().toolkit.get(version) or system().toolkit[version.partition(".")[0]]

    def from_channel(name: str, cpu: Cpu, kept: dict[str, Package]) -> Package | None:
        later = [it for it in cuda.table().toolkits if it[:2] == version[:2] and it > version]
        fitting = [version, *later] if name == toolkit.inspector else [version]
        old = kept.get(name.format(subdir=NAMES[cpu].conda))
        if old and ".".join(old.version.split(".")[:2]) in fitting:
            return old
        return next((found[0] for it in fitting if (found := channel.newest(cpu, [name], it))), None)

    def find(use: str, cpu: Cpu, names: tuple[str, ...]) -> list[Package] | None:
        if toolkit.origin == conda.ORIGIN:
            kept = {p.name: p for p in sets.previous(use, conda.ORIGIN)}
            found = [from_channel(name, cpu, kept) for name in names]
            return [package for package in found if package] if all(found) else None
        # nvcc's wheel accepts any version of its other parts, and a newer one writes PTX that it cannot read.
        bounds = {
            name: f">={version},<{int(version[:2]) + 1}" if name == toolkit.inspector else f"=={version}.*"
            for name in names
        }
        found = [resolver.wheel(name, cpu, SpecifierSet(bound)) for name, bound in bounds.items()]
        return [package for package in found if package] if all(found) else None

    programs = (*toolkit.nvcc, toolkit.inspector) if keeps_nvcc else toolkit.nvcc
    wanted = [(Use.nvcc(cpu), cpu, programs) for cpu in CPUS]
    wanted += [(Use.cuda(cpu), cpu, toolkit.cuda) for cpu in definition.platforms]
    for use, cpu, names in wanted:
        packages = find(use, cpu, names)
        if packages is None and cpu in definition.platforms:
            raise InputError(
                f"cuda: {toolkit.origin} has no whole CUDA {version} toolkit for {cpu} ({', '.join(names)}).",
                remedy="Choose another `cuda`, or move `exclude-newer`.",
                cause="nvcc-not-found",
            )
        sets.add(use, packages or ())
