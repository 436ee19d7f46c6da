"""Decides whether a job would be within its queue's share, or would be borrowing.

A job that is larger than its queue's whole share would never start while the other queues stay busy. So once it has
waited long enough it is exempt, and counts as within its share. Only one job is exempt at a time, and the wait for the
next exemption counts from that job's end, so such jobs cannot take the cluster over.
"""

from collections.abc import Hashable, Iterable
from math import inf
from typing import NamedTuple

from lahar.cluster import Job, Queue, Reason
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.reasons import OverShare
from lahar.scheduler.model.timers import Timers
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.pending.lines import Turn
from lahar.scheduler.placement.counts import RoomCounter
from lahar.scheduler.reservations.timeline import is_service

_ANSWERS_KEPT = 10_000


class Rank(NamedTuple):
    """Says how jobs of different queues compare when they want the same room.

    A job is not held back for a higher rank.
    """

    queue: int
    is_borrowing: bool
    job: int


class Borrowing:
    """Answers every question about a job and its queue's share, and keeps track of the exemption."""

    def __init__(
        self, policy: Policy, counts: RoomCounter, pending: PendingJobs, timers: Timers, *, reclaims: bool
    ) -> None:
        self._policy, self._counts, self._pending, self._timers = policy, counts, pending, timers
        self._reclaims = reclaims
        self._fits_when_empty: LRU[Hashable, bool] = LRU(_ANSWERS_KEPT)
        self._exempted: set[Job] = set()
        """The jobs that have been found exempt in this cycle. The first of them to start uses the exemption up."""
        self._running: Job | None = None
        self._last_ended = -inf

    @property
    def has_exemptions(self) -> bool:
        """Returns whether any job could be exempt now."""
        if not self._policy.reservers or self._running:
            return False
        return not (self._reclaims and all(queue.spec.reclaimable for queue in self._policy.overview.queues))

    def begin(self) -> None:
        self._exempted.clear()
        if self._running and not self._running.allocated:
            self._running, self._last_ended = None, self._timers.now

    def note_start(self, job: Job) -> None:
        if job in self._exempted:
            self._running = job

    def over_limit_or_share(self, job_class: JobClass, request: Resources) -> Reason | None:
        """Returns why these jobs may not have so much more, or may have it only by borrowing."""
        if (limit := self._policy.over_limit(job_class.queue, request)) or job_class.stage is Stage.BEST_EFFORT:
            return limit
        why = self._policy.over_share(job_class.queue, request)
        return OverShare(why) if why else None

    def rank(self, job: Job, job_class: JobClass, request: Resources) -> Rank:
        """Ranks the job by its queue's `deserved`, since a plugin may give shares and yet let anybody borrow."""
        queue, deserved = job_class.queue, self._policy.deserved(job_class.queue)
        is_over = deserved is not None and (
            not any(deserved.values())
            or any(
                name != PODS and name in deserved and queue.allocated[name] + request[name] > deserved[name]
                for name in request
            )
        )
        return Rank(-queue.spec.priority, is_over and not self.is_exempt(job, queue, request), -job_class.priority)

    def is_exempt(self, job: Job, queue: Queue, request: Resources) -> bool:
        """Returns whether the job is larger than its queue's share, and has waited long enough to pass it."""
        reservers = self._policy.reservers
        if not reservers or self._running or job.allocated or not (shares := self._shares_exceeded(queue, request)):
            return False
        # Before a job is admitted, its queue's share can be zero merely because its demand does not count yet.
        if not (all(shares) or job.phase is Phase.PENDING):
            return False
        # If it would be reclaimed at once, the cluster would be drained for nothing.
        if queue.spec.reclaimable and self._reclaims:
            return False
        waits = (plugin.reservation_patience() for plugin in reservers if plugin.reserves(job))
        if self._timers.now < (due := max(job.created, self._last_ended) + min(waits, default=inf)):
            self._timers.wake_at(due)
            return False
        if any(map(is_service, job.pods)):
            return False
        if all(shares):
            self._exempted.add(job)
        return True

    def is_crowded_out(self, job: Job, queue: Queue, request: Resources) -> bool:
        """Returns whether the job is larger than what is left once other queues' waiting jobs have their shares."""
        if not self._shares_exceeded(queue, request) or self.is_exempt(job, queue, request):
            return False
        lines = self._pending.reserving_lines()
        rivals = {
            other: share
            for other in lines
            if other is not queue and other.spec.priority >= queue.spec.priority and other.is_open
            if (share := self._policy.deserved(other))
        }
        for name, amount in request.items():
            left_over = self._policy.overview.total[name] - amount
            if name != PODS and sum(share.get(name, 0) for share in rivals.values()) > max(left_over, 0):
                owed = sum(self._owed(lines[other], name, share.get(name, 0)) for other, share in rivals.items())
                if owed > max(left_over, 0):
                    return True
        return False

    def _owed(self, line: Iterable[Turn], resource: str, share: int) -> int:
        """Returns how much of its share the jobs of one queue's line ask for."""
        asked = 0
        for _, job, job_class in line:
            if asked >= share:
                break
            request = job_class.need.least if job_class.need else job.min_resources or NOTHING
            if request[resource] and self._could_ever_fit(job_class.need, request):
                asked += request[resource]
        return min(asked, share)

    def _shares_exceeded(self, queue: Queue, request: Resources) -> list[int]:
        """Returns the queue's share of each resource of which the request alone is more."""
        deserved = self._policy.deserved(queue) or {}
        return [share for name, share in deserved.items() if name != PODS and request[name] > share]

    def _could_ever_fit(self, need: Need | None, asked: Resources) -> bool:
        if need is None:
            return not asked.beyond(self._policy.overview.total)
        counts = self._counts

        def count() -> bool:
            return counts.could_hold(need, {shape: counts.room_when_empty(shape) for shape in need.shapes})

        # A few shapes are limited by more than the nodes and the pods that stay on them.
        if any(shape.allocators or shape.terms.anti_affinity for shape in need.shapes):
            return count()
        return self._fits_when_empty.remember((need, *counts.emptied_state), count)
