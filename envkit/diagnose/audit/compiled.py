"""Faults of the wheels that envkit built, which only the finished wheel can show."""

import email
import mmap
import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envkit.diagnose.audit.inventory import Binary, Inventory
from envkit.diagnose.finding import Finding
from envkit.in_image.common import layout
from envkit.model.build_needs import switch_line
from envkit.model.fields import requirement_name
from envkit.model.lock import Lock, Source
from envkit.model.platforms import marker_environment
from envkit.model.recipe import Recipe

# A library may also be opened at run time, so its name counts wherever the file has it.
_CUDA_LIBRARY = re.compile(rb"lib(cuda|cudart|cublas\w*|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc)\.so")
_GPU_CODE = (".cubin", ".fatbin", ".ptx")


def compiled_findings(inventory: Inventory, lock: Lock) -> Iterator[Finding]:
    subject = inventory.subject
    site = subject.real(layout.site_packages(lock.stack.python))
    folders = {
        canonicalize_name(folder.rpartition("/")[2].partition("-")[0]): folder
        for folder in subject.glob(site, "*.dist-info")
    }
    for source in lock.sources_for(subject.cpu):
        if folder := folders.get(canonicalize_name(source.name)):
            if source.has_kernels and not _can_use_a_gpu(source.name, inventory, site, lock):
                yield Finding("built-without-kernels", "error", _no_kernels(source), folder, (source.name,))
            if missing := _missing_requirements(source, subject.read(f"{folder}/METADATA"), lock, inventory):
                message = (
                    f"{source.name} requires {', '.join(missing)}, which only building it showed, and the "
                    "lock lacks that. Add it to `dependencies`."
                )
                yield Finding("missing-requirement", "error", message, folder, (source.name,))


def _can_use_a_gpu(name: str, inventory: Inventory, site: str, lock: Lock) -> bool:
    def uses_cuda(binary: Binary) -> bool:
        if binary.facts.cubins or binary.facts.ptx:
            return True
        with (
            open(inventory.subject.host(binary.path), "rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return bool(_CUDA_LIBRARY.search(data))

    paths = inventory.records[site].get(name, {})
    binaries = [binary for binary in inventory.binaries if binary.owner == name]
    only_sources = not binaries and any(path.endswith(".cu") for path in paths)
    if lock.recipes.get(name, Recipe()).runtime.nvcc:
        return True
    if only_sources and lock.keeps_compilers(inventory.subject.cpu):
        return True
    return any(path.endswith(_GPU_CODE) for path in paths) or any(map(uses_cuda, binaries))


def _no_kernels(source: Source) -> str:
    found = f"The source of {source.name} has CUDA files, and its wheel has no GPU code."
    recipe = f"packages/{source.name}/recipe.toml"
    if source.cuda_switches:
        return f"{found} Put this in {recipe}:\n[build]\n{switch_line(source.cuda_switches[0])}"
    return (
        f"{found} Set the switch that its build reads under `[build.env]` in {recipe}, or if it compiles as "
        "it runs, `nvcc = true` under `[runtime]`."
    )


def _requirements(texts: list[str], environment: dict[str, str]) -> Iterator[Requirement]:
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if not requirement.marker or requirement.marker.evaluate(environment):
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


def _missing_requirements(source: Source, metadata: str, lock: Lock, inventory: Inventory) -> list[str]:
    """What locking knew of is left alone, and so is what the definition excludes or overrides."""
    cpu = inventory.subject.cpu
    environment, versions = marker_environment(cpu, lock.stack.python), lock.python_versions(cpu)
    known = {it.name for it in _requirements(list(source.requires_dist), environment)}
    if stated := lock.stack.requirements:
        known.update(stated.exclude_dependencies, map(requirement_name, stated.override_dependencies))
    # A base image has packages that the lock does not list.
    known.update(name for records in inventory.records.values() for name in records if name not in versions)
    built = _requirements(email.message_from_string(metadata).get_all("Requires-Dist", []), environment)
    return [
        f"{it.name}{it.specifier}"
        for it in built
        if it.name not in known
        and not (it.name in versions and it.specifier.contains(versions[it.name], prereleases=True))
    ]
