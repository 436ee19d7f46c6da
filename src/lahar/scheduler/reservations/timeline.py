"""Keeps track of when each pod is expected to leave its node. Pods are rows of arrays, which are updated job by job."""

from collections.abc import Iterable, Sequence
from math import inf, nan
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Cluster, Job, Node, Pod, Queue
from lahar.cluster.pod import CHARGED
from lahar.cluster.terms import OWNER_LABEL
from lahar.objects.resources import Resources

OVERRUN = 300.0
"""For this many seconds, a pod that outlives its time is still expected to leave at any moment."""

_EXTRA_ROWS = 256

Indices = NDArray[np.intp]
_charged_as = attrgetter("shape", "surcharge")


class Charge(NamedTuple):
    """Says what a pod counts for, and against which queue. Pods with the same charge share one number for it."""

    queue: Queue | None
    request: Resources


class Departures(NamedTuple):
    """Lists the pods that will leave, the soonest first."""

    ends: NDArray[np.float64]
    """The end is infinite for a pod that states no time, or has overrun it."""
    nodes: Indices
    charges: Indices
    rows: Indices


def is_service(pod: Pod) -> bool:
    """Returns whether the pod never finishes, as a replica of a Deployment does not."""
    return OWNER_LABEL in pod.labels and pod.time_limit is None and not (pod.job and pod.job.spec.runtime)


class Timeline:
    """Has a row for each pod that may leave. Other schedulers' pods and services have none, and are not awaited."""

    def __init__(self, cluster: Cluster) -> None:
        self.version = 0
        self.next_overrun = inf
        """At this time the first known end becomes unknown."""
        self._cluster = cluster
        self._now = -inf
        self._stale: set[Job] = set()
        self._unsettled: set[Job] = set()
        """These jobs are read again in every cycle, since their binds are unconfirmed or their nodes are missing."""
        self._departures: Departures | None = None
        self._clear()

    def note(self, job: Job) -> None:
        """Notes that the job has changed. It is read again when departures are next asked for."""
        if job.allocated:
            self._stale.add(job)
        else:
            self._stale.discard(job)
            self._drop(job)

    def begin(self, now: float) -> None:
        self._now = now
        for job in list(self._unsettled):
            self.note(job)
        if self.next_overrun <= now:
            self._changed()

    def departures(self, but: Job) -> Departures:
        """Returns the departures of all the pods but this job's own."""
        self._refresh()
        every = self._departures = self._departures or self._sort()
        if (own := self._rows.get(but)) is None:
            return every
        others = (every.rows < own.start) | (every.rows >= own.stop)
        return Departures(every.ends[others], every.nodes[others], every.charges[others], every.rows[others])

    def pods(self, rows: Indices) -> list[Pod]:
        return [pod for row in rows.tolist() if (pod := self._pods[row])]

    def _clear(self) -> None:
        self.charges: list[Charge] = []
        self._numbers: dict[Charge, int] = {}
        self._ordered = self._cluster.nodes.ordered
        self._rows: dict[Job, slice] = {}
        self._pods: list[Pod | None] = []
        self._dropped = 0
        self._ends = np.zeros(0)
        self._nodes: Indices = np.zeros(0, np.intp)
        self._charges: Indices = np.zeros(0, np.intp)

    def _refresh(self) -> None:
        if self._dropped > len(self._pods) // 2 + _EXTRA_ROWS:
            self._stale.update(self._rows)
            self._clear()
        if self._ordered is not self._cluster.nodes.ordered:
            self._renumber(self._cluster.nodes.ordered)
        while self._stale:
            self._read(self._stale.pop())

    def _renumber(self, ordered: list[Node]) -> None:
        """Follows the nodes' new indexes, after some have come or gone."""
        self._stale.update(pod.job for node in self._ordered if node.index < 0 for pod in node.pods if pod.job)
        self._nodes = np.array([*(node.index for node in self._ordered), -1], np.intp)[self._nodes]
        self._ordered = ordered
        self._changed()

    def _read(self, job: Job) -> None:
        self._drop(job)
        self._changed()
        now, pods, ends, nodes = self._now, [], [], []
        job_ends = min(job.started, now) + job.spec.runtime if job.spec.runtime else inf
        for pod in job.pods:
            if pod.state not in CHARGED or pod.node is None:
                continue
            since, index = pod.since, pod.node.index
            if since > now or index < 0:
                self._unsettled.add(job)
            if index >= 0 and not is_service(pod):
                pods.append(pod)
                nodes.append(index)
                own_end = inf if pod.time_limit is None else min(since, now) + pod.time_limit
                ends.append(pod.deletion_deadline or min(job_ends, own_end))
        if pods:
            self._append(job, pods, ends, nodes)

    def _append(self, job: Job, pods: Sequence[Pod], ends: Sequence[float], nodes: Sequence[int]) -> None:
        rows = self._rows[job] = slice(len(self._pods), len(self._pods) + len(pods))
        self._pods += pods
        if rows.stop > len(self._ends):
            more = rows.stop + _EXTRA_ROWS
            self._ends = np.append(self._ends, np.full(more, nan))
            self._nodes = np.append(self._nodes, np.full(more, -1))
            self._charges = np.append(self._charges, np.full(more, -1))
        self._ends[rows], self._nodes[rows] = ends, nodes
        numbers = {
            kind: self._number(Charge(job.queue, kind[0].request + kind[1])) for kind in set(map(_charged_as, pods))
        }
        self._charges[rows] = [numbers[_charged_as(pod)] for pod in pods]

    def _number(self, charge: Charge) -> int:
        if charge not in self._numbers:
            self._numbers[charge] = len(self.charges)
            self.charges.append(charge)
        return self._numbers[charge]

    def _drop(self, job: Job) -> None:
        if job in self._unsettled:
            self._unsettled.remove(job)
            self._changed()
        if rows := self._rows.pop(job, None):
            self._ends[rows] = nan
            self._pods[rows] = [None] * (rows.stop - rows.start)
            self._dropped += rows.stop - rows.start
            self._changed()

    def _changed(self) -> None:
        self.version += 1
        self._departures, self.next_overrun = None, inf

    def _sort(self) -> Departures:
        rows = np.flatnonzero(self._ends == self._ends)
        ends = self._ends[rows]
        ends[ends + OVERRUN <= self._now] = inf
        order = ends.argsort()
        ends, rows = ends[order], rows[order]
        self.next_overrun = float(ends[0]) + OVERRUN if len(ends) else inf
        return Departures(ends, self._nodes[rows], self._charges[rows], rows)


def cuts_between(keys: NDArray[np.generic], first: int = 0) -> Iterable[int]:
    """Returns the position after each run of equal keys."""
    inner: list[int] = (np.flatnonzero(keys[1:] != keys[:-1]) + (first + 1)).tolist()
    return [*inner, first + len(keys)] if len(keys) else []
