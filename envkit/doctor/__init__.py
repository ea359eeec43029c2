"""Whether this machine can run a stack. The full examination is `envkit.doctor.report.diagnose`."""

from envkit.doctor.finding import Finding
from envkit.doctor.quick import quick_findings

__all__ = ["Finding", "quick_findings"]
