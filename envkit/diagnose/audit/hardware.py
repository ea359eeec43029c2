"""Faults that one file shows by itself: its CPU, its page size and its GPU code."""

from collections.abc import Iterator

from packaging.version import Version

from envkit.diagnose.audit.facts import Facts
from envkit.diagnose.audit.fault import Fault
from envkit.diagnose.audit.inventory import Binary
from envkit.diagnose.audit.pages import LARGE_PAGE
from envkit.diagnose.audit.subject import Subject
from envkit.in_image.common.gpu_targets import runs_on
from envkit.model.cuda import capability


def hardware_faults(binary: Binary, subject: Subject) -> Iterator[Fault]:
    facts = binary.facts
    if facts.damage:
        yield Fault(binary, "file", "damaged-library", f"It is no whole ELF file: {facts.damage}.")
    elif facts.cpu != subject.cpu:
        message = f"It is built for {facts.cpu}, not {subject.cpu}."
        yield Fault(binary, "cpu", "image-architecture-mismatch", message)
    else:
        if subject.cpu == "aarch64":
            yield from _page_faults(binary)
        if facts.cubins or facts.ptx:
            yield from _gpu_faults(binary, subject)


def _page_faults(binary: Binary) -> Iterator[Fault]:
    facts = binary.facts
    if facts.alignment < LARGE_PAGE:
        found = f"Its segments are aligned to {facts.alignment // 1024} KiB, so on a kernel with 64 KiB pages"
        if facts.maps_on_large_pages:
            yield Fault(binary, "advice", "page-size-64k", f"{found} it needs glibc 2.35 or later.")
        else:
            message = f"{found} it will not load. Link it with -Wl,-z,max-page-size=65536."
            yield Fault(binary, "file", "page-size-64k", message)
    if 0 < facts.jemalloc_page_size < LARGE_PAGE:
        message = (
            f"Its jemalloc is built for {facts.jemalloc_page_size // 1024} KiB pages, and aborts on a kernel "
            "with 64 KiB pages. Build it with --with-lg-page=16."
        )
        yield Fault(binary, "file", "page-size-64k", message)


def has_code_for(facts: Facts, gpu: str) -> bool:
    return any(runs_on(target, capability(gpu)) for target in (*facts.cubins, *facts.ptx))


def _gpu_faults(binary: Binary, subject: Subject) -> Iterator[Fault]:
    facts = binary.facts
    for number in sorted(set(map(capability, subject.gpus))):
        if any(runs_on(target, number) for target in facts.cubins):
            continue
        usable = [Version(cuda) for target, cuda in facts.ptx.items() if runs_on(target, number)]
        limit = subject.driver_cuda or subject.cuda
        if not usable:
            message = f"It has no code for sm_{number}, only {', '.join([*facts.cubins, *facts.ptx])}."
            yield Fault(binary, "gpu", "no-kernel-image", message)
        elif limit and min(usable) > Version(limit):
            message = (
                f"For sm_{number} it has only PTX from CUDA {min(usable)}, "
                f"which a driver for CUDA {limit} cannot compile."
            )
            yield Fault(
                binary, "file" if subject.driver_cuda else "advice", "ptx-unsupported-toolchain", message
            )
