"""Refuses a stack that cannot work, before anything is compiled."""

import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from envkit.diagnose.causes import catalogue
from envkit.diagnose.drivers import DriverNeeds, verdict
from envkit.diagnose.finding import is_allowed, split_allowance
from envkit.diagnose.refusals import wheel_code
from envkit.diagnose.refusals.cuda_faults import family_faults, toolchain_faults, torch_faults
from envkit.diagnose.refusals.overlaps import overlaps
from envkit.diagnose.refusals.package_faults import ownership_faults, rule_faults
from envkit.diagnose.refusals.refusal import Refusal
from envkit.diagnose.refusals.torch_builds import label_faults
from envkit.diagnose.refusals.wheel_contents import Contents, read_contents
from envkit.model import cuda
from envkit.model.definition import Definition
from envkit.model.lock import Lock, Package, Use
from envkit.model.platforms import Cpu
from envkit.model.requirement_chains import chains
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.support import parallel, progress
from envkit.support.errors import EnvkitError
from envkit.support.wording import did_you_mean, some

log = logging.getLogger(__name__)

_Images = dict[Cpu, Callable[[], dict[Package, Contents]]]
"""For each image under review, a function that reads its wheels."""


class Added(NamedTuple):
    """Packages that were added to one image of a finished lock."""

    cpu: Cpu
    names: Collection[str]


def review_definition(definition: Definition) -> None:
    """Raises for what needs no resolution: the GPUs and the host compiler, against the toolkit."""
    for cause, _ in map(split_allowance, definition.allow):
        if cause not in catalogue():
            log.warning(
                "allow: '%s' is no cause that envkit knows.%s", cause, did_you_mean(cause, catalogue())
            )
    if definition.cuda:
        _refuse(toolchain_faults(definition.cuda, definition.gpus, definition.debian), definition.allow)


def review(lock: Lock, downloader: Downloader, added: Added | None = None) -> Lock:
    """Raises for the first fault that the stack does not allow. The result has its overlaps settled.

    With `added`, only the faults and the overlaps of those packages count.
    """

    def counts(*names: str) -> bool:
        return not added or any(name in added.names for name in names)

    def read(cpu: Cpu) -> dict[Package, Contents]:
        wheels = _wheels(lock, cpu)
        contents = read_contents([wheel for wheel in wheels if counts(wheel.name)], downloader)

        def read_if_possible(wheel: Package) -> None:
            # Whoever has the image may have no access to where its wheels came from.
            with contextlib.suppress(EnvkitError, FileNotFoundError):
                contents.update(read_contents([wheel], downloader))

        parallel.each(read_if_possible, [wheel for wheel in wheels if not counts(wheel.name)], CONNECTIONS)
        return contents

    cpus = [added.cpu] if added else lock.stack.platforms
    images: _Images = {cpu: functools.cache(functools.partial(read, cpu)) for cpu in cpus}
    if not added:
        _warn_of_unknown_packages(lock)
    with progress.step("Checking what the wheels hold"):
        faults = _faults(lock, downloader, images, counts("torch"))
        _refuse((fault for fault in faults if counts(*fault.packages)), lock.stack.allow)
        if not added:
            _refuse(_driver_faults(lock), lock.stack.allow)
        settled = _settle_overlaps(lock, downloader, images, counts)
    if added or not lock.stack.oldest_driver:
        for note in dict.fromkeys(note for cpu in cpus for note in _driver_notes(lock, cpu, counts)):
            log.warning("%s", note)
    return settled


def _warn_of_unknown_packages(lock: Lock) -> None:
    names = {package.name for package in lock.packages}
    names.update(name for cpu in lock.stack.platforms for name in lock.python_versions(cpu))
    for entry in lock.stack.allow:
        package = split_allowance(entry)[1]
        if ":" in entry and package not in names:
            log.warning("allow: the stack has no package '%s'.%s", package, did_you_mean(package, names))


def _faults(lock: Lock, downloader: Downloader, images: _Images, new_torch: bool) -> Iterator[Refusal]:
    """Lazy, and torch comes first: it reads one wheel, and its faults explain most of the others."""
    for find in (_torch_faults, _version_faults) if new_torch else (_version_faults,):
        for cpu in images:
            yield from _with_chains(find(lock, cpu, downloader), lock, cpu)
    for cpu, contents in images.items():
        yield from _with_chains(ownership_faults(contents(), downloader), lock, cpu)


def _driver_faults(lock: Lock) -> Iterator[Refusal]:
    stack = lock.stack
    for cpu in stack.platforms:
        if not (found := verdict(DriverNeeds.of(stack, cpu), stack.oldest_driver)):
            continue
        message = f"{found.message} conda-forge has no {cpu} compatibility libraries for that driver."
        if found.severity == "warning":
            log.warning("[%s] %s", found.cause, message)
            continue
        other = cuda.cuda_of_driver(stack.oldest_driver) and cuda.default_toolkit(stack.oldest_driver)
        change = f'Set `cuda = "{other}"` and use packages for it' if other else "Use a newer driver"
        remedy = f"{change}, or raise `driver` if your machines allow."
        yield Refusal(message, remedy=remedy, cause=found.cause, cuda=other)


