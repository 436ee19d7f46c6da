"""`capacity` under `enableHierarchy`: queues form a tree by `spec.parent`, and limits hold at every level."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import inf

from lahar.plugin import Claim, Commitments, Job, Overview, Pod, Queue, Reason, Resources, Vote
from lahar.plugins.capacity import Capacity
from lahar.plugins.common.queue_limits import QueueLimits
from lahar.plugins.common.shares import Shares
from lahar.plugins.internals import ROOT_QUEUE

_NO_LIMIT = 2**100


class MisplacedQueue(Reason, frozen=True):
    code = "QueueTree"

    queue: str
    problem: str

    def __str__(self) -> str:
        return f"queue {self.queue} {self.problem}"


class CapacityTree(Capacity):
    """Serves branches by how much of their `deserved` they hold. Limits hold at every level of the queue tree."""

    queues_interact = True

    def queue_order(self, queue: Queue) -> tuple[int, object]:
        """Two queues compare where their branches part."""
        path = [each for each in _from_the_top(queue) if each.name != ROOT_QUEUE]
        return (-queue.spec.priority, [(self._fullness(each), each.created, each.name) for each in path])

    def victim_order(self, claim: Claim, queue: Queue) -> int:
        """Closer relatives pay first."""
        return -len(set(queue.ancestors) & set(claim.queue.ancestors))

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote | Reason:
        assert job.queue
        committed = partial(self._committed, commitments)
        refusals = (limits.refuse_admission(queue, asked, committed) for queue, limits in self._lineage(job.queue))
        return self._misplaced(job.queue) or _hardest(refusals) or Vote.PERMIT

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        refusals = (limits.refuse_placement(each, request) for each, limits in self._lineage(queue))
        return self._misplaced(queue) or _hardest(refusals)

    def ceiling(self, queue: Queue, resource: str) -> int:
        return self._limits_of[queue].ceiling(queue, resource) if queue in self._limits_of else 0

    def queue_warning(self, queue: Queue) -> Reason | None:
        return _unrooted(queue) or self._limits_of[queue].warning(queue)

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods without which a branch would fall below its guarantee, unless its own job gains."""
        victim_queue = victims[0].job and victims[0].job.queue
        gaining = (for_queue, *for_queue.ancestors) if for_queue else ()
        losing = (
            [(queue, limits) for queue, limits in self._lineage(victim_queue) if queue not in gaining]
            if victim_queue
            else []
        )
        return next(filter(None, (limits.guard(queue, victims) for queue, limits in losing)), None)

    def _set_limits(self, cluster: Overview) -> None:
        self._children: dict[Queue | None, list[Queue]] = {}
        for queue in cluster.queues:
            self._children.setdefault(queue.ancestors[0] if queue.ancestors else None, []).append(queue)
        self._cluster = cluster
        self._guarantees: dict[Queue, Resources] = {}
        self._limits_of: dict[Queue, QueueLimits] = {}
        self._add_family(None)

    def _shares(self, cluster: Overview) -> Shares:
        return {queue: queue.spec.deserved.at_least(queue.spec.guarantee.resource) for queue in cluster.queues}

    def _levels(self, queue: Queue) -> Sequence[Queue]:
        return (queue, *[each for each in queue.ancestors if each.name != ROOT_QUEUE][: self.ancestor_level])

    def _held(self, queue: Queue, resource: str) -> int:
        return queue.branch(resource)

    def _add_family(self, parent: Queue | None) -> None:
        """The children of a queue share its ceiling.

        The root has none unless it states one. But a guarantee can be kept only out of what the cluster has.
        """
        cluster, family = self._cluster, self._children.get(parent, [])
        guaranteed = {resource for child in family for resource in self._guarantee(child)}
        above = _from_the_top(parent) if parent else []

        def total(resource: str) -> int:
            ceiling = self._limits_of[parent].ceiling(parent, resource) if parent else _NO_LIMIT
            return min(ceiling, cluster.total[resource]) if resource in guaranteed else ceiling

        def outside(resource: str) -> int:
            """The part of that total which is not there for the family, since others hold it."""
            others = sum(top.branch(resource) for top in self._children[None])
            others += cluster.held_outside_queues(resource) - sum(child.branch(resource) for child in family)
            return max(total(resource) - (cluster.total[resource] - others), 0)

        def grows(resource: str) -> bool:
            return all(total(resource) < each.capability.get(resource, inf) for each in above)

        limits = QueueLimits(family, total, Queue.branch, outside, grows=grows, guaranteed=self._guarantee)
        self._limits_of |= dict.fromkeys(family, limits)
        for child in family:
            if child in self._children:
                self._add_family(child)

    def _guarantee(self, queue: Queue) -> Resources:
        """At least what its children are guaranteed, or other branches could take that."""
        if queue not in self._guarantees:
            below, total = Resources(), self._cluster.total
            for child in self._children.get(queue, ()):
                below += {name: amount for name, amount in self._guarantee(child).items() if amount <= total[name]}
            self._guarantees[queue] = below.at_least(queue.spec.guarantee.resource)
        return self._guarantees[queue]

    def _lineage(self, queue: Queue) -> list[tuple[Queue, QueueLimits]]:
        """From the top, so that a limit which a queue inherits is named where it is set."""
        return [(each, self._limits_of[each]) for each in _from_the_top(queue) if each in self._limits_of]

    def _committed(self, commitments: Commitments, queue: Queue, resource: str) -> int:
        below = sum(self._committed(commitments, child, resource) for child in self._children.get(queue, ()))
        return commitments.committed(queue, resource) + below

    def _misplaced(self, queue: Queue) -> Reason | None:
        if reason := _unrooted(queue):
            return reason
        if queue in self._children:
            return MisplacedQueue(queue.name, "has child queues, and only a queue without any runs jobs")
        return None


def _hardest(refusals: Iterable[Reason | None]) -> Reason | None:
    """The first that more nodes would not lift, or else the first."""
    return min(filter(None, refusals), key=lambda refusal: refusal.calls_for_nodes, default=None)


def _from_the_top(queue: Queue) -> list[Queue]:
    return [*reversed(queue.ancestors), queue]


def _unrooted(queue: Queue) -> Reason | None:
    path = _from_the_top(queue)
    parent = path[0].parent_name
    if parent in (None, ROOT_QUEUE):
        return None
    if queue.problem:
        return MisplacedQueue(queue.name, f"cannot be used: {queue.problem}")
    if any(each.name == parent for each in path):
        return MisplacedQueue(queue.name, "is under a loop of parents")
    return MisplacedQueue(queue.name, f"is under {parent}, which does not exist")
