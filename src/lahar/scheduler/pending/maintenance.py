"""Keeps a job off the nodes whose maintenance window it is expected to run into.

Which nodes those are depends only on the last window that begins before the job would end. That is part of a job's
class, so jobs with different run times share an answer exactly when the same nodes are closed to them. It changes as
time passes, and the job is then filed again. Unless some node has a window, nothing here is asked.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from math import inf, nextafter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Cluster, Job, Pod, Shape, State
from lahar.cluster.label_charges import gpus_in
from lahar.cluster.nodes import Mask
from lahar.cluster.pod import LONGEST_WAIT_FOR_VICTIM
from lahar.cluster.terms import OWNER_LABEL
from lahar.lru import LRU
from lahar.objects import vgpu
from lahar.objects.maintenance import MAINTENANCE_ANNOTATION, Window
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.timers import Alarms, Timers

UNKNOWN_RUNTIME = 86_400.0
"""A job of which nothing is known counts as running for a day.

If it counted as endless, a window that is announced a month ahead would close its nodes to such jobs for that month.
"""

_MASKS_KEPT = 256
_MOST_PERIODS = 8
"""A forecast looks at so many periods. If there are more, neighbours are joined, which can only make a start later."""


class Overlap(NamedTuple):
    """Has the start of the last window that a job would reach, or None if it would reach none."""

    at_once: float | None
    after_evictions: float | None


class Period(NamedTuple):
    """A job that starts between these times must keep to these masks."""

    first: float
    last: float
    masks: Sequence[NodeMask]


def serves_node(pod: Pod) -> bool:
    """Says whether the pod may stay on a node during maintenance, as a DaemonSet's driver or exporter does.

    A tenant can create a DaemonSet, or name one as the owner of any pod. So a pod with devices counts as work.
    """
    request = pod.shape.request
    return pod.shape.is_resident and not (gpus_in(request) or request[vgpu.NUMBER] or pod.device_charge)


class _Stated(NamedTuple):
    """Holds what a job's own objects say of how long it runs."""

    runtime: float | None
    started: float
    is_service: bool
    serves_nodes: bool

    @classmethod
    def of(cls, job: Job) -> "_Stated":
        is_service = any(OWNER_LABEL in pod.labels for pod in job.pods)
        return cls(job.runtime, job.started, is_service, bool(job.pods) and all(map(serves_node, job.pods)))


