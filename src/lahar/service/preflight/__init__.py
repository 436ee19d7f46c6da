"""`lahar preflight`: finds what on a live cluster would stop working under Lahar.

It reads Volcano's deployment, its configuration, the workloads and the rights that Lahar would have. It stores nothing
in the cluster, and whatever it cannot read is itself a finding. Start reading at `checks.py`.
"""

from lahar.service.preflight.checks import Applicant, preflight

__all__ = ["Applicant", "preflight"]
