"""`proportion`: queues divide contested room by weight. Room that would stay idle is lent beyond a share."""

from collections.abc import Mapping
from math import lcm
from operator import attrgetter
from typing import NamedTuple

from lahar.plugin import (
    IN_GROUP,
    MODEL_PREFIX,
    PODS,
    Overview,
    Queue,
    Reason,
    Resources,
    depends_on_node,
    dominant_share,
)
from lahar.plugins.common.queue_limits import Limit, QueueLimit
from lahar.plugins.common.shares import SharePlugin, Shares, may_be_busy


class Overused(Reason, frozen=True):
    """The queue holds its whole share of every resource."""

    code = "QueueShare"

    queue: str

    def __str__(self) -> str:
        return f"queue {self.queue} has all of its share"


class Bid(NamedTuple):
    """Says what one queue asks of one resource: its weight, and the least and the most that it can be given."""

    weight: int
    least: int
    most: int


def divide(total: int, bids: Mapping[Queue, Bid]) -> dict[Queue, int]:
    """Gives each bid its weight times one common level, kept between its least and most, until `total` is spent.

    This is water-filling, done exactly in integers.
    """
    if sum(bid.most for bid in bids.values()) <= total:
        return {queue: bid.most for queue, bid in bids.items()}
    # As the level rises, a bid begins to grow at least / weight and stops at most / weight. In `parts` those are whole.
    parts = lcm(*[bid.weight for bid in bids.values()])
    bends = [(bid.least * parts // bid.weight, bid.weight) for bid in bids.values()]
    bends += [(bid.most * parts // bid.weight, -bid.weight) for bid in bids.values()]
    level, growth, left = 0, 0, (total - sum(bid.least for bid in bids.values())) * parts
    if left > 0:
        for bend, change in sorted(bends):
            if (cost := (bend - level) * growth) >= left:
                level, parts = level * growth + left, parts * growth
                break
            level, growth, left = bend, growth + change, left - cost
    return {queue: min(max(level * weight // parts, least), most) for queue, (weight, least, most) in bids.items()}


class Proportion(SharePlugin):
    """Gives each queue a share by weight, up to what it asks for, between its guarantee and its capability."""

    name = "proportion"
    skips_checks = True
    is_monotonic = True
    shares_claim_answers = True
    _assured: Shares | None

    def queue_order(self, queue: Queue) -> tuple[int, float]:
        held: Mapping[str, int] = queue.allocated
        # What a pod is charged by its node shows in no waiting pod's request, so a queue would always seem full of it.
        if self._by_node:
            held = {name: n for name, n in held.items() if name not in self._by_node or queue.demand[name] > n}
        return (-queue.priority, dominant_share(held, self._deserved.get(queue, {})))

    def over_share(self, queue: Queue, request: Resources) -> Reason | None:
        deserved = self._deserved[queue]
        for resource, needed in request.scarce_first():
            if resource == PODS or resource in self._uncontested or resource not in deserved:
                continue
            if needed > (left := deserved[resource] - queue.allocated[resource]):
                return QueueLimit(queue.name, resource, needed, left, deserved[resource], Limit.SHARE)
        return None

    def overused(self, queue: Queue) -> Reason | None:
        for resource, amount in self._deserved[queue].items():
            if queue.allocated[resource] < amount:
                return None
        return Overused(queue.name)

    def assured(self, queue: Queue) -> Mapping[str, int]:
        if self._assured is None:
            # Busy queues might well tolerate every taint.
            total = Resources({name: self._cluster.queueable(name) for name in self._cluster.total})
            self._assured = self._divided(total, {each: total for each in self._queues if may_be_busy(each)})
        return self._assured.get(queue, {})

    def _shares(self, cluster: Overview) -> Shares:
        self._cluster, self._queues = cluster, cluster.queues
        self._assured = None
        asked: dict[Queue, Mapping[str, int]] = {}
        for queue in filter(attrgetter("jobs"), cluster.queues):
            awaited = {name: amount for name in cluster.total if (amount := cluster.awaited(queue, name))}
            asked[queue] = Resources(queue.demand) + awaited if awaited else queue.demand
        self._by_node = set(filter(depends_on_node, cluster.total))
        # A share is no more than was asked for, and pods that start meanwhile may be charged more than they asked for.
        self._uncontested = {
            name for name in self._by_node if sum(each.get(name, 0) for each in asked.values()) <= cluster.usable[name]
        }
        return self._divided(cluster.usable, asked)

    def _divided(self, totals: Mapping[str, int], asked: Mapping[Queue, Mapping[str, int]]) -> Shares:
        """Divides every resource among the queues that ask for some of it, or are guaranteed some."""
        resources = set(self._cluster.total).union(*[queue.demand for queue in self._queues])
        # Weights divide GPUs whatever their model or their group. Limits and guarantees on those hold all the same.
        resources = {name for name in resources if not (name.startswith(MODEL_PREFIX) or IN_GROUP in name)}
        deserved = {queue: dict.fromkeys(resources, 0) for queue in self._queues}
        limited = [queue for queue in self._queues if queue.guarantee or queue.capability]
        for resource in resources:
            total = totals[resource]
            bids = {queue: amount for queue, its in asked.items() if (amount := its.get(resource))}
            # Most resources are neither contested nor limited, and then each queue gets what it asks for.
            if limited or sum(bids.values()) > total:
                bids = divide(
                    total, {queue: self._bid(queue, resource, bids.get(queue, 0)) for queue in (*bids, *limited)}
                )
            for queue, amount in bids.items():
                deserved[queue][resource] = amount
        return deserved

    def _bid(self, queue: Queue, resource: str, asked: int) -> Bid:
        least = self._limits.guarantee(queue, resource)
        most = min(asked, self._limits.ceiling(queue, resource))
        return Bid(max(queue.weight, 1), least, max(least, most))
