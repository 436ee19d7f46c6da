"""What `kubectl drain` does to a cluster, and what the Eviction API would have against it."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from lahar.cluster.cluster import Cluster
from lahar.cluster.events import ObjectDeleted
from lahar.cluster.reason import Reason, counted
from lahar.cluster.shape import is_resident
from lahar.objects import Node, Object, Pod, PodDisruptionBudget, Unreadable
from lahar.objects.disruption_budget import is_active, is_healthy
from lahar.objects.pod import PodStatus
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources


class OverBudget(Reason, frozen=True):
    code = "DisruptionBudget"

    budget: str
    allowed: int
    needed: int

    def __str__(self) -> str:
        if not self.allowed:
            return f"disruption budget {self.budget} allows no eviction"
        evictions = f"{self.allowed:,} of the {counted(self.needed, 'eviction')}"
        return f"disruption budget {self.budget} allows {evictions}; the rest wait until replacements are Ready"


class SeveralBudgets(Reason, frozen=True):
    code = "DisruptionBudget"

    budgets: tuple[str, ...]

    def __str__(self) -> str:
        return f"the API evicts no pod that has several disruption budgets: {', '.join(self.budgets)}"


class NoController(Reason, frozen=True):
    code = "NoController"

    def __str__(self) -> str:
        return "no controller would make it again, so kubectl drain asks for --force"


class Drain:
    def __init__(self, objects: Sequence[Object | Unreadable], names: Collection[str]) -> None:
        self.nodes = [each for each in objects if isinstance(each, Node) and each.metadata.name in names]
        there = (each for each in objects if isinstance(each, Pod) and each.spec.node_name in names)
        self._leaving = [pod for pod in there if not is_resident(pod)]
        self.displaced = [pod for pod in self._leaving if is_active(pod)]
        budgets = [each for each in objects if isinstance(each, PodDisruptionBudget)]
        # A pod that has not started is evicted whatever its budgets say.
        started = (pod for pod in self.displaced if is_healthy(pod) or pod.status.phase != "Pending")
        self._budgets_of = [
            (pod, [each for each in budgets if each.covers(pod.metadata.namespace, pod.metadata.labels)])
            for pod in started
        ]

    def obstacles(self) -> Iterator[tuple[Pod, Reason]]:
        for budget, pods in self._charges():
            if len(pods) > (allowed := max(budget.status.disruptions_allowed, 0)):
                yield from ((pod, OverBudget(budget.metadata.key, allowed, len(pods))) for pod in pods)
        for pod, budgets in self._budgets_of:
            if len(budgets) > 1:
                yield pod, SeveralBudgets(tuple(each.metadata.key for each in budgets))
        yield from ((pod, NoController()) for pod in self.displaced if not pod.metadata.controller)

    def carry_out(self, cluster: Cluster, now: float) -> None:
        """As if nothing stood in its way. A pod's replacement has its name."""
        for node in self.nodes:
            # No room either, for a pod may tolerate a cordon.
            status = replace(node.status, allocatable=Resources(node.status.allocatable | {PODS: 0}))
            cluster.apply(replace(node, spec=replace(node.spec, unschedulable=True), status=status))
        for pod in self._leaving:
            cluster.apply(ObjectDeleted(Pod, pod.metadata.key))
        for pod in self.displaced:
            if pod.metadata.controller:
                metadata = replace(pod.metadata, creation_timestamp=datetime.fromtimestamp(now, UTC))
                cluster.apply(replace(pod, metadata=metadata, spec=replace(pod.spec, node_name=""), status=PodStatus()))
        for budget, pods in self._charges():
            left = max(budget.status.disruptions_allowed - len(pods), 0)
            cluster.apply(replace(budget, status=replace(budget.status, disruptions_allowed=left)))

    def _charges(self) -> Collection[tuple[PodDisruptionBudget, list[Pod]]]:
        """Each budget, and the pods whose eviction it must allow."""
        charges: dict[str, tuple[PodDisruptionBudget, list[Pod]]] = {}
        for pod, budgets in self._budgets_of:
            if len(budgets) == 1 and (is_healthy(pod) or not _lets_the_unhealthy_go(budgets[0])):
                charges.setdefault(budgets[0].metadata.key, (budgets[0], []))[1].append(pod)
        return charges.values()


def _lets_the_unhealthy_go(budget: PodDisruptionBudget) -> bool:
    is_met = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return is_met or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
