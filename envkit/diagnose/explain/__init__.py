"""Naming the cause of a failure from its log."""

from envkit.diagnose.explain.first_error import FirstError
from envkit.diagnose.explain.first_failure import FirstFailure
from envkit.diagnose.explain.verdict import (
    Diagnosis,
    Explanation,
    diagnose_log,
    diagnose_stream,
    explain_log,
    explain_stream,
    explain_text,
)

__all__ = [
    "Diagnosis",
    "Explanation",
    "FirstError",
    "FirstFailure",
    "diagnose_log",
    "diagnose_stream",
    "explain_log",
    "explain_stream",
    "explain_text",
]
