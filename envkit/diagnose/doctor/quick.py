"""The part of the examination that is quick enough to precede every run."""

import platform
from pathlib import Path

from envkit.diagnose.doctor.fit import driver_findings, fit_findings
from envkit.diagnose.doctor.needs import Needs
from envkit.diagnose.doctor.nvidia import read_nvidia
from envkit.diagnose.doctor.storage import jit_findings
from envkit.diagnose.finding import Finding, settle
from envkit.in_image.common.driver import find_driver
from envkit.model.image_info import ImageInfo


def quick_findings(info: ImageInfo, top: Path = Path("/")) -> list[Finding]:
    """Errors first. It never starts the driver, and a machine with no GPU is no finding."""
    needs, nvidia = Needs.of_image(info), read_nvidia(find_driver(), top)
    findings = [*fit_findings(needs, platform.machine(), nvidia), *driver_findings(nvidia)]
    if needs.jit_caches:
        findings += jit_findings(needs.jit_caches, top)
    return settle(findings, needs.allow)
