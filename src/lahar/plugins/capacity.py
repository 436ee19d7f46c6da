"""`capacity`: each queue is told what it deserves. It may borrow beyond that, until others reclaim the room.

Under `enableHierarchy`, `CapacityTree` takes its place: queues form a tree by `spec.parent`, and limits hold at every
level.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from typing import Annotated

from msgspec import Meta

from lahar.plugin import (
    MODEL_PREFIX,
    ROOT_QUEUE,
    Claim,
    Commitments,
    Job,
    Key,
    Overview,
    Plugin,
    Pod,
    Queue,
    Reason,
    Resources,
    Vote,
    is_gpu,
)
from lahar.plugins.common.queue_limits import QueueLimits
from lahar.plugins.common.shares import SharePlugin, Shares

_ALWAYS_COUNTED = "the devices of resource claims always count in queues"

_NO_LIMIT = 2**100

_Rank = tuple[tuple[float, bool], float, str]
"""A queue ranks among its siblings by its fullness, its age and its name."""


class Capacity(SharePlugin):
    """Serves queues by how much of their `deserved` they hold, up to their capability."""

    name = "capacity"
    skips_checks = True
    is_monotonic = True
    shares_claim_answers = True
    ancestor_level: Annotated[int, Key("ancestorReclaimLevel"), Meta(ge=0)] = 0
    """How many of a queue's ancestors count in reclaim, under `enableHierarchy`."""

    inert_arguments = {
        "capacity.DynamicResourceAllocationEnable": _ALWAYS_COUNTED,
        "capacity.DRAConsumableCapacityEnable": _ALWAYS_COUNTED,
    }

    @classmethod
    def with_hierarchy(cls) -> type[Plugin]:
        return CapacityTree

    def argument_warnings(self) -> Iterator[str]:
        if self.ancestor_level and not self.queues_interact:
            yield "ancestorReclaimLevel has no effect without enableHierarchy"

    def queue_order(self, queue: Queue) -> tuple[int, object]:
        return (-queue.priority, self._fullness(queue))

    def _shares(self, cluster: Overview) -> Shares:
        return {queue: _with_all_models(_deserved(queue, self._limits), cluster) for queue in cluster.queues}

    def _fullness(self, queue: Queue) -> tuple[float, bool]:
        """A queue that deserves nothing counts as full, and goes after those that are just full."""
        deserved = self._deserved.get(queue, {})
        shares = [self._held(queue, resource) / amount for resource, amount in deserved.items() if amount]
        return (max(shares, default=1), not shares)


def _deserved(queue: Queue, limits: QueueLimits) -> Mapping[str, int]:
    """Returns the share that the queue states, cut to its ceiling and raised to its guarantee."""
    stated = queue.deserved
    return {
        resource: max(min(stated[resource], limits.ceiling(queue, resource)), limits.guarantee(queue, resource))
        for resource in {*stated, *queue.guarantee}
    }


def _with_all_models(share: Mapping[str, int], cluster: Overview) -> Mapping[str, int]:
    """Gives a share that names GPUs only by model none of the other models. They would otherwise come with its CPUs."""
    if not any(name.startswith(MODEL_PREFIX) for name in share) or any(map(is_gpu, share)):
        return share
    return {name: 0 for name in cluster.total if name.startswith(MODEL_PREFIX)} | dict(share)


class MisplacedQueue(Reason, frozen=True):
    """The queue cannot run jobs, because it has children, a missing parent, or a loop above it."""

    code = "QueueTree"

    queue: str
    problem: str

    def __str__(self) -> str:
        return f"queue {self.queue} {self.problem}"


