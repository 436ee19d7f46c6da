"""Disruption budgets on a control plane that has no controller to write their status."""

from testbed.admin import Admin
from testbed.builders import manifest

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
"""A pod's status, without which it does not count against a budget."""


def budget(name: str, *, allowed: int, pods: int, **labels: str) -> dict:
    """Builds a budget that selects this many healthy pods, of which so many may go."""
    counts = {"disruptionsAllowed": allowed, "currentHealthy": pods, "desiredHealthy": pods - allowed}
    status = {"observedGeneration": 1, "expectedPods": pods} | counts
    spec = {"minAvailable": pods - allowed, "selector": {"matchLabels": labels}}
    return manifest("policy/v1", "PodDisruptionBudget", name, meta={"namespace": "default"}, spec=spec, status=status)


def create_budget(admin: Admin, name: str, *, allowed: int, **labels: str) -> None:
    admin.create(budget(name, allowed=allowed, pods=allowed + 1, **labels))
