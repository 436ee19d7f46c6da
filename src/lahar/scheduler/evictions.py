"""Makes picked victims final, counts them against the hourly budget, and takes back those no longer needed."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from math import inf
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Pod, Reason, State
from lahar.cluster.evictions import Eviction, WholeJob
from lahar.framework.policy import Policy
from lahar.framework.switches import Switch
from lahar.scheduler.model.decisions import Evict, Placement, PodRef, Victim, Withdraw, WouldEvict
from lahar.scheduler.model.settings import Brake, Evictions
from lahar.scheduler.preemption.reasons import BudgetSpent
from lahar.scheduler.preemption.taken import Taken
from lahar.scheduler.trial import Trial

RELEASE = "release"
"""In place of an action's name, for a gang that cannot be completed."""


class _Loss(NamedTuple):
    job: Job
    pods: list[Pod]
    goes_whole: bool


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

    def commit(
        self,
        action: str,
        asked_by: Job | str,
        victims: Taken,
        now: float,
        nominations: tuple[Placement, ...] = (),
        *,
        is_under_way: bool = False,
    ) -> Evict:
        """Makes them final. `asked_by` is the claimant, or else names what may withdraw them."""
        queued, losses = self._cluster.evictions.queued, self._losses(victims)
        for job, pods, goes_whole in losses:
            whole = WholeJob(is_under_way) if is_under_way or goes_whole else None
            for pod in pods:
                queued[pod] = Eviction(action, asked_by, whole, now, victims.was[pod])
                if pod.state is State.RELEASING and self._cluster.is_slow_to_leave(pod):
                    self._cluster.move(pod, State.LINGERING, pod.node)
            # Spare pods that were picked earlier cannot be of use without the rest.
            for pod in queued.keys() & job.pods.keys() if whole else ():
                queued[pod].asked_by, queued[pod].whole = asked_by, whole
            self._cluster.touch(job)
        self._cluster.wake_waiting_jobs()
        preemptor = asked_by.key if isinstance(asked_by, Job) else None
        return Evict(action, preemptor, nominations, _described(losses, victims.grounds), is_under_way)

    def report(self, action: str, preemptor: Job | None, victims: Taken) -> Iterator[WouldEvict]:
        """Not again while the same victims come up in cycle after cycle."""
        pods = frozenset(victims.was)
        self._reported.add(pods)
        if pods not in self._reported_earlier:
            described = _described(self._losses(victims), victims.grounds)
            yield WouldEvict(Evict(action, preemptor.key if preemptor else None, (), described))

    def put_back(self, pods: Iterable[Pod]) -> Trial:
        """Shows queued victims as staying. Either undo that, or make it final with `withdraw_returned`."""
        returned = Trial(self._cluster)
        for pod in pods:
            returned.move(pod, self._cluster.evictions.queued[pod].was, pod.node)
        return returned

    def withdraw(self, pods: Collection[Pod]) -> Iterator[Withdraw]:
        self.put_back(pods)
        return self.withdraw_returned(pods)

    def withdraw_returned(self, pods: Iterable[Pod]) -> Iterator[Withdraw]:
        """For queued victims that have been put back."""
        pods = sorted(pods, key=lambda pod: pod.key)
        for pod in pods:
            del self._cluster.evictions.queued[pod]
            self._cluster.touch(pod.job)
        if pods:
            self._cluster.wake_waiting_jobs()
            yield Withdraw(tuple(map(PodRef.of, pods)))

    def withdraw_disowned(self, actions: Collection[str]) -> Iterator[Withdraw]:
        """Spares the queued victims of whatever a new configuration has braked or dropped."""
        evictions, settings = self._cluster.evictions, self.settings
        shufflers = {plugin.name for plugin in self._policy.having("shuffle", Switch.VICTIM)}

        def is_owned(eviction: Eviction) -> bool:
            action, asker = eviction.action, eviction.asked_by
            if action == RELEASE:
                return settings.release is Brake.ON and not (asker == RELEASE and settings.release_after is None)
            # A user's action evicts as `shuffle` does, whether or not that runs.
            is_asked_for = asker in actions or (action in actions and (isinstance(asker, Job) or asker in shufflers))
            return is_asked_for and settings.brake(action) is Brake.ON

        queued = chain.from_iterable(evictions.withdrawable().values())
        return self.withdraw([pod for pod in queued if not is_owned(evictions.queued[pod])])

    def _losses(self, victims: Taken) -> list[_Loss]:
        is_whole = self._policy.is_whole
        return [_Loss(job, pods, len(job.pods) > 1 and not is_whole(job)) for job, pods in victims.by_job().items()]


def _described(losses: Iterable[_Loss], grounds: Mapping[Pod, Reason]) -> tuple[Victim, ...]:
    described = []
    for job, pods, goes_whole in losses:
        mark = f"{max(pod.created for pod in pods):.0f}" if goes_whole else None
        for pod in pods:
            assert pod.node
            ground, has_resisted = (
                str(grounds[pod].seen_from(pod.namespace)),
                bool(pod.failures and pod.failures.has_resisted_eviction),
            )
            described.append(
                Victim(PodRef.of(pod), pod.node.name, job.key, mark, ground, pod.grace_seconds, has_resisted)
            )
    return tuple(described)
