"""The audit that every image must pass, whatever built it."""

import logging
from pathlib import Path

from envkit.model.image_info import Unpacked
from envkit.store import kinds
from envkit.store.assembled import Assembled, is_audited
from envkit.store.cache import Cache
from envkit.store.roots import link_root, root_key
from envkit.support.errors import BuildError

log = logging.getLogger(__name__)


def require_working(image: Unpacked, cache: Cache) -> None:
    from envkit.diagnose.audit.report import audit_root

    findings = audit_root(image, cache)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        first = errors[0]
        waiver = f"{first.cause}:{first.packages[0]}" if first.packages else first.cause
        raise BuildError(
            "\n  ".join(["The image would not work:", *(f"{e.file}: {e.message}" for e in errors[:10])]),
            remedy=f'See `envkit audit`. To build it anyway, add `allow = ["{waiver}"]`.',
            cause=first.cause,
        )
    for hint in findings:
        if hint.cause == "nvcc-not-found":
            log.warning("%s", hint.message)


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
