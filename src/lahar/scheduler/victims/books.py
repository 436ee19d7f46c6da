"""Books picked victims as leaving, within the operator's brake and budget, and takes back those no longer needed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from math import inf

from lahar.cluster import Cluster, Job, Pod, Reason
from lahar.cluster.evictions import Eviction, WholeJob
from lahar.scheduler.config.settings import Brake, Evictions
from lahar.scheduler.config.switches import Switch
from lahar.scheduler.decisions import Evict, Placement, PodRef, Victim, Withdraw, WouldEvict
from lahar.scheduler.policy import Policy
from lahar.scheduler.victims.reasons import BudgetSpent
from lahar.scheduler.victims.taken import Taken


class VictimBooks:
    def __init__(self, cluster: Cluster, policy: Policy, settings: Evictions) -> None:
        self.settings = settings
        self._cluster = cluster
        self._policy = policy
        self._reported: set[frozenset[Pod]] = set()
        self._reported_earlier: set[frozenset[Pod]] = set()

    def begin(self) -> None:
        self._reported_earlier, self._reported = self._reported, set()

    def budget_left(self, now: float) -> float:
        budget = self.settings.hourly_budget
        return inf if budget is None else max(budget - self._cluster.evictions.spent(now), 0)

    def over_budget(self, victims: Taken, now: float) -> Reason | None:
        if len(victims) <= self.budget_left(now):
            return None
        return BudgetSpent(len(victims), self._cluster.evictions.spent(now), self.settings.hourly_budget or 0)

    def commit(self, action: str, asked_by: Job | str, victims: Taken, now: float, *, has_begun: bool = False) -> None:
        queued = self._cluster.evictions.queued
        for job, pods in victims.by_job().items():
            whole = WholeJob(has_begun) if has_begun or self._goes_whole(job) else None
            for pod in pods:
                queued[pod] = Eviction(action, asked_by, whole, now, victims.was[pod])
            # Spare pods that were picked earlier cannot be of use without the rest.
            for pod in queued.keys() & job.pods.keys() if whole else ():
                queued[pod].asked_by, queued[pod].whole = asked_by, whole
            self._cluster.touch(job)
        self._cluster.ease()

    def describe(
        self, action: str, claimant: Job | None, victims: Taken, nominations: Sequence[Placement] = ()
    ) -> Evict:
        described = []
        for job, pods in victims.by_job().items():
            mark = f"{max(pod.created for pod in pods):.0f}" if self._goes_whole(job) else None
            for pod in pods:
                assert pod.node
                ground, has_resisted = (
                    str(victims.grounds[pod]),
                    bool(pod.setbacks and pod.setbacks.has_resisted_eviction),
                )
                described.append(
                    Victim(PodRef.of(pod), pod.node.name, job.key, mark, ground, pod.grace_seconds, has_resisted)
                )
        return Evict(action, claimant.key if claimant else None, tuple(nominations), tuple(described))

    def report(self, action: str, claimant: Job | None, victims: Taken) -> Iterator[WouldEvict]:
        """Not again while the same victims come up in cycle after cycle."""
        pods = frozenset(victims.was)
        self._reported.add(pods)
        if pods not in self._reported_earlier:
            yield WouldEvict(self.describe(action, claimant, victims))

    def withdraw(self, pods: Iterable[Pod]) -> Iterator[Withdraw]:
        pods = list(pods)
        for pod in pods:
            self._cluster.move(pod, self._cluster.evictions.queued[pod].was, pod.node)
        return self.withdraw_returned(pods)

    def withdraw_returned(self, pods: Iterable[Pod]) -> Iterator[Withdraw]:
        """For queued victims that the caller has put back in the books already."""
        pods = sorted(pods, key=lambda pod: pod.key)
        for pod in pods:
            del self._cluster.evictions.queued[pod]
            self._cluster.touch(pod.job)
        if pods:
            self._cluster.ease()
            yield Withdraw(tuple(map(PodRef.of, pods)))

    def withdraw_disowned(self, actions: Collection[str]) -> Iterator[Withdraw]:
        """Spares the queued victims of whatever a new configuration has braked or dropped."""
        evictions, settings = self._cluster.evictions, self.settings
        askers = {plugin.name for tier in self._policy.by_tier("shuffle", Switch.VICTIM) for plugin in tier}

        def is_disowned(eviction: Eviction) -> bool:
            if eviction.action == "release":
                is_unasked = settings.release_after is None and eviction.asked_by == "release"
                return is_unasked or settings.release is not Brake.ON
            is_dropped = eviction.action not in actions or not (
                isinstance(eviction.asked_by, Job) or eviction.asked_by in askers
            )
            is_dropped &= eviction.asked_by not in actions  # A user's action evicts as `shuffle` does.
            return is_dropped or settings.brake(eviction.action) is not Brake.ON

        queued = [pod for pods in evictions.withdrawable().values() for pod in pods]
        return self.withdraw(pod for pod in queued if is_disowned(evictions.queued[pod]))

    def _goes_whole(self, job: Job) -> bool:
        return len(job.pods) > 1 and not self._policy.is_whole(job)
