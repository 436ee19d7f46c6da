"""Disruption budgets on a control plane that has no controller to write their status."""

from testbed.admin import Admin
from testbed.builders import manifest

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
"""A pod's status, without which it does not count against a budget."""


def create_budget(admin: Admin, name: str, *, allowed: int, **labels: str) -> None:
    counts = {"disruptionsAllowed": allowed, "currentHealthy": allowed + 1, "desiredHealthy": 1}
    status = {"observedGeneration": 1, "expectedPods": allowed + 1} | counts
    spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    admin.create(manifest("policy/v1", "PodDisruptionBudget", name, spec=spec, status=status))
