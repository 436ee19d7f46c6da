"""Keeps track of when each pod is expected to leave its node. Pods are rows of arrays, which are updated job by job.

An end is stated, or else it is predicted: by the longest of the user's latest jobs, so that a reserved start is likely
to hold. A prediction that is outlived is doubled. A pod with neither, or one that outlives its stated time, has an
unknown end for a while, and no job can be sure to end before that. Then it too gets an end that doubles, so that ever
longer jobs may use the room that would stay idle for it.
"""

from collections.abc import Iterable, Sequence
from math import inf, nan
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Cluster, Job, Node, Pod, Queue
from lahar.cluster.history.run_times import Profile, profile_of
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
    """The end is infinite for a pod that has neither a stated nor a predicted one."""
    nodes: Indices
    charges: Indices
    rows: Indices


def is_service(pod: Pod) -> bool:
    """Returns whether the pod never finishes, as a replica of a Deployment does not."""
    return OWNER_LABEL in pod.labels and pod.time_limit is None and (pod.job is None or _stated_end(pod.job, 0) == inf)


def _stated_end(job: Job, began: float) -> float:
    """Returns when the job is to end, by its own word or by its queue's time limit."""
    return min(began + (job.spec.runtime or inf), job.run.ends if job.run else inf)


class Timeline:
    """Has a row for each pod that may leave. Other schedulers' pods and services have none, and are not awaited."""

    def __init__(self, cluster: Cluster, max_overrun: float) -> None:
        """An end stays unknown for `max_overrun` seconds."""
        self.version = 0
        self.next_overrun = inf
        """At this time the clock alone first changes an end."""
        self._cluster, self._max_overrun = cluster, max_overrun
        self._predictions_version = -1
        self._estimated: NDArray[np.float64] = np.zeros(0)
        """These are the ends that nobody has stated."""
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
        if self._predictions_version != (version := self._cluster.history.run_times.version) and self._profiles:
            self._predictions_version = version
            self._predictions.clear()
            self._changed()
        if self.next_overrun <= now:
            self._changed()

    def is_estimate(self, end: float) -> bool:
        """Returns whether this is one of the latest departures' ends, and one that nobody has stated."""
        return bool(len(self._estimated)) and end in self._estimated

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
        """These are the stated ends, which may be infinite."""
        self._starts = np.zeros(0)
        self._profiles: dict[Profile, int] = {}
        self._predictions: list[float] = []
        """This has the predicted run time of each profile, by its number, as far as they have been looked up."""
        self._profile_numbers: Indices = np.zeros(0, np.intp)
        """This is -1 for a pod whose job states its run time."""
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
        began = min(job.started, now)
        job_ends = _stated_end(job, began)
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
            is_stated, rows = job.runtime or any(pod.deletion_deadline for pod in pods), self._rows[job]
            profile = -1 if is_stated else self._profiles.setdefault(profile_of(job), len(self._profiles))
            self._starts[rows], self._profile_numbers[rows] = began, profile

    def _append(self, job: Job, pods: Sequence[Pod], ends: Sequence[float], nodes: Sequence[int]) -> None:
        rows = self._rows[job] = slice(len(self._pods), len(self._pods) + len(pods))
        self._pods += pods
        if rows.stop > len(self._ends):
            more = rows.stop + _EXTRA_ROWS
            self._ends = np.append(self._ends, np.full(more, nan))
            self._starts = np.append(self._starts, np.full(more, nan))
            self._profile_numbers = np.append(self._profile_numbers, np.full(more, -1))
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
        self.next_overrun, self._estimated = float(ends.min(initial=inf)) + OVERRUN, ends[:0]
        if self._profiles or self.next_overrun <= self._now:
            ends = self._with_estimates(rows, ends)
        order = ends.argsort()
        ends, rows = ends[order], rows[order]
        return Departures(ends, self._nodes[rows], self._charges[rows], rows)

    def _with_estimates(self, rows: Indices, stated: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns the expected end of each row, and notes when the first of them will change."""
        now, starts, run_times = self._now, self._starts[rows], self._cluster.history.run_times
        for profile in list(self._profiles)[len(self._predictions) :]:
            self._predictions.append(prediction.longest if (prediction := run_times.predict(profile)) else nan)
        predicted = np.array([*self._predictions, nan])[self._profile_numbers[rows]]

        has_end = stated < inf
        is_in_time = has_end & (now < stated + OVERRUN)
        is_predicted = (predicted == predicted) & (is_in_time | ~has_end)
        first_guess = np.where(has_end, np.maximum(stated - starts, 0), 0) + self._max_overrun
        lengths = np.where(is_predicted, predicted, first_guess)
        is_outlived = starts + lengths <= now
        guesses = starts + lengths * 2 ** np.floor(np.log2(np.maximum((now - starts) / lengths, 0.5)) + 1)
        guesses = np.where(guesses <= now, 2 * guesses - starts, guesses)  # The logarithm may be a hair too low.

        sure = np.where(is_in_time, stated, inf)
        is_estimate = (guesses < sure) & (is_predicted | (is_outlived & ~is_in_time))
        changes = np.where(is_estimate | ~is_in_time, guesses, stated + OVERRUN)
        self.next_overrun, self._estimated = float(changes.min(initial=inf)), guesses[is_estimate]
        return np.where(is_estimate, guesses, sure)


def cuts_between(keys: NDArray[np.generic], first: int = 0) -> Iterable[int]:
    """Returns the position after each run of equal keys."""
    inner: list[int] = (np.flatnonzero(keys[1:] != keys[:-1]) + (first + 1)).tolist()
    return [*inner, first + len(keys)] if len(keys) else []
