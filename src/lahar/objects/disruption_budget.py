"""PodDisruptionBudgets, and which pods they count as healthy."""

import re
from collections.abc import Mapping

from lahar.objects.meta import Api, Count, Object, Struct, Timestamp, find_condition
from lahar.objects.pod import Pod
from lahar.objects.selectors import LabelSelector, all_accept

_PERCENTAGE = re.compile(r"0*(100|[0-9]{1,2})%")


class BudgetSpec(Struct, frozen=True):
    selector: LabelSelector | None = None
    min_available: Count | str | None = None
    max_unavailable: Count | str | None = None
    unhealthy_pod_eviction_policy: str = ""

    def __post_init__(self) -> None:
        if self.min_available is not None and self.max_unavailable is not None:
            raise ValueError("minAvailable and maxUnavailable cannot both be set")
        for field, limit in (("minAvailable", self.min_available), ("maxUnavailable", self.max_unavailable)):
            if isinstance(limit, str) and not _PERCENTAGE.fullmatch(limit):
                raise ValueError(f"{field} must be a number without quotes, or a whole percentage up to 100%")


class BudgetStatus(Struct, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, Timestamp | None] = {}


class PodDisruptionBudget(Object, frozen=True):
    api = Api("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", namespaced=True)

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Says whether it covers a pod.

        Without a selector it covers none, and with an empty one all in its namespace.
        """
        selector = self.spec.selector
        return (
            namespace == self.metadata.namespace and selector is not None and all_accept(selector.requirements, labels)
        )


def is_active(pod: Pod) -> bool:
    return not (pod.metadata.deletion_timestamp or pod.status.has_finished)


def is_healthy(pod: Pod) -> bool:
    if not is_active(pod):
        return False
    if ready := find_condition(pod.status.conditions, "Ready"):
        return ready.status == "True"
    # A manifest that was written by hand has no conditions, and seldom a phase. Its bound pods count as healthy.
    return pod.status.phase == "Running" or bool(pod.spec.node_name and not pod.metadata.resource_version)
