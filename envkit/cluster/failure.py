"""Why a job that envkit waited for has failed."""

import contextlib
from dataclasses import replace
from pathlib import Path

from envkit.cluster.schedulers.interface import JobOutcome
from envkit.diagnose.causes import catalogue
from envkit.diagnose.explain import Diagnosis, Explanation, diagnose_log
from envkit.support.errors import InputError


def explain_job(outcome: JobOutcome) -> tuple[Path | None, Diagnosis]:
    """The first log that shows a cause, and what it shows. The scheduler's own reason needs no log."""
    found: list[tuple[Path | None, Diagnosis]] = []
    for path in outcome.logs:
        # A log that cannot be read must not hide the job's own status.
        with contextlib.suppress(InputError):
            found.append((path, diagnose_log(path)))
    found.sort(key=lambda pair: (not pair[1].causes, not pair[1].first_error))
    log, diagnosis = found[0] if found else (None, Diagnosis([], None))
    if outcome.cause and outcome.cause not in (named.cause for named in diagnosis.causes):
        entry = catalogue()[outcome.cause]
        own = Explanation(outcome.cause, entry.reason, entry.remedy, (), ())
        diagnosis = replace(diagnosis, causes=[own, *diagnosis.causes])
    return log, diagnosis
