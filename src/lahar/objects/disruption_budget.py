"""PodDisruptionBudgets, and which pods they count as healthy."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from lahar.objects.meta import Api, Count, Object, Struct, Timestamp, find_condition
from lahar.objects.pod import Pod
from lahar.objects.selector_index import SelectorIndex, in_namespaces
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


class Budgets(Collection[PodDisruptionBudget]):
    """Disruption budgets, indexed by their selectors, since one namespace may have a budget for each of its jobs."""

    def __init__(self, budgets: Iterable[PodDisruptionBudget] = ()) -> None:
        self._by_key: dict[str, PodDisruptionBudget] = {}
        self._index = SelectorIndex[str]()
        for budget in budgets:
            self.put(budget.metadata.key, budget)

    def __iter__(self) -> Iterator[PodDisruptionBudget]:
        return iter(self._by_key.values())

    def __len__(self) -> int:
        return len(self._by_key)

    def __contains__(self, budget: object) -> bool:
        return budget in self._by_key.values()

    def put(self, key: str, budget: PodDisruptionBudget | None) -> None:
        """Stores or removes the budget with this key."""
        self._by_key.pop(key, None)
        self._index.discard(key)
        if budget:
            self._by_key[key] = budget
            if selector := budget.spec.selector:
                self._index.add(key, (*selector.requirements, in_namespaces(budget.metadata.namespace)))

    def covering(self, namespace: str, labels: Mapping[str, str]) -> list[PodDisruptionBudget]:
        """Returns the budgets that cover a pod, in order of name."""
        likely = (self._by_key[key] for key in sorted(self._index.likely(labels, namespace)))
        return [budget for budget in likely if budget.covers(namespace, labels)]

    def over(self, pods: Iterable[Pod]) -> list[tuple[PodDisruptionBudget, list[Pod]]]:
        """Returns every budget, with those of these pods that it covers."""
        covered: dict[str, list[Pod]] = {key: [] for key in self._by_key}
        for pod in pods:
            for budget in self.covering(pod.metadata.namespace, pod.metadata.labels):
                covered[budget.metadata.key].append(pod)
        return list(zip(self, covered.values(), strict=True))


def is_active(pod: Pod) -> bool:
    return not (pod.metadata.deletion_timestamp or pod.status.has_finished)


def is_healthy(pod: Pod) -> bool:
    if not is_active(pod):
        return False
    if ready := find_condition(pod.status.conditions, "Ready"):
        return ready.status == "True"
    # A manifest that was written by hand has no conditions, and seldom a phase. Its bound pods count as healthy.
    return pod.status.phase == "Running" or bool(pod.spec.node_name and not pod.metadata.resource_version)
