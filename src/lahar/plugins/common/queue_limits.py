"""The hard limits that every queue plugin keeps: a queue's state, its capability, and other queues' guarantees."""

from collections.abc import Callable, Sequence
from enum import Enum, auto

from lahar.plugin import CLUSTER_FULL, PODS, Pod, Queue, Reason, Resources, Shortage, describe_amount, request_of


class QueueClosed(Reason, frozen=True):
    """The queue is not open."""

    code = "QueueClosed"

    queue: str
    state: str

    def __str__(self) -> str:
        return f"queue {self.queue} is {self.state}"


class Limit(Enum):
    """The kinds of limit that a queue can run into."""

    CAPABILITY = auto()
    CLUSTER = auto()
    UNGUARANTEED = auto()
    """It is what would be left if all other queues held only their guarantees."""
    AVAILABLE = auto()
    """It is what is left now, if other queues' unused guarantees stay idle."""
    SHARE = auto()


_WORDS = {
    Limit.CAPABILITY: "its capability {}",
    Limit.CLUSTER: "the {} there are in all",
    Limit.UNGUARANTEED: "the {} that other queues' guarantees leave",
    Limit.AVAILABLE: "the {} that others neither hold nor are guaranteed",
    Limit.SHARE: "its share {}",
}


class QueueLimit(Reason, frozen=True):
    """A limit of the queue or of one above it, or other queues' guarantees, leave too little of a resource."""

    code = "QueueLimit"

    queue: str
    resource: str
    needed: int
    left: int
    limit: int
    kind: Limit
    grows_with_cluster: bool = False

    @property
    def calls_for_nodes(self) -> bool:
        return self.grows_with_cluster

    @property
    def short_of(self) -> Shortage:
        queue = self.queue if self.is_capability else None
        return Shortage(self.resource, self.needed - self.left, self.kind, queue)

    @property
    def is_capability(self) -> bool:
        return self.kind is Limit.CAPABILITY

    def __str__(self) -> str:
        needed, left, limit = (describe_amount(self.resource, max(n, 0)) for n in (self.needed, self.left, self.limit))
        return f"queue {self.queue}: needs {needed} {self.resource}, {left} left of {_WORDS[self.kind].format(limit)}"


class BeyondTheCluster(QueueLimit, frozen=True):
    """The limit that keeps the job from being admitted is the size of the cluster itself."""

    code = CLUSTER_FULL


class GuaranteeTooLarge(Reason, frozen=True):
    """A warning that the queue is guaranteed more than there is."""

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


class Guaranteed(Reason, frozen=True):
    """The queue's guarantee guards the victims."""

    code = "Guaranteed"

    queue: str
    resource: str
    guarantee: int

    def __str__(self) -> str:
        guarantee = describe_amount(self.resource, self.guarantee)
        return f"queue {self.queue} would fall below its guarantee of {guarantee} {self.resource}"


Held = Callable[[Queue, str], int]
"""Says how much of a resource counts against a queue's limits."""


def _allocated(queue: Queue, resource: str) -> int:
    return queue.allocated[resource]


def _beyond_capability(queue: Queue, request: Resources, held: Held) -> Reason | None:
    """The capability is checked before the other limits, since it is the one that more nodes would not lift."""
    if not queue.capability:
        return None
    for resource, needed in request.scarce_first():
        limit = None if resource == PODS else queue.capability.get(resource)
        if limit is not None and needed > (left := limit - held(queue, resource)):
            return QueueLimit(queue.name, resource, needed, left, limit, Limit.CAPABILITY)
    return None


def _stated_guarantee(queue: Queue) -> Resources:
    return queue.guarantee


class QueueLimits:
    """The limits of some queues that draw on one total: the cluster, or in a tree their parent's ceiling.

    It is made afresh in each cycle.
    """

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
        """Returns the most that the queue could hold if all others held only their guarantees."""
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
                    return BeyondTheCluster(*numbers, Limit.CLUSTER, True)
                return QueueLimit(*numbers, Limit.UNGUARANTEED, self._grows(resource))
        return None

    def refuse_placement(self, queue: Queue, request: Resources) -> Reason | None:
        if not queue.is_open:
            return QueueClosed(queue.name, queue.state)
        if reason := _beyond_capability(queue, request, self._held):
            return reason
        if not self._guarantees:
            return None
        for resource, needed in request.scarce_first():
            limit = None if resource == PODS else self._available(queue, resource)
            if limit is not None and needed > (left := limit - self._held(queue, resource)):
                return QueueLimit(queue.name, resource, needed, left, limit, Limit.AVAILABLE, self._grows(resource))
        return None

    def guard(self, queue: Queue, victims: Sequence[Pod]) -> Reason | None:
        if not queue.guarantee:
            return None
        for resource, amount in request_of(victims).scarce_first():
            guarantee = min(self.guarantee(queue, resource), queue.guarantee[resource])
            if self._held(queue, resource) - amount < guarantee:
                return Guaranteed(queue.name, resource, guarantee)
        return None

    def warning(self, queue: Queue) -> Reason | None:
        for resource, stated in queue.guarantee.scarce_first():
            if stated > self._total(resource):
                return GuaranteeTooLarge(resource, stated, self._total(resource))
        return None

    def _available(self, queue: Queue, resource: str) -> int | None:
        """Returns what the queue may hold while the others' unused guarantees stay idle, or None if there are none.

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
