"""Counts, on each node, what reclaim could take from the pods there, whoever the preemptor is.

A priority band stays open to reclaim if any one of its pods could go. So a queue that has borrowed one model of GPU, or
runs a launcher without any, seems to offer all that it holds. This count leaves out the pods that are sure to stay.

One decision can come sooner for it. A search that meets a pod whose bind is not confirmed waits for that, but it no
longer meets such a pod on a node where evictions could never be enough.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lahar.cluster import Cluster, Horizon, Pod, Queue, Shape
from lahar.cluster.node import LARGEST
from lahar.cluster.nodes import Amounts
from lahar.cluster.pod import PLACED
from lahar.cluster.priority_bands import PriorityBand
from lahar.objects.quantity import PODS
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.counts import RoomCounter
from lahar.scheduler.placement.domains import Room
from lahar.scheduler.preemption.rules import PreemptionRules

_ALLOCATED = ""
"""Under this key are counted the pods that have devices or volumes."""

_Use = tuple[str, int, int]
"""A resource, the index of a node, and an amount."""


class Reclaimable:
    """Serves one run of an action. It looks at a queue's pods again only when the queue holds something else."""

    def __init__(self, cluster: Cluster, work: Work) -> None:
        self._cluster, self._work = cluster, work
        self._uses: dict[Queue, tuple[int, list[_Use]]] = {}
        self._exact: Counter[tuple[str, int]] = Counter()
        """A tenant's requests may add up to more than an array can hold."""
        self._totals: defaultdict[str, Amounts] = defaultdict(lambda: np.zeros(len(cluster.nodes.ordered), np.int64))

    def room(
        self, rules: PreemptionRules, counts: RoomCounter, shapes: Iterable[Shape], own: Sequence[PriorityBand]
    ) -> Room:
        """Returns the most pods of each shape that evictions could make room for. The `own` bands count in full."""
        self._catch_up(rules)
        room, bands = {}, tuple(own)
        # A pod that holds nothing else which the preemptor needs can still be evicted for its slot.
        slots = self._cluster.view(Horizon.LATER).allocatable(PODS)
        for shape in shapes:
            free = {name: counts.free_without(bands, name) + self._totals[name] for name in shape.request}
            room[shape] = counts.how_many(shape, [slots if name == PODS else each for name, each in free.items()])
            if shape.allocators and not any(each.looks_around(shape) for each in shape.allocators):
                is_touched = counts.free_without(bands, PODS) > counts.free_without((), PODS)
                is_touched |= self._totals[_ALLOCATED] > 0
                served = np.minimum.reduce([each.most_pods(shape, Horizon.LATER) for each in shape.allocators])
                room[shape] = np.where(is_touched, room[shape], np.minimum(room[shape], served))
        return room

    def _catch_up(self, rules: PreemptionRules) -> None:
        for queue in self._cluster.queues.values():
            changes, uses = self._uses.get(queue, (-1, []))
            if changes != queue.branch_changes:
                self._work.pause()
                fresh = [use for pod in self._could_go(rules, queue) for use in _uses_of(pod)]
                self._uses[queue] = (queue.branch_changes, fresh)
                for sign, each in ((-1, uses), (1, fresh)):
                    for name, index, amount in each:
                        self._exact[name, index] += sign * amount
                        self._totals[name][index] = min(self._exact[name, index], LARGEST)

    @staticmethod
    def _could_go(rules: PreemptionRules, queue: Queue) -> Iterator[Pod]:
        pods = (pod for job in queue.jobs if job.allocated for pod in job.pods if pod.state in PLACED)
        return (pod for pod in pods if not rules.never_reclaims(pod))


def _uses_of(pod: Pod) -> Iterator[_Use]:
    if pod.node and pod.node.index >= 0:
        yield from ((name, pod.node.index, amount) for name, amount in pod.shape.request.items())
        if pod.allocators or pod.allocations:
            yield (_ALLOCATED, pod.node.index, 1)
