"""Counts what the placed pods of each queue and job priority use on each node.

That is the most which evicting them could free, so the search for victims can rule out nodes without looking at pods.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.job import Job
from lahar.cluster.node import LARGEST, Horizon, Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import PLACED, Occupancy
from lahar.cluster.queue import Queue
from lahar.cluster.shape import Shape

_NODES_FOR_A_STEP = 16
"""A band is small if it is on fewer than one in so many nodes."""


class PriorityBand(NamedTuple):
    """The jobs of one queue that have one priority."""

    queue: Queue
    priority: int


def pods_in(bands: Iterable[PriorityBand]) -> int:
    return sum(queue.placed[priority] for queue, priority in bands)


class Bands:
    """The priority bands in the order in which they are to lose pods.

    They are found only as they are asked for. Most searches need the first alone, and there may be a thousand queues.
    """

    def __init__(self, bands: Iterator[PriorityBand]) -> None:
        self._found: list[PriorityBand] = []
        self._rest = bands

    def __iter__(self) -> Iterator[PriorityBand]:
        for position in count():
            if position == len(self._found):
                if (band := next(self._rest, None)) is None:
                    return
                self._found.append(band)
            yield self._found[position]

    def first(self, depth: int) -> tuple[PriorityBand, ...]:
        return tuple(islice(self, depth))


class PriorityBands:
    """Keeps a meter for each band and resource, under that pair as its key, once a search has asked about the band."""

    def __init__(self, nodes: NodeTable) -> None:
        self.counted: set[PriorityBand] = set()
        self._nodes = nodes

    def start_counting(self, band: PriorityBand) -> None:
        if band not in self.counted:
            self.counted.add(band)
            jobs = (job for job in band.queue.jobs if job.priority == band.priority)
            placed = Counter(
                (pod.node, pod.shape) for job in jobs for pod in job.pods if pod.node and pod.state in PLACED
            )
            for (node, shape), pods in placed.items():
                self._count(band, (node,), shape, pods)

    def add_use(self, band: PriorityBand, resource: str, amounts: NDArray[np.int64]) -> None:
        """Adds what the band uses on each node to the amounts."""
        self.start_counting(band)
        if (meter := self._nodes.meters.get((band, resource))) is None:
            return
        # Only a few hundred meters have arrays at a time, and a thousand small queues must not push the others out.
        if len(meter.by_node) * _NODES_FOR_A_STEP >= len(amounts):
            amounts += self._nodes.column((band, resource), Horizon.LATER)
            return
        for node, (used, _, _) in meter.by_node.items():
            if node.index >= 0:
                amounts[node.index] += min(used, LARGEST)

    def count_pods(self, job: Job, nodes: Sequence[Node], shape: Shape, sign: int) -> None:
        if job.queue and (band := PriorityBand(job.queue, job.priority)) in self.counted:
            self._count(band, nodes, shape, sign)

    def count_job(self, job: Job, sign: int) -> None:
        if not self.counted:
            return
        for pod in job.pods:
            if pod.node and pod.state in PLACED:
                self.count_pods(job, (pod.node,), pod.shape, sign)

    def forget(self, queue: Queue) -> None:
        self.counted = {band for band in self.counted if band.queue is not queue}

    def _count(self, band: PriorityBand, nodes: Sequence[Node], shape: Shape, pods: int) -> None:
        for resource, amount in shape.request.items():
            self._nodes.count((band, resource), nodes, Occupancy.USING, amount * pods)
