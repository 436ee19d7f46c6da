"""The disruption controller's part: the status of a budget that has none."""

import math
from collections import defaultdict

from msgspec.structs import replace

from lahar.manifests.kubernetes_workloads import Deployment, ReplicaSet, StatefulSet
from lahar.manifests.names import title
from lahar.manifests.reader import Manifests
from lahar.manifests.store import Store
from lahar.manifests.workloads import Owner, owner_of
from lahar.objects import Pod, PodDisruptionBudget
from lahar.objects.disruption_budget import BudgetStatus, is_active, is_healthy
from lahar.objects.selectors import all_accept

_WITHOUT_REPLICAS = {("batch", "Job"), ("batch.volcano.sh", "Job"), ("apps", "DaemonSet")}


class DisruptionController:
    def __init__(self, store: Store, manifests: Manifests) -> None:
        self._store = store
        self._workloads = manifests.workloads()
        self._warn = manifests.warnings.append

    def with_status(self, budget: PodDisruptionBudget) -> PodDisruptionBudget:
        if budget.status != BudgetStatus():
            return budget
        pods = self._selected(budget)
        healthy = sum(map(is_healthy, pods))
        needed = self._needed(budget, pods) if pods else None
        allowed = 0 if needed is None else max(0, healthy - needed)
        return replace(budget, status=BudgetStatus(allowed, current_healthy=healthy, desired_healthy=needed or 0))

    def _selected(self, budget: PodDisruptionBudget) -> list[Pod]:
        if budget.spec.selector is None:
            return []
        requirements = budget.spec.selector.requirements
        neighbours = (pod for pod in self._store.readable(Pod) if pod.metadata.namespace == budget.metadata.namespace)
        return [pod for pod in neighbours if all_accept(requirements, pod.metadata.labels)]

    def _needed(self, budget: PodDisruptionBudget, pods: list[Pod]) -> int | None:
        """How many pods must stay healthy. None if there is no telling, and then none may go."""
        least, most = budget.spec.min_available, budget.spec.max_unavailable
        if isinstance(least, int):
            return least
        replicas = self._replicas(pods)
        if replicas and least is not None:
            return _out_of(replicas, least)
        if replicas and most is not None:
            return max(0, replicas - _out_of(replicas, most))
        self._warn(f"{title(budget)}: allows no disruption of these pods unless minAvailable is a number")
        return None

    def _replicas(self, pods: list[Pod]) -> int:
        """How many the pods' owners want in all, or 0 if one of them cannot say."""
        by_owner = defaultdict(list)
        for pod in pods:
            if owner := owner_of(pod.metadata):
                by_owner[owner].append(pod)
        if any((owner.group, owner.kind) in _WITHOUT_REPLICAS for owner in by_owner):
            return 0
        return sum(self._replicas_of(owner, owned) for owner, owned in by_owner.items())

    def _replicas_of(self, owner: Owner, owned: list[Pod]) -> int:
        workload = self._workloads.get(owner)
        if isinstance(workload, Deployment | ReplicaSet | StatefulSet):
            return workload.spec.replicas
        return sum(map(is_active, owned))


def _out_of(replicas: int, limit: int | str) -> int:
    return limit if isinstance(limit, int) else math.ceil(int(limit.removesuffix("%")) * replicas / 100)
