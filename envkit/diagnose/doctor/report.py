"""The whole examination."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envkit.diagnose.doctor import machine
from envkit.diagnose.doctor.compression import compression_findings
from envkit.diagnose.doctor.fit import driver_findings, fit_findings
from envkit.diagnose.doctor.host import Host, examine_host
from envkit.diagnose.doctor.leaks import leak_findings
from envkit.diagnose.doctor.needs import Needs
from envkit.diagnose.doctor.network import fabric_findings
from envkit.diagnose.doctor.storage import jit_findings
from envkit.diagnose.doctor.subject import shipped_jit_caches, stated_needs
from envkit.diagnose.doctor.variants import host_variants
from envkit.diagnose.finding import Finding, has_error, settle
from envkit.in_image.common.driver import Driver, find_driver
from envkit.model.config import Config
from envkit.model.stack import load_stack
from envkit.support import shipped


@dataclass(frozen=True)
class Report:
    host: Host
    findings: list[Finding]
    variants: dict[str, dict[str, list[str]]]
    stacks: list[str]
    """The shipped stacks that suit the CPU, the driver and the GPUs. With no GPU there are none."""


def examine(needs: Needs | None, config: Config, top: Path = Path("/")) -> Report:
    """Of the machine alone, or for what a stack needs. `top` is where /proc, /sys and /run are read."""
    driver = find_driver()
    host = examine_host(config, driver, top)
    findings = settle(
        [*_findings(host, driver, needs, top), *fabric_findings(host, needs, config)],
        needs.allow if needs else (),
    )
    fitting = [
        name
        for name in shipped.stack_names()
        if host.nvidia.gpus
        and not has_error(fit_findings(stated_needs(load_stack(name)), host.cpu, host.nvidia))
    ]
    return Report(host, findings, host_variants(host.nvidia), fitting)


def _findings(host: Host, driver: Driver | None, needs: Needs | None, top: Path) -> Iterator[Finding]:
    if needs:
        yield from fit_findings(needs, host.cpu, host.nvidia)
    if mismatches := list(driver_findings(host.nvidia)):
        yield from mismatches
    elif why := machine.missing_gpu(host.nvidia):
        # A login node is healthy with no GPU, but it cannot run the stack that was asked about.
        yield Finding("gpu-not-passed-to-container", "error" if needs else "warning", why)
    if driver and needs and needs.glibc:
        yield from machine.glibc_findings(host, driver, needs.glibc)
    if needs and needs.compression:
        yield from compression_findings(needs.compression, host, top)
    yield from machine.namespace_findings(host)
    jit_caches = needs.jit_caches if needs else None
    yield from jit_findings(shipped_jit_caches() if jit_caches is None else jit_caches, top)
    yield from machine.space_findings(host, needs.download_size if needs else 0)
    yield from machine.page_findings(host)
    yield from machine.nix_findings(host, top)
    yield from leak_findings(host.variables)
