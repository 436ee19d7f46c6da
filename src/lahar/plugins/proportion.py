"""`proportion`: queues divide contested room by weight. Room that would stay idle is lent beyond a share."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from lahar.plugin import PODS, Job, Overview, Plugin, Queue, Reason, Reservations, Resources, Vote, dominant_share
from lahar.plugins.queue_limits import QueueLimit, QueueLimits

_SHARE = "its share {}"


class Overused(Reason, frozen=True):
    code = "QueueShare"

    queue: str

    def __str__(self) -> str:
        return f"queue {self.queue} has all of its share"


class Claim(NamedTuple):
    weight: int
    least: int
    most: int


def divide(total: int, claims: Mapping[Queue, Claim]) -> dict[Queue, int]:
    """Gives each claim its weight times one common level, kept between its least and most, until `total` is spent."""
    if sum(claim.most for claim in claims.values()) <= total:
        return {queue: claim.most for queue, claim in claims.items()}
    # As the level rises, a claim begins to grow at least / weight and stops at most / weight.
    bends = [(Fraction(claim.least, claim.weight), claim.weight) for claim in claims.values()]
    bends += [(Fraction(claim.most, claim.weight), -claim.weight) for claim in claims.values()]
    level, growth, left = Fraction(0), 0, Fraction(total - sum(claim.least for claim in claims.values()))
    for bend, change in sorted(bends) if left > 0 else ():
        if (cost := (bend - level) * growth) >= left:
            level += left / growth
            break
        level, growth, left = bend, growth + change, left - cost
    return {queue: min(max(int(level * weight), least), most) for queue, (weight, least, most) in claims.items()}


class Proportion(Plugin):
    """Gives each queue a share by weight, up to what it asks for, between its guarantee and its capability."""

    name = "proportion"

    def begin(self, cluster: Overview) -> None:
        self._limits = QueueLimits(cluster)
        self._deserved: dict[Queue, dict[str, int]] = {queue: {} for queue in cluster.queues}
        for resource in {resource for queue in cluster.queues for resource in queue.demand}:
            claims = {queue: self._claim(queue, resource) for queue in cluster.queues}
            for queue, amount in divide(cluster.total[resource], claims).items():
                self._deserved[queue][resource] = amount

    def queue_order(self, queue: Queue) -> tuple[int, float]:
        return (-queue.spec.priority, dominant_share(queue.allocated, self._deserved[queue]))

    def twin_key(self, job: Job) -> None:
        return None

    def admit(self, job: Job, asked: Resources, reserved: Reservations) -> Vote | Reason:
        assert job.queue
        return self._limits.refuse_admission(job.queue, asked, reserved) or Vote.PERMIT

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        return self._limits.refuse_placement(queue, request)

    def over_share(self, queue: Queue, request: Resources) -> Reason | None:
        deserved = self._deserved[queue]
        for resource, needed in request.scarce_first():
            if resource != PODS and needed > (left := deserved[resource] - queue.allocated[resource]):
                return QueueLimit(queue.name, resource, needed, left, deserved[resource], _SHARE)
        return None

    def overused(self, queue: Queue) -> Reason | None:
        if all(queue.allocated[resource] >= amount for resource, amount in self._deserved[queue].items()):
            return Overused(queue.name)
        return None

    def queue_warning(self, queue: Queue) -> Reason | None:
        return self._limits.warning(queue)

    def _claim(self, queue: Queue, resource: str) -> Claim:
        least = self._limits.guarantee(queue, resource)
        most = min(queue.demand[resource], self._limits.ceiling(queue, resource))
        return Claim(max(queue.spec.weight, 1), least, max(least, most))
