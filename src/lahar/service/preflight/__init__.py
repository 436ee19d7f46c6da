"""`lahar preflight`: what on a live cluster would stop working under Lahar. It stores nothing there."""

from lahar.service.preflight.checks import Applicant, preflight

__all__ = ["Applicant", "preflight"]