class Maintenance:
    """The windows that are not over, and which of them each waiting job would reach."""

    def __init__(self, cluster: Cluster, timers: Timers) -> None:
        self.is_announced = False
        """This says whether any node has a window that is not over."""
        self._cluster, self._timers = cluster, timers
        self._starts: list[float] = []
        """These are the distinct starts of those windows, in order."""
        self._start_of = self._end_of = np.zeros(0)
        """These have one time for each node. A node without such a window has one that never begins."""
        self._read_at = -1
        self._next_edge = inf
        """At this time the next window begins or ends."""
        self._masks: LRU[tuple[float, float], list[NodeMask]] = LRU(_MASKS_KEPT)
        self._unstated: dict[Job, tuple[float, Overlap | None]] = {}
        """These jobs state no run time. Each has the one that it was filed by, and what came of that."""
        self._alarms = Alarms()

    @property
    def next_deadline(self) -> float:
        return min(self._next_edge, self._alarms.next)

    # These methods follow the cluster.

    def advance(self) -> None:
        """Takes in the nodes and the time, and has the jobs filed again to which other nodes are now closed."""
        cluster, now = self._cluster, self._timers.now
        if not (self.is_announced or cluster.nodes.windows):
            return
        if self._next_edge <= now:
            cluster.reconsider_nodes()
        if self._read_at != cluster.nodes.version:
            before = self._starts
            self._read_windows()
            if before != self._starts:
                self._unstated, self._alarms = {}, Alarms()
                cluster.changed_jobs.update(job for job in cluster.jobs.values() if not job.is_at_work)
        for job in self._alarms.due(now):
            cluster.touch(job)

    def note_predictions(self, users: Collection[str]) -> None:
        """Notes that other run times are predicted for these users' jobs."""
        for job, (runtime, overlap) in list(self._unstated.items()):
            if job.user in users and self.runtime_of(job) != runtime and self.file(job) != overlap:
                self._cluster.touch(job)

    def file(self, job: Job) -> Overlap | None:
        """Returns what the job must share with the rest of its class, and notes when that will change."""
        now, (runtime, ends) = self._timers.now, self._expected(job)
        counts = [self._windows_reached(runtime, ends, wait) for wait in (0, LONGEST_WAIT_FOR_VICTIM)]
        last_chances = [
            self._starts[count] - runtime - wait
            for count, wait in zip(counts, (0, LONGEST_WAIT_FOR_VICTIM), strict=True)
            if count < len(self._starts) and runtime > -inf
        ]
        self._alarms.set(job, ends if ends > now else nextafter(min(last_chances, default=inf), inf))
        overlap = Overlap(*[self._starts[count - 1] if count else None for count in counts]) if any(counts) else None
        if _stated(job).runtime:
            self._unstated.pop(job, None)
        else:
            self._unstated[job] = (runtime, overlap)
        return overlap

    def forget(self, job: Job) -> None:
        self._unstated.pop(job, None)
        self._alarms.set(job, inf)

    # These methods say where a job may start.

    def runtime_of(self, job: Job) -> float:
        """Returns for how long the job counts as running: as it states, or as is predicted, or its queue's limit."""
        stated, history = _stated(job), self._cluster.history
        if stated.runtime:
            return stated.runtime
        # Without a plugin that reads it, the history is kept by some commands and not by others.
        predicted = history.expected_runtime(job, "longest") if history.is_read and not stated.is_service else None
        return predicted or (job.queue and job.queue.limits.time_limit) or UNKNOWN_RUNTIME

    def masks(self, job: Job, wait: float = 0) -> list[NodeMask]:
        """Returns the masks for pods of this job that will start within so many seconds."""
        if not (self.is_announced and (count := self._windows_reached(*self._expected(job), wait))):
            return []
        return self._masks_for(self._starts[count - 1], self._timers.now)

    def masks_of_class(self, overlap: Overlap | None) -> list[NodeMask]:
        """Returns the masks for a start at once, which hold for all the jobs that were filed with this overlap."""
        return [] if overlap is None or overlap.at_once is None else self._masks_for(overlap.at_once, self._timers.now)

    def periods(self, job: Job, earliest: float) -> Iterator[Period]:
        """Divides the time from `earliest` on into periods, in each of which the same nodes are closed to the job."""
        now, (runtime, ends) = self._timers.now, self._expected(job)
        runtime = ends - now if ends > now else runtime
        has_window = self._start_of < inf
        edges = np.unique(np.append(self._start_of[has_window] - runtime, self._end_of[has_window]))
        edges = edges[(edges > max(earliest, now)) & (edges < inf)]
        if len(edges) >= _MOST_PERIODS:
            edges = edges[np.linspace(0, len(edges) - 1, _MOST_PERIODS - 1).round().astype(np.intp)]
        for first, last in pairwise([earliest, *edges.tolist(), inf]):
            count = bisect_left(self._starts, last, key=lambda start: start - runtime) if runtime > -inf else 0
            yield Period(first, last, self._masks_for(self._starts[count - 1], max(first, now)) if count else [])

    def back_at(self, job: Job, nodes: NDArray[np.intp]) -> float:
        """Returns when the last window ends that closes one of these nodes to the job now, or infinity if none does."""
        closed = [nodes[~each.allowed[nodes]] for each in self.masks(job)]
        return max((float(self._end_of[each].max()) for each in closed if len(each)), default=inf)

    def under_way(self) -> Mask | None:
        """Returns the nodes on which nothing can start now, or None if there are none."""
        return self._start_of <= self._timers.now if self._starts and self._starts[0] <= self._timers.now else None

    def _expected(self, job: Job) -> tuple[float, float]:
        """Returns the job's run time, and its stated end if it runs already. An end that has passed says nothing.

        Pods that serve their node reach no window, since a drain leaves them and the work on a node may need them.
        """
        stated = _stated(job)
        if stated.serves_nodes:
            return -inf, -inf
        is_running = job.spec.runtime and job.ready() and stated.started <= self._timers.now
        runtime = self.runtime_of(job)
        return runtime, stated.started + runtime if is_running else -inf

    def _windows_reached(self, runtime: float, ends: float, wait: float) -> int:
        """Returns how many of `_starts` come before the job's end, if its new pods start so many seconds from now."""
        if runtime == -inf:
            return 0
        if ends > (now := self._timers.now):
            return bisect_left(self._starts, ends + wait)
        if wait == inf:
            return len(self._starts)
        return bisect_left(self._starts, now, key=lambda start: start - runtime - wait)

    def _read_windows(self) -> None:
        table, now = self._cluster.nodes, self._timers.now
        self._read_at = table.version
        self._masks.clear()
        self._start_of, self._end_of = np.full((2, len(table.ordered)), inf)
        coming = {node: window for node, window in table.windows.items() if window.end > now}
        for node, window in coming.items():
            self._start_of[node.index], self._end_of[node.index] = window.start, window.end
        self._starts, self.is_announced = sorted({window.start for window in coming.values()}), bool(coming)
        edges = (edge for window in coming.values() for edge in (window.start, window.end) if edge > now)
        self._next_edge = min(edges, default=inf)

    def _masks_for(self, last_start: float, moment: float) -> list[NodeMask]:
        """Returns masks that leave out the nodes whose window begins by `last_start`, and is not over at `moment`."""
        key = (last_start, moment if moment >= self._next_edge else -inf)
        if (masks := self._masks.get(key)) is None:
            closed, is_invalid = (self._start_of <= last_start) & (self._end_of > moment), self._start_of == -inf
            every = (
                NodeMask(f"with an invalid {MAINTENANCE_ANNOTATION}", ~is_invalid),
                NodeMask("due for maintenance", ~closed | is_invalid, explain=self._describe),
            )
            masks = self._masks.put(key, [each for each in every if not each.allowed.all()])
        return list(masks)

    def _describe(self, _: Shape, nodes: Mask) -> str:
        """Words the window of these nodes, or of several the one that ends first."""
        starts, ends = self._start_of[nodes], self._end_of[nodes]
        window = Window(float(starts[ends.argmin()]), float(ends.min()))
        later = " or later" if (starts != window.start).any() or (ends != window.end).any() else ""
        if window.start <= self._timers.now:
            return f"in maintenance from {window}{later}"
        return f"due for maintenance before the job would end, from {window}{later}"


def _stated(job: Job) -> _Stated:
    # That a bind has been confirmed is no change of the job, but only then is its start known.
    return job.remember((_Stated, job.count(State.BOUND, State.RUNNING) > 0), lambda: _Stated.of(job))
