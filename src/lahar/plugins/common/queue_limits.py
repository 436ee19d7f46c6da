"""The hard limits that every queue plugin keeps: a queue's state, its capability, and other queues' guarantees."""

from collections.abc import Callable, Sequence

from lahar.plugin import PODS, Pod, Queue, Reason, Resources, describe_amount, request_of
from lahar.plugins.internals import CLUSTER_FULL


class QueueClosed(Reason, frozen=True):
    code = "QueueClosed"

    queue: str
    state: str

    def __str__(self) -> str:
        return f"queue {self.queue} is {self.state}"


class QueueLimit(Reason, frozen=True):
    code = "QueueLimit"

    queue: str
    resource: str
    needed: int
    left: int
    limit: int
    source: str
    """Words around the limit's amount."""
    grows_with_cluster: bool = False

    @property
    def calls_for_nodes(self) -> bool:
        return self.grows_with_cluster

    @property
    def is_capability(self) -> bool:
        return self.source == _CAPABILITY

    def __str__(self) -> str:
        needed, left, limit = (describe_amount(self.resource, max(n, 0)) for n in (self.needed, self.left, self.limit))
        return f"queue {self.queue}: needs {needed} {self.resource}, {left} left of {self.source.format(limit)}"


class BeyondTheCluster(QueueLimit, frozen=True):
    code = CLUSTER_FULL


class GuaranteeTooLarge(Reason, frozen=True):
    code = "GuaranteeTooLarge"

    resource: str
    guarantee: int
    total: int

    def __str__(self) -> str:
        guarantee, total = (describe_amount(self.resource, amount) for amount in (self.guarantee, self.total))
        return (
            f"its guarantee of {guarantee} {self.resource} is more than the {total} there are,"
            " so only what its jobs ask for is withheld from other queues"
        )


_CAPABILITY = "its capability {}"
_CLUSTER = "the {} there are in all"
_UNGUARANTEED = "the {} that other queues' guarantees leave"
_UNCLAIMED = "the {} that others neither hold nor are guaranteed"


class Guaranteed(Reason, frozen=True):
    code = "Guaranteed"

    queue: str
    resource: str
    guarantee: int

    def __str__(self) -> str:
        guarantee = describe_amount(self.resource, self.guarantee)
        return f"queue {self.queue} would fall below its guarantee of {guarantee} {self.resource}"


Held = Callable[[Queue, str], int]


def _allocated(queue: Queue, resource: str) -> int:
    return queue.allocated[resource]


def _beyond_capability(queue: Queue, request: Resources, held: Held) -> Reason | None:
    """It is checked before the other limits, since it is the one that more nodes would not lift."""
    for resource, needed in request.scarce_first() if queue.capability else ():
        limit = None if resource == PODS else queue.capability.get(resource)
        if limit is not None and needed > (left := limit - held(queue, resource)):
            return QueueLimit(queue.name, resource, needed, left, limit, _CAPABILITY)
    return None


def _stated_guarantee(queue: Queue) -> Resources:
    return queue.spec.guarantee.resource


class QueueLimits:
    """For queues that draw on one `total`: the cluster, or in a tree their parent's ceiling. Made afresh each cycle."""

    def __init__(
        self,
        queues: Sequence[Queue],
        total: Callable[[str], int],
        held: Held = _allocated,
        outside: Callable[[str], int] = lambda _: 0,
        *,
        grows: Callable[[str], bool] = lambda _: True,
        guaranteed: Callable[[Queue], Resources] = _stated_guarantee,
    ) -> None:
        """`outside` is the part of the total that others hold, and `grows` says whether more nodes would raise it."""
        self._grows = grows
        self._queues, self._total, self._held, self._outside = queues, total, held, outside
        self._guarantees: dict[str, dict[Queue, int]] = {}
        for queue in queues:
            for resource, stated in guaranteed(queue).items():
                amount = stated if stated <= self._total(resource) else min(stated, queue.demand[resource])
                if amount:
                    self._guarantees.setdefault(resource, {})[queue] = amount
        self._guaranteed = {resource: sum(amounts.values()) for resource, amounts in self._guarantees.items()}

    def guarantee(self, queue: Queue, resource: str) -> int:
        return self._guarantees[resource].get(queue, 0) if resource in self._guarantees else 0

    def ceiling(self, queue: Queue, resource: str) -> int:
        """The most that the queue could hold if all others held only their guarantees."""
        unguaranteed = max(self._total(resource) - self._guaranteed.get(resource, 0), 0)
        most = unguaranteed + self.guarantee(queue, resource)
        return min(most, queue.capability.get(resource, most))

    def refuse_admission(self, queue: Queue, asked: Resources, committed: Held) -> Reason | None:
        if not queue.is_open:
            return QueueClosed(queue.name, queue.state)
        if reason := _beyond_capability(queue, asked, committed):
            return reason
        for resource, needed in asked.scarce_first():
            ceiling = self.ceiling(queue, resource)
            if resource != PODS and needed > (left := ceiling - committed(queue, resource)):
                numbers = (queue.name, resource, needed, left, ceiling)
                if ceiling == self._total(resource):
                    return BeyondTheCluster(*numbers, _CLUSTER, True)
                return QueueLimit(*numbers, _UNGUARANTEED, self._grows(resource))
        return None

    def refuse_placement(self, queue: Queue, request: Resources) -> Reason | None:
        if not queue.is_open:
            return QueueClosed(queue.name, queue.state)
        if reason := _beyond_capability(queue, request, self._held):
            return reason
        for resource, needed in request.scarce_first() if self._guarantees else ():
            limit = None if resource == PODS else self._unclaimed(queue, resource)
            if limit is not None and needed > (left := limit - self._held(queue, resource)):
                return QueueLimit(queue.name, resource, needed, left, limit, _UNCLAIMED, self._grows(resource))
        return None

    def guard(self, queue: Queue, victims: Sequence[Pod]) -> Reason | None:
        for resource, amount in request_of(victims).scarce_first() if queue.spec.guarantee.resource else ():
            guarantee = min(self.guarantee(queue, resource), queue.spec.guarantee.resource[resource])
            if self._held(queue, resource) - amount < guarantee:
                return Guaranteed(queue.name, resource, guarantee)
        return None

    def warning(self, queue: Queue) -> Reason | None:
        for resource, stated in queue.spec.guarantee.resource.scarce_first():
            if stated > self._total(resource):
                return GuaranteeTooLarge(resource, stated, self._total(resource))
        return None

    def _unclaimed(self, queue: Queue, resource: str) -> int | None:
        """What the queue may hold while the unused guarantees of the others stay idle. None if there are none.

        The ceiling would not do: two borrowers could each stay under theirs, and together take a third's guarantee.
        """
        guarantees = self._guarantees.get(resource, {})
        unused = sum(
            max(amount - self._held(other, resource), 0) for other, amount in guarantees.items() if other is not queue
        )
        if not unused:
            return None
        held = sum(self._held(other, resource) for other in self._queues if other is not queue)
        return max(self._total(resource) - self._outside(resource) - held - unused, guarantees.get(queue, 0))
