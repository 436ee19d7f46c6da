"""What a job's queue may hold, as it will be once pods have left."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from lahar.cluster import Job, Pod, Reason
from lahar.scheduler.reservations.timeline import Charge, Timeline, cuts_between

Check = Callable[[], Reason | None]
"""Why the queue may not have the job, as the books stand."""


class Allowance:
    def __init__(self, timeline: Timeline, job: Job) -> None:
        self._departures, self._charges = timeline.departures(but=job), timeline.charges
        self._passing: list[tuple[Charge, int]] = []

    def earliest(self, check: Check) -> float | None:
        """When the check will pass: infinite if that is unknown, and None if never."""
        if not check():
            return -inf
        ends = self._departures.ends
        if self._refuses_without(len(ends), check):
            return None
        cuts = list(cuts_between(ends))
        first = bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda cut: not self._refuses_without(cut, check))
        return float(ends[cuts[first] - 1])

    def refuses_at(self, moment: float, check: Check) -> bool:
        return bool(check()) and self._refuses_without(int(self._departures.ends.searchsorted(moment, "right")), check)

    def let_pass(self, job: Job, pods: Sequence[Pod]) -> None:
        """These have been placed since, and will have left in time."""
        self._passing += [(Charge(job.queue, pod.shape.request), 1) for pod in pods]

    def _refuses_without(self, pods: int, check: Check) -> bool:
        counts = enumerate(np.bincount(self._departures.charges[:pods]).tolist())
        gone = [(self._charges[number], count) for number, count in counts if count] + self._passing
        _charge(gone, -1)
        try:
            return check() is not None
        finally:
            _charge(gone, 1)


def _charge(pods: Sequence[tuple[Charge, int]], sign: int) -> None:
    for (queue, request), count in pods:
        if queue:
            queue.charge(request, sign * count)
