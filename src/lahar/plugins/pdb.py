"""`pdb`: evictions stay within PodDisruptionBudgets."""

from collections.abc import Sequence

from lahar.plugin import Mention, Overview, Plugin, Pod, PodDisruptionBudget, Queue, Reason, State, all_accept

_LEAVING = (State.RELEASING, State.STUCK, State.LINGERING)


class BudgetSpent(Reason, frozen=True):
    """A PodDisruptionBudget allows no further eviction."""

    code = "DisruptionBudget"

    budget: Mention

    def __str__(self) -> str:
        return f"disruption budget {self.budget} allows no more"


class Pdb(Plugin):
    """Guards the pods whose disruption budget is spent, counting every victim so far against it."""

    name = "pdb"
    skips_checks = True

    def begin(self, cluster: Overview) -> None:
        self._cluster = cluster
        self._members: dict[str, list[Pod]] = {}
        self._budgets: dict[str, list[PodDisruptionBudget]] = {}
        for budget in sorted(cluster.budgets, key=lambda budget: budget.metadata.key):
            self._budgets.setdefault(budget.metadata.namespace, []).append(budget)

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods whose disruption budget is spent."""
        for budget in self._budgets.get(victims[0].namespace, ()):
            # As in the API, an empty selector covers the whole namespace and a missing one nothing.
            if budget.spec.selector is None:
                continue
            wanted, counted = budget.spec.selector.requirements, budget.status.disrupted_pods
            covered = sum(all_accept(wanted, pod.labels) and pod.name not in counted for pod in victims)
            if not covered:
                continue
            if (key := budget.metadata.key) not in self._members:
                self._members[key] = self._cluster.pods(budget.metadata.namespace, wanted)
            if covered > _left(budget, self._members[key]):
                return BudgetSpent(Mention(key, "of another namespace"))
        return None


def _left(budget: PodDisruptionBudget, members: Sequence[Pod]) -> int:
    """Returns how many more evictions the budget allows.

    Its status lags: it knows nothing of queued victims, and may still count terminating pods as healthy.
    """
    status = budget.status
    leaving = [pod for pod in members if pod.state in _LEAVING and pod.name not in status.disrupted_pods]
    queued = sum(pod.deletion_deadline is None for pod in leaving)
    healthy = sum(pod.state is State.RUNNING for pod in members) + queued
    unnoticed = min(len(leaving) - queued, max(status.current_healthy - healthy, 0))
    return status.disruptions_allowed - queued - unnoticed
