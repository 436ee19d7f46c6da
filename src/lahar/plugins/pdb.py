"""`pdb`: evictions stay within PodDisruptionBudgets."""

from collections.abc import Sequence

from lahar.plugin import Overview, Plugin, Pod, PodDisruptionBudget, Queue, Reason, State, all_accept


class BudgetSpent(Reason, frozen=True):
    code = "DisruptionBudget"

    budget: str

    def __str__(self) -> str:
        return f"disruption budget {self.budget} allows no more"


class Pdb(Plugin):
    """Guards the pods whose disruption budget is spent, counting every victim so far against it."""

    name = "pdb"

    def begin(self, cluster: Overview) -> None:
        self._cluster = cluster
        self._members: dict[str, list[Pod]] = {}
        self._budgets: dict[str, list[PodDisruptionBudget]] = {}
        for budget in sorted(cluster.budgets, key=lambda budget: budget.metadata.key):
            self._budgets.setdefault(budget.metadata.namespace, []).append(budget)

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods whose disruption budget is spent."""
        for budget in self._budgets.get(victims[0].namespace, ()):
            if budget.spec.selector is not None:
                wanted = budget.spec.selector.requirements
                covered = [
                    pod
                    for pod in victims
                    if all_accept(wanted, pod.labels) and pod.name not in budget.status.disrupted_pods
                ]
                if covered and len(covered) > self._left(budget):
                    return BudgetSpent(budget.metadata.key)
        return None

    def _left(self, budget: PodDisruptionBudget) -> int:
        """Its status lags: it knows nothing of queued victims, and may still count terminating pods as healthy."""
        meta, status = budget.metadata, budget.status
        if meta.key not in self._members and budget.spec.selector:
            self._members[meta.key] = self._cluster.pods(meta.namespace, budget.spec.selector.requirements)
        members = self._members[meta.key]
        leaving = [pod for pod in members if pod.state in (State.RELEASING, State.STRANDED)]
        queued = sum(pod.deletion_deadline is None for pod in leaving)
        if queued == len(leaving):
            return status.disruptions_allowed - queued
        healthy = sum(pod.state is State.RUNNING for pod in members) + queued
        return (
            status.disruptions_allowed - queued - min(len(leaving) - queued, max(status.current_healthy - healthy, 0))
        )
