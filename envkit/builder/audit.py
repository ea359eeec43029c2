"""The audit that every image must pass, whatever built it."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from envkit.model.image_info import Unpacked
from envkit.model.lock import Lock
from envkit.store import kinds
from envkit.store.assembled import Assembled, is_audited
from envkit.store.cache import Cache
from envkit.store.roots import link_root, root_key
from envkit.support.errors import BuildError

if TYPE_CHECKING:
    from envkit.diagnose.finding import Finding

log = logging.getLogger(__name__)


def require_working(image: Unpacked, cache: Cache) -> None:
    from envkit.diagnose.audit.report import audit_root

    _refuse_errors(findings := audit_root(image, cache), "The image")
    for hint in findings:
        if hint.cause == "nvcc-not-found":
            log.warning("%s", hint.message)


def require_working_wheel(name: str, installed: Unpacked, lock: Lock, cache: Cache) -> None:
    """What the audit asks of a compiled wheel, for one that is used with no image around it."""
    from envkit.diagnose.audit.compiled import compiled_findings
    from envkit.diagnose.audit.inventory import Inventory
    from envkit.diagnose.audit.subject import Subject
    from envkit.diagnose.finding import settle

    findings = compiled_findings(Inventory(Subject.of_image(installed), cache), lock)
    if installed.info.platform in lock.bases:
        # A base image has packages that the lock does not list, and that cannot be seen from here.
        findings = (finding for finding in findings if finding.cause != "missing-requirement")
    _refuse_errors(settle(findings, lock.stack.allow), name)


def _refuse_errors(findings: "Iterable[Finding]", subject: str) -> None:
    if errors := [finding for finding in findings if finding.severity == "error"]:
        first = errors[0]
        waiver = f"{first.cause}:{first.packages[0]}" if first.packages else first.cause
        raise BuildError(
            "\n  ".join([f"{subject} would not work:", *(f"{e.file}: {e.message}" for e in errors[:10])]),
            remedy=f'See `envkit audit`. To build it anyway, add `allow = ["{waiver}"]`.',
            cause=first.cause,
        )


def audit_once(image: Assembled, cache: Cache) -> None:
    """An image that has passed is not read again."""

    def judge() -> None:
        require_working(Unpacked(image.info, link_root(image.trees, cache)), cache)

    def judge_and_record(staged: Path) -> None:
        judge()
        staged.touch()

    if cache.read_only and not is_audited(image.trees, cache):
        judge()
    else:
        cache.entry(kinds.AUDITED, root_key(image.trees), judge_and_record)
