"""Placement the slow and obvious way: one pod, one node, plain manifests. It shares no code with Lahar."""

from tests.scheduler.placement.reference.filters import failed_checks
from tests.scheduler.placement.reference.scores import total_scores
from tests.scheduler.placement.reference.state import State

__all__ = ["State", "failed_checks", "total_scores"]
