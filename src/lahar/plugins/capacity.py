"""`capacity`: each queue is told what it deserves. It may borrow beyond that, until others reclaim the room."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from msgspec import Meta

from lahar.plugin import Key, Overview, Plugin, Queue
from lahar.plugins.common.queue_limits import QueueLimits
from lahar.plugins.common.shares import SharePlugin, Shares

_NO_CLAIMS = "pods with resource claims stay pending"


class Capacity(SharePlugin):
    """Serves queues by how much of their `deserved` they hold, up to their capability."""

    name = "capacity"
    ancestor_level: Annotated[int, Key("ancestorReclaimLevel"), Meta(ge=0)] = 0
    """How many of a queue's ancestors count in reclaim, under `enableHierarchy`."""

    inert_arguments = {
        "capacity.DynamicResourceAllocationEnable": _NO_CLAIMS,
        "capacity.DRAConsumableCapacityEnable": _NO_CLAIMS,
    }

    @classmethod
    def with_hierarchy(cls) -> type[Plugin]:
        from lahar.plugins.capacity_tree import CapacityTree

        return CapacityTree

    def argument_warnings(self) -> Iterator[str]:
        if self.ancestor_level and not self.queues_interact:
            yield "ancestorReclaimLevel has no effect without enableHierarchy"

    def queue_order(self, queue: Queue) -> tuple[int, object]:
        return (-queue.spec.priority, self._fullness(queue))

    def _shares(self, cluster: Overview) -> Shares:
        return {queue: _deserved(queue, self._limits) for queue in cluster.queues}

    def _fullness(self, queue: Queue) -> tuple[float, bool]:
        """A queue that deserves nothing counts as full, and goes after those that are just full."""
        deserved = self._deserved.get(queue, {})
        shares = [self._held(queue, resource) / amount for resource, amount in deserved.items() if amount]
        return (max(shares, default=1), not shares)


def _deserved(queue: Queue, limits: QueueLimits) -> Mapping[str, int]:
    stated = queue.spec.deserved
    return {
        resource: max(min(stated[resource], limits.ceiling(queue, resource)), limits.guarantee(queue, resource))
        for resource in {*stated, *queue.spec.guarantee.resource}
    }
