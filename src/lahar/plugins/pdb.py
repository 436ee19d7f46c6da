"""`pdb`: evictions stay within PodDisruptionBudgets."""

from collections import Counter
from collections.abc import Sequence

from lahar.plugin import Mention, Overview, Plugin, Pod, PodDisruptionBudget, Queue, Reason, State


class DisruptionBudgetSpent(Reason, frozen=True):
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
        self._members: dict[str, set[Pod]] = {}
        self._budgets_of: dict[Pod, list[PodDisruptionBudget]] = {}

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods whose disruption budget is spent."""
        charged = {budget.metadata.key: budget for pod in victims for budget in self._charged_for(pod)}
        evictions = Counter(budget.metadata.key for pod in victims for budget in self._charged_for(pod))
        for key in sorted(charged):
            if not self._allows(charged[key], evictions[key]):
                return DisruptionBudgetSpent(Mention(key, "of another namespace"))
        return None

    def _charged_for(self, pod: Pod) -> list[PodDisruptionBudget]:
        """Returns the budgets that cover the pod, and that have not counted its eviction already."""
        if pod not in self._budgets_of:
            covering = self._cluster.budgets.covering(pod.namespace, pod.labels)
            self._budgets_of[pod] = [budget for budget in covering if pod.name not in budget.status.disrupted_pods]
        return self._budgets_of[pod]

    def _allows(self, budget: PodDisruptionBudget, evictions: int) -> bool:
        """Returns whether the budget allows so many more evictions.

        Its status lags: it knows nothing of queued victims, and may still count terminating pods as healthy. A budget
        can cover thousands of pods, so those that run are counted only if the answer depends on them.
        """
        status = budget.status
        if evictions > status.disruptions_allowed:
            return False
        members = self._members_of(budget)
        leaving = [pod for pod in members & self._cluster.leaving if pod.name not in status.disrupted_pods]
        queued = sum(pod.deletion_deadline is None for pod in leaving)
        left, terminating = status.disruptions_allowed - queued - evictions, len(leaving) - queued
        if left < 0 or terminating <= left:
            return left >= 0
        healthy = sum(pod.state is State.RUNNING for pod in members) + queued
        return status.current_healthy - healthy <= left

    def _members_of(self, budget: PodDisruptionBudget) -> set[Pod]:
        if (key := budget.metadata.key) not in self._members:
            assert budget.spec.selector
            self._members[key] = set(self._cluster.pods(budget.metadata.namespace, budget.spec.selector.requirements))
        return self._members[key]