def _with_chains(faults: Iterable[Refusal], lock: Lock, cpu: Cpu) -> Iterator[Refusal]:
    for fault in faults:
        lines = [_chain(lock, cpu, name) for name in fault.packages]
        fault.message = "\n".join([fault.message, *filter(None, lines)])
        yield fault


def _chain(lock: Lock, cpu: Cpu, name: str) -> str:
    """Nothing for a package that the definition names itself."""
    shortest = next(iter(chains(lock, cpu, name)), [])
    return f"{name} comes in through {' -> '.join(shortest)}." if len(shortest) > 1 else ""


def _wheels(lock: Lock, cpu: Cpu) -> list[Package]:
    return lock.select(Use.image(cpu), "wheel")


def _torch_faults(lock: Lock, cpu: Cpu, downloader: Downloader) -> Iterator[Refusal]:
    compiles = lock.keeps_compilers(cpu) or any(it.toolchain == "cuda" for it in lock.sources_for(cpu))
    torches = [wheel for wheel in _wheels(lock, cpu) if wheel.name == "torch"]
    for torch, contents in read_contents(torches, downloader).items():
        yield from torch_faults(torch.version, contents, lock.stack, cpu, compiles)


def _version_faults(lock: Lock, cpu: Cpu, downloader: Downloader) -> Iterator[Refusal]:
    versions, wheels = lock.python_versions(cpu), {wheel.name: wheel for wheel in _wheels(lock, cpu)}

    def is_self_contained(name: str, major: int) -> bool:
        return name in wheels and wheel_code.is_self_contained(downloader, wheels[name], major)

    yield from rule_faults(lock, cpu)
    yield from family_faults(versions, lock.stack.cuda, is_self_contained)
    yield from label_faults(list(wheels.values()), versions.get("torch", ""))


def _settle_overlaps(
    lock: Lock, downloader: Downloader, images: _Images, counts: Callable[..., bool]
) -> Lock:
    """Records in each wheel the files that it loses. One that `allow` waives keeps the plan's order."""
    omitted: dict[str, set[str]] = defaultdict(set)
    notes = []
    for contents in images.values():
        for overlap in overlaps(contents(), downloader):
            if not counts(overlap.dropped.name):
                continue
            # A wheel that both CPUs share can lose files only to a package that both of them have.
            cpus = [it for it in lock.stack.platforms if Use.image(it) in overlap.dropped.uses]
            if overlap.reason and all(overlap.kept.name in lock.python_versions(it) for it in cpus):
                omitted[overlap.dropped.sha256].update(overlap.paths)
                notes.append(f"{overlap.message} The image has {overlap.kept.name}'s: {overlap.reason}.")
    for note in dict.fromkeys(notes):
        log.info("%s", note)
    packages = tuple(
        package.model_copy(update={"omit": tuple(sorted(omitted.get(package.sha256, ())))})
        if counts(package.name)
        else package
        for package in lock.packages
    )
    return lock.model_copy(update={"packages": packages})


def _driver_notes(lock: Lock, cpu: Cpu, counts: Callable[..., bool]) -> Iterator[str]:
    versions, stack_cuda = lock.python_versions(cpu), lock.stack.cuda
    newer = cuda.newer_wheels(stack_cuda, versions.items())
    if not newer or not counts(*newer):
        return
    toolkit = max(newer.values())
    names = [name for name in newer if newer[name] == toolkit]
    change = (
        f'Set `cuda = "{toolkit}"` to say so, or choose' if "torch" not in versions else "To avoid it, choose"
    )
    lines = [
        f"The stack has CUDA {stack_cuda}, and {some([f'{name} {versions[name]}' for name in names])} from "
        f"CUDA {toolkit}. The image needs driver {cuda.needed_driver(stack_cuda, versions.items())}, "
        f"not {cuda.needed_driver(stack_cuda)}, wherever those produce PTX.",
        *(_chain(lock, cpu, name) for name in names[:3]),
        f"{change} releases that accept CUDA {stack_cuda}. If an earlier lock chose them, name them in "
        "`--upgrade-package`.",
    ]
    yield "\n".join(filter(None, lines))


def _refuse(faults: Iterable[Refusal], allowed: Collection[str]) -> None:
    warned = set()
    for fault in faults:
        if not is_allowed(allowed, fault.cause, fault.packages):
            entry = ":".join([fault.cause, *fault.packages[:1]])
            fault.remedy += f' If you know better, add `allow = ["{entry}"]`.'
            raise fault
        if fault.message not in warned:
            warned.add(fault.message)
            log.warning("%s [%s, allowed]", fault.message, fault.cause)
