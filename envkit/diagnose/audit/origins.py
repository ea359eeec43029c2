"""Why a package is in an image, from the lock that the image carries."""

from dataclasses import replace
from pathlib import Path

from envkit.diagnose.audit.subject import Subject
from envkit.diagnose.finding import Finding
from envkit.in_image.common import layout
from envkit.model.lock import Lock
from envkit.model.lock_file import read_lock
from envkit.model.platforms import Cpu
from envkit.model.requirement_chains import chains


def image_lock(subject: Subject) -> Lock | None:
    """None for a virtual environment, or a root folder that envkit did not build."""
    if not subject.is_image or not subject.has_file(layout.IMAGE_LOCK):
        return None
    return read_lock(Path(subject.host(subject.real(layout.IMAGE_LOCK))))


def with_chains(finding: Finding, lock: Lock, cpu: Cpu) -> Finding:
    """Adds to the message the requirements that brought in each of the finding's packages."""
    sentences = [finding.message]
    for package in finding.packages:
        shortest = next(iter(chains(lock, cpu, package)), [])
        if len(shortest) > 1:
            sentences.append(f"{package} comes in through {' → '.join(shortest)}.")
    return replace(finding, message=" ".join(sentences))
