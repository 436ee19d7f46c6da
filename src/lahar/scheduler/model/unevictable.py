"""Keeps pods that cannot be evicted from borrowing.

`reclaim` lends room on the terms that its owner can have it back. `volcano.sh/preemptable: "false"` would turn such a
loan into a gift. So marked pods start only within what their queue would get were every queue busy.
"""

from collections.abc import Hashable, Iterable, Mapping

from lahar.cluster import Cluster, Job, Queue, Reason, Shape
from lahar.cluster.job import Charged
from lahar.framework.policy import Policy
from lahar.objects.literals import is_true
from lahar.objects.quantity import PODS, describe_amount
from lahar.objects.resources import Resources
from lahar.objects.volcano import MAY_BORROW_ANNOTATION, PREEMPTABLE_KEY
from lahar.scheduler.model.need import Need


class WouldBorrowForGood(Reason, frozen=True):
    """The job's pods cannot be evicted, and their queue would have to borrow for them."""

    code = "NotPreemptable"

    queue: str
    resource: str
    needed: int
    left: int
    share: int

    def __str__(self) -> str:
        needed, left, share = (describe_amount(self.resource, max(n, 0)) for n in (self.needed, self.left, self.share))
        return (
            f"pods with {PREEMPTABLE_KEY}: false may not borrow: it needs {needed} {self.resource}, and such pods have"
            f" {left} left of the {share} that queue {self.queue} would get were every queue busy"
        )


class UnevictableLimit:
    """Limits what each queue may use for pods that cannot be evicted."""

    def __init__(self, cluster: Cluster, policy: Policy, *, reclaims: bool) -> None:
        """Unless some action `reclaims`, no loan is ever called in, and the mark makes no difference."""
        self._cluster, self._policy, self._reclaims = cluster, policy, reclaims

    def refuse_need(self, job: Job, need: Need) -> Reason | None:
        """Returns why the job may not start the pods of this need that are tried first."""
        if not (self._reclaims and _is_marked(job, need.shapes)):
            return None
        return self.refuse(job, [(pod_set.shape, pod_set.pods) for pod_set in need.pinned(need.pod_sets).pod_sets])

    def refuse(self, job: Job, pods: Iterable[tuple[Shape | Charged, int]]) -> Reason | None:
        """Returns why the job may not start so many more pods of each shape."""
        queue = job.queue
        if not (self._reclaims and queue and _must_give_back(queue)):
            return None
        more = job.unevictable_with(pods).beyond(job.unevictable)
        for resource, share in self._shares(queue, more).items():
            # A queue that is assured the whole cluster borrows from nobody. If it lacks room, it lacks nodes.
            left = share - queue.unevictable[resource]
            if more[resource] > left and share < self._cluster.nodes.queueable(resource):
                return WouldBorrowForGood(queue.name, resource, more[resource], left, share)
        return None

    def _shares(self, queue: Queue, asked: Resources) -> Mapping[str, int]:
        """Returns the limit for each resource that is asked for.

        A resource that the queue's share does not name comes free with those that it does name. If it names none that
        is asked for, then whatever is in another queue's share would be borrowed.
        """
        resources = [name for name, _ in asked.scarce_first() if name != PODS]
        if not resources or (own := self._policy.assured(queue)) is None:
            return {}
        if named := {name: own[name] for name in resources if name in own}:
            return named
        others = [self._policy.assured(each) or {} for each in self._policy.overview.queues]
        return {name: 0 for name in resources if any(share.get(name) for share in others)}


def guard_key(job: Job, need: Need | None) -> Hashable:
    """Returns all that the limit reads of a job beside its queue and need. The jobs of a class must agree in it."""
    if not _is_marked(job, need.shapes if need else ()):
        return None
    return job if job.allocated else (job.spec.preemptable, job.spec.min_member)


def _is_marked(job: Job, shapes: Iterable[Shape]) -> bool:
    return job.spec.preemptable is False or bool(job.unevictable) or not all(shape.is_preemptable for shape in shapes)


def _must_give_back(queue: Queue) -> bool:
    """Returns False if an operator has chosen that the queue may keep what it borrows."""
    may_borrow = any(is_true(each.annotations.get(MAY_BORROW_ANNOTATION, "")) for each in (queue, *queue.ancestors))
    return queue.spec.reclaimable and not may_borrow
