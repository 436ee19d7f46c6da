"""The hard limits that every queue plugin keeps: a queue's state, its capability, and other queues' guarantees."""

from lahar.plugin import PODS, Overview, Queue, Reason, Reservations, Resources, describe_amount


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

    def __str__(self) -> str:
        needed, left, limit = (describe_amount(self.resource, max(n, 0)) for n in (self.needed, self.left, self.limit))
        return f"queue {self.queue}: needs {needed} {self.resource}, {left} left of {self.source.format(limit)}"


class GuaranteeTooLarge(Reason, frozen=True):
    code = "GuaranteeTooLarge"

    resource: str
    guarantee: int
    total: int

    def __str__(self) -> str:
        guarantee, total = (describe_amount(self.resource, amount) for amount in (self.guarantee, self.total))
        return (
            f"its guarantee of {guarantee} {self.resource} is more than the cluster's {total},"
            " so only what its jobs ask for is withheld from other queues"
        )


_CAPABILITY = "its capability {}"
_CLUSTER = "the cluster's {}"
_UNGUARANTEED = "the {} that other queues' guarantees leave"
_UNCLAIMED = "the {} that other queues neither hold nor are guaranteed"


class QueueLimits:
    """Made afresh for each cycle."""

    def __init__(self, cluster: Overview) -> None:
        self._cluster = cluster
        self._guarantees: dict[str, dict[Queue, int]] = {}
        for queue in cluster.queues:
            for resource, stated in queue.spec.guarantee.resource.items():
                amount = stated if stated <= cluster.total[resource] else min(stated, queue.demand[resource])
                if amount:
                    self._guarantees.setdefault(resource, {})[queue] = amount
        self._guaranteed = {resource: sum(amounts.values()) for resource, amounts in self._guarantees.items()}

    def guarantee(self, queue: Queue, resource: str) -> int:
        return self._guarantees[resource].get(queue, 0) if resource in self._guarantees else 0

    def ceiling(self, queue: Queue, resource: str) -> int:
        """The most that the queue could hold if all others held only their guarantees."""
        unguaranteed = max(self._cluster.total[resource] - self._guaranteed.get(resource, 0), 0)
        most = unguaranteed + self.guarantee(queue, resource)
        return min(most, queue.capability.get(resource, most))

    def refuse_admission(self, queue: Queue, asked: Resources, reserved: Reservations) -> Reason | None:
        if not queue.is_open:
            return QueueClosed(queue.name, queue.state)
        for resource, needed in asked.scarce_first():
            ceiling = self.ceiling(queue, resource)
            if resource != PODS and needed > (left := ceiling - reserved.committed(queue, resource)):
                is_whole_cluster = ceiling == self._cluster.total[resource]
                source = _CLUSTER if is_whole_cluster else _UNGUARANTEED
                source = _CAPABILITY if ceiling == queue.capability.get(resource) else source
                return QueueLimit(queue.name, resource, needed, left, ceiling, source)
        return None

    def refuse_placement(self, queue: Queue, request: Resources) -> Reason | None:
        if not queue.is_open:
            return QueueClosed(queue.name, queue.state)
        if not (queue.capability or self._guarantees):
            return None
        for resource, needed in request.scarce_first():
            limits = ((queue.capability.get(resource), _CAPABILITY), (self._unclaimed(queue, resource), _UNCLAIMED))
            for limit, source in limits if resource != PODS else ():
                if limit is not None and needed > (left := limit - queue.allocated[resource]):
                    return QueueLimit(queue.name, resource, needed, left, limit, source)
        return None

    def warning(self, queue: Queue) -> Reason | None:
        for resource, stated in queue.spec.guarantee.resource.scarce_first():
            if stated > self._cluster.total[resource]:
                return GuaranteeTooLarge(resource, stated, self._cluster.total[resource])
        return None

    def _unclaimed(self, queue: Queue, resource: str) -> int | None:
        """What the queue may hold while the unused guarantees of the others stay idle. None if there are none.

        The ceiling would not do: two borrowers could each stay under theirs, and together take a third's guarantee.
        """
        guarantees = self._guarantees.get(resource, {})
        unused = sum(
            max(amount - other.allocated[resource], 0) for other, amount in guarantees.items() if other is not queue
        )
        if not unused:
            return None
        held = sum(other.allocated[resource] for other in self._cluster.queues if other is not queue)
        return max(self._cluster.total[resource] - held - unused, guarantees.get(queue, 0))
