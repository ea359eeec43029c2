"""Finds what will not load or run, by reading files. Nothing that is audited is ever executed."""

from envkit.audit.finding import Finding
from envkit.audit.locate import open_subject
from envkit.audit.report import Target, audit, audit_root, list_targets

__all__ = ["Finding", "Target", "audit", "audit_root", "list_targets", "open_subject"]
