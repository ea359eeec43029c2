"""Faults between packages: recipes' rules, and files installed twice."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit.diagnose.audit import ownership
from envkit.diagnose.refusals.cuda_faults import nearest_toolkit
from envkit.diagnose.refusals.overlaps import overlaps
from envkit.diagnose.refusals.refusal import Refusal
from envkit.diagnose.refusals.wheel_contents import Contents
from envkit.model.cuda import capability, component, toolkit_of
from envkit.model.lock import Lock, Package, Settings
from envkit.model.platforms import Cpu
from envkit.model.recipe import Rule
from envkit.store.downloads import Downloader
from envkit.support.errors import InputError

_ONE_PER_PROCESS = re.compile(r"/(libnccl|libcudnn)\.so\.\d+$")


def _admits(specifier: str, version: str) -> bool:
    return not specifier or SpecifierSet(specifier).contains(version, prereleases=True)


def rule_faults(lock: Lock, cpu: Cpu) -> Iterator[Refusal]:
    versions = lock.python_versions(cpu)
    compiled = {source.name for source in lock.sources_for(cpu)}
    provided = lock.bases[cpu].provided if cpu in lock.bases else {}
    for name, recipe in lock.recipes.items():
        for rule in recipe.rules if name in versions else ():
            if rule.wheel_only and (name in compiled or name in provided):
                continue
            if _admits(rule.when, versions[name]):
                for problem, change, others in _breaches(name, rule, versions, lock.stack):
                    escape = f", or use a {name} that is not {rule.when}" if rule.when else ""
                    message = f"{name} {versions[name]} {problem}. {rule.reason}"
                    yield Refusal(
                        message, remedy=f"{change}{escape}.", cause=rule.cause, packages=[name, *others]
                    )


def _breaches(
    name: str, rule: Rule, versions: Mapping[str, str], stack: Settings
) -> Iterator[tuple[str, str, list[str]]]:
    """Each problem, the change that mends it, and the other packages that it involves."""

    def matching(text: str) -> str:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise InputError(f"The recipe of {name}: rules: '{text}' is no requirement.") from None
        other = canonicalize_name(requirement.name)
        return other if other in versions and _admits(str(requirement.specifier), versions[other]) else ""

    cuda = stack.cuda
    if old := [it for it in stack.gpus if rule.oldest_gpu and capability(it) < capability(rule.oldest_gpu)]:
        yield f"does not work on {old[0]}", f"Remove {', '.join(old)} from `gpus`", []
    # torch requires the runtime of exactly the toolkit that it was built with.
    runtimes = [toolkit_of(*it) for it in versions.items() if component(it[0]) == "nvidia-cuda-runtime"]
    if rule.cuda_of_torch and runtimes and str(runtimes[0]) != cuda:
        yield f"needs torch's CUDA, {runtimes[0]}", f'Set `cuda = "{runtimes[0]}"`', []
    if not _admits(rule.cuda, cuda):
        other = nearest_toolkit(cuda, lambda toolkit: _admits(rule.cuda, toolkit))
        change = f'Set `cuda = "{other}"`' if other else f"Remove {name}"
        yield f"does not work with CUDA {cuda}", change, []
    for text in rule.conflicts:
        if other := matching(text):
            bound = re.fullmatch(r"[\w.-]+\s*>=\s*([\w.]+)", text)
            change = f'Add "{other}<{bound[1]}" to `constraint-dependencies`' if bound else f"Remove {text}"
            yield f"conflicts with {other} {versions[other]}", change, [other]
    if rule.needs_one_of and not any(map(matching, rule.needs_one_of)):
        # Of builds for several CUDA majors, the stack's is the one to add.
        best = max(rule.needs_one_of, key=lambda text: f"cu{cuda.partition('.')[0]}" in text)
        pinned = f"{best}=={versions[name]}" if best in rule.same_version else best
        yield f"needs {' or '.join(rule.needs_one_of)}", f'Add "{pinned}" to `dependencies`', []
    public = versions[name].partition("+")[0]
    for other in map(matching, rule.same_version):
        if other and not _admits(f"=={public}", versions[other]):
            yield (
                f"differs from {other} {versions[other]}",
                f'Add "{other}=={public}" to `dependencies`',
                [other],
            )


def ownership_faults(wheels: Mapping[Package, Contents], downloader: Downloader) -> Iterator[Refusal]:
    for overlap in overlaps(wheels, downloader):
        if not overlap.reason:
            first, second = names = sorted((overlap.kept.name, overlap.dropped.name))
            yield Refusal(
                f"{overlap.message} One of them would run with the other's.",
                remedy=f"Keep one: put {first} or {second} in `exclude-dependencies`.",
                cause=ownership.CAUSE,
                packages=names,
            )
    carriers: dict[str, set[str]] = defaultdict(set)
    for wheel, contents in wheels.items():
        for found in filter(None, map(_ONE_PER_PROCESS.search, contents.files)):
            carriers[found[1]].add(wheel.name)
    for library, owners in carriers.items():
        if len(owners) > 1:
            # NVIDIA's own wheel is the one to keep, so it comes last.
            names = sorted(owners, key=lambda name: (name.startswith("nvidia-"), name))
            yield Refusal(
                f"{' and '.join(names)} each carry a {library}, and a process can load only one.",
                remedy="Keep the one that torch requires, and put the other in `exclude-dependencies`.",
                cause=ownership.CAUSE,
                packages=names,
            )
