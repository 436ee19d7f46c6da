"""Lets one preemptor take victims of `preempt` and of `reclaim` together, where neither kind alone is enough.

A queue may hold half of a node with a lesser job of its own, and have lent the other half. A job for the whole node is
within the queue's share only once that lesser job has gone. So other queues' pods are judged as if enough had gone,
and the plan must then make that true.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from lahar.cluster import Cluster, Job, Pod, Queue, Reason
from lahar.cluster.priority_bands import PriorityBand
from lahar.framework.answers import Ground
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.rules import PreemptionRules


class JointRules(PreemptionRules):
    """Each victim is judged by the rules of the action that could take it. The eviction counts as a reclaim."""

    def __init__(self, cluster: Cluster, preempt: PreemptionRules, reclaim: PreemptionRules) -> None:
        super().__init__(reclaim.policy, reclaim.action, "reclaim")
        self.is_joint = True
        self._cluster, self._preempt, self._reclaim = cluster, preempt, reclaim

    def about(self, victim: Job, for_queue: Queue) -> PreemptionRules:
        return self._preempt if victim.queue is for_queue else self._reclaim

    def refusal_of_share(self, claim: Claim) -> Reason | None:
        for name, excess in self._excess(claim).items():
            wanted = claim.queue.allocated[name] + claim.request[name]
            return reasons.NotOwed(claim.queue.name, name, wanted, wanted - excess)
        return None

    def is_entitled(self, claim: Claim) -> bool:
        if not any(self._own_bands(claim)):
            return False
        with self._as_if_within_share(claim):
            return self._reclaim.is_entitled(claim)

    def ground(self, claim: Claim, victims: Sequence[Pod]) -> Ground | None:
        if victims[0].job and victims[0].job.queue is claim.queue:
            return self._preempt.ground(claim, victims)
        with self._as_if_within_share(claim):
            return self._reclaim.ground(claim, victims)

    def never_reclaims(self, pod: Pod) -> bool:
        return self._reclaim.never_reclaims(pod)

    def bands(self, claim: Claim, queues: Iterable[Queue]) -> Iterator[PriorityBand]:
        """Yields the bands of those who have borrowed, and then the queue's own. Without both it yields none."""
        with self._as_if_within_share(claim):
            theirs = list(self._reclaim.bands(claim, queues))
        if theirs:
            yield from (*theirs, *self._own_bands(claim))

    def ranks(self, claim: Claim, bands: Sequence[PriorityBand]) -> dict[Queue, int]:
        return self._reclaim.ranks(claim, [band for band in bands if band.queue is not claim.queue]) | {claim.queue: 0}

    def _own_bands(self, claim: Claim) -> Iterator[PriorityBand]:
        return self._preempt.bands(claim, [claim.queue])

    def _excess(self, claim: Claim) -> Resources:
        """Returns by how much the job would take its queue beyond its share.

        A resource of which it asks for more than the whole share is left out, since no victim could mend that.
        """
        deserved = self.policy.deserved(claim.queue) or {}
        named = [(name, amount) for name, amount in claim.request.scarce_first() if name != PODS and name in deserved]
        at_issue = [*named[:1], *((name, amount) for name, amount in named[1:] if amount <= deserved[name])]
        return Resources({name: claim.queue.allocated[name] + amount for name, amount in at_issue}).beyond(deserved)

    @contextmanager
    def _as_if_within_share(self, claim: Claim) -> Iterator[None]:
        with self._cluster.transaction() as supposed:
            supposed.suppose_charged(claim.queue, self._excess(claim).at_most(claim.queue.allocated), -1)
            yield
