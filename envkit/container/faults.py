"""Warnings before a command starts, when this machine does not fit the image."""

import logging

from envkit.diagnose.doctor.quick import quick_findings
from envkit.model.image_info import ImageInfo

log = logging.getLogger(__name__)


def warn_of_faults(info: ImageInfo) -> None:
    for found in quick_findings(info):
        log.warning("[%s] %s\n  hint: %s", found.cause, found.message, found.remedy)
