"""Counts what the placed pods of each queue and job priority use on each node.

That is the most which evicting them could free, so the search for victims can rule out nodes without looking at pods.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lahar.cluster.job import Job
from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import PLACED, Occupancy
from lahar.cluster.queue import Queue
from lahar.cluster.shape import Shape


class PriorityBand(NamedTuple):
    """The jobs of one queue that have one priority."""

    queue: Queue
    priority: int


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