class CapacityTree(Capacity):
    """Serves branches by how much of their `deserved` they hold. Limits hold at every level of the queue tree."""

    queues_interact = True
    orders_by_branch = True
    skips_checks = True
    is_monotonic = True
    shares_claim_answers = True

    def queue_order(self, queue: Queue) -> tuple[int, object]:
        """Two queues are compared where their branches part."""
        # The scheduler adds the queue's own age and name.
        above = map(self._rank_among_siblings, self._path(queue)[:-1])
        return (-queue.priority, [*above, self._rank_among_siblings(queue)[:1]])

    def victim_order(self, claim: Claim, queue: Queue) -> tuple[object, ...]:
        """The queues that share more ancestors with the preemptor's lose pods first, and then the fullest branches.

        No name is part of the key, so that between cousins who have borrowed alike, the lower job priority pays.
        """
        fullness = map(self._reversed_fullness, self._path(queue))
        return (-len(set(queue.ancestors).intersection(claim.queue.ancestors)), queue.priority, *fullness)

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
        self._paths: dict[Queue, list[Queue]] = {}
        self._ranks: dict[Queue, tuple[int, _Rank]] = {}
        self._guarantees: dict[Queue, Resources] = {}
        self._limits_of: dict[Queue, QueueLimits] = {}
        self._add_children(None)

    def _shares(self, cluster: Overview) -> Shares:
        return {queue: _with_all_models(queue.deserved.at_least(queue.guarantee), cluster) for queue in cluster.queues}

    def _levels(self, queue: Queue) -> Sequence[Queue]:
        return (queue, *[each for each in queue.ancestors if each.name != ROOT_QUEUE][: self.ancestor_level])

    def _held(self, queue: Queue, resource: str) -> int:
        return queue.branch(resource)

    def _path(self, queue: Queue) -> list[Queue]:
        if (path := self._paths.get(queue)) is None:
            path = self._paths[queue] = [each for each in _from_the_top(queue) if each.name != ROOT_QUEUE]
        return path

    def _reversed_fullness(self, queue: Queue) -> tuple[float, bool]:
        fullness, deserves_nothing = self._rank_among_siblings(queue)[0]
        return (-fullness, not deserves_nothing)

    def _rank_among_siblings(self, queue: Queue) -> _Rank:
        """Every queue below this one has the rank in its key, so it is kept until the branch holds something else."""
        known = self._ranks.get(queue)
        if known is None or known[0] != queue.branch_changes:
            known = self._ranks[queue] = (queue.branch_changes, (self._fullness(queue), queue.created, queue.name))
        return known[1]

    def _add_children(self, parent: Queue | None) -> None:
        """Sets the limits of the parent's children, which share its ceiling, and then of all the queues below them.

        The root has no ceiling unless it states one. But a guarantee can be kept only out of what the cluster has.
        """
        cluster, siblings = self._cluster, self._children.get(parent, [])
        guaranteed = {resource for child in siblings for resource in self._guarantee(child)}
        above = _from_the_top(parent) if parent else []

        def total(resource: str) -> int:
            ceiling = self._limits_of[parent].ceiling(parent, resource) if parent else _NO_LIMIT
            return min(ceiling, cluster.total[resource]) if resource in guaranteed else ceiling

        def outside(resource: str) -> int:
            """Returns the part of that total which these queues cannot have, since others hold it."""
            others = sum(top.branch(resource) for top in self._children[None])
            others += cluster.used_outside_queues(resource) - sum(child.branch(resource) for child in siblings)
            return max(total(resource) - (cluster.total[resource] - others), 0)

        def grows(resource: str) -> bool:
            return all(total(resource) < each.capability.get(resource, inf) for each in above)

        limits = QueueLimits(siblings, total, Queue.branch, outside, grows=grows, guaranteed=self._guarantee)
        self._limits_of |= dict.fromkeys(siblings, limits)
        for child in siblings:
            if child in self._children:
                self._add_children(child)

    def _guarantee(self, queue: Queue) -> Resources:
        """A queue is guaranteed at least what its children are, or else other branches could take that."""
        if queue not in self._guarantees:
            below, total = Resources(), self._cluster.total
            for child in self._children.get(queue, ()):
                below += {name: amount for name, amount in self._guarantee(child).items() if amount <= total[name]}
            self._guarantees[queue] = below.at_least(queue.guarantee)
        return self._guarantees[queue]

    def _lineage(self, queue: Queue) -> list[tuple[Queue, QueueLimits]]:
        """Lists the queue and its ancestors from the top, so that an inherited limit is named where it is set."""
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
    """Returns the first refusal that more nodes would not lift, or else the first of all."""
    return min(filter(None, refusals), key=lambda refusal: refusal.calls_for_nodes, default=None)


def _from_the_top(queue: Queue) -> list[Queue]:
    return [*reversed(queue.ancestors), queue]


def _unrooted(queue: Queue) -> Reason | None:
    """Says why the queue's line of parents does not reach the root."""
    path = _from_the_top(queue)
    parent = path[0].parent_name
    if parent in (None, ROOT_QUEUE):
        return None
    if queue.problem:
        return MisplacedQueue(queue.name, f"cannot be used: {queue.problem}")
    if any(each.name == parent for each in path):
        return MisplacedQueue(queue.name, "is under a loop of parents")
    return MisplacedQueue(queue.name, f"is under {parent}, which does not exist")
