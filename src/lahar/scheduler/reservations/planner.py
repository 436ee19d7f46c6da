"""Works out one job's reservation, behind those that were made before it."""

from collections.abc import Hashable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from lahar.cluster import Job
from lahar.scheduler.model.need import Need
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.reservations.allowance import Allowance, Check
from lahar.scheduler.reservations.forecast import EarliestStart, Forecast
from lahar.scheduler.reservations.kept_nodes import KeptNodes
from lahar.scheduler.reservations.outlook import Booking
from lahar.scheduler.reservations.reservation import Reservation
from lahar.scheduler.reservations.timeline import Timeline

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context


_NEEDS_KEPT = 1000


class Planner:
    def __init__(self, context: "Context", timeline: Timeline) -> None:
        self._context, self._timeline = context, timeline
        self._state: Hashable = None
        self._kept: dict[Hashable, tuple[Forecast, EarliestStart | None]] = {}
        """Forecasts, until a pod comes or goes or a node changes."""
        self._doubtful: set[Need] = set()
        """Needs that have had no prospect, and so are worth a quick count first."""
        self._simulated: dict[Need, int] = {}
        """Needs that the search has been seen to place, and the version of the nodes then."""

    def plan(self, job: Job, job_class: JobClass, need: Need, earlier: Sequence[Reservation]) -> Reservation | None:
        """None for a job that waiting would not let in."""
        context, policy = self._context, self._context.policy
        if context.unevictable.refuse_need(job, need):
            return None
        allowance = Allowance(self._timeline, job)
        check: Check = partial(policy.over_limit, job_class.queue, need.least)
        earliest = allowance.earliest(check)
        if earliest is None or context.reservations.oversized.is_crowded_out(job, job_class.queue, need.least):
            return None
        is_limited = earliest > -inf
        if not is_limited:
            # It may well borrow sooner, but only its share can be counted on.
            within_share = partial(context.over_share_or_limit, job_class, need.least)
            if (moment := allowance.earliest(within_share)) is not None and moment < inf:
                earliest, check = moment, within_share
        forecast, earliest_start = self._forecast(job, job_class, need, -inf if is_limited else earliest, earlier)
        if earliest_start is None:
            return None
        if earliest_start.start == inf:
            check = partial(policy.over_limit, job_class.queue, need.least)
        nodes = None if is_limited else KeptNodes(forecast, earliest_start)
        return Reservation(job, job_class, need, max(earliest, earliest_start.start), nodes, allowance, check)

    def _forecast(
        self, job: Job, job_class: JobClass, need: Need, earliest: float, earlier: Sequence[Reservation]
    ) -> tuple[Forecast, EarliestStart | None]:
        context, cluster = self._context, self._context.cluster
        state = (self._timeline.version, cluster.wakeups, cluster.nodes.version, *cluster.nodes.unqueued.items())
        if state != self._state or not context.memory.is_on:
            self._state, self._kept = state, {}
        bookings = [
            Booking(each.nodes.assignments(), max(each.start, context.now) + (each.job.runtime or inf))
            for each in earlier
            if each.nodes
        ]
        key = (job, need, earliest)
        if bookings or key not in self._kept:
            context.work.forecasts += 1
            forecast = Forecast(context, self._timeline, job, need, is_placeholder=job_class.need is None)
            is_too_large = need in self._doubtful and not forecast.could_ever_hold()
            found = (forecast, None if is_too_large else self._earliest_start(forecast, earliest, bookings))
            if found[1] is None and len(self._doubtful) < _NEEDS_KEPT:
                self._doubtful.add(need)
            return found if bookings else self._kept.setdefault(key, found)
        return self._kept[key]

    def _earliest_start(self, forecast: Forecast, earliest: float, bookings: Sequence[Booking]) -> EarliestStart | None:
        """A packing can be tighter than any that the search finds, so it counts only once a rehearsal has gone well."""
        work_out = partial(forecast.earliest_start, earliest, bookings)
        if not forecast.could_be_packed():
            return work_out()
        need, version = forecast.need, self._context.cluster.nodes.version
        if self._simulated.pop(need, None) != version and not work_out():
            return None
        forecast.packs = True
        if not (earliest_start := work_out()):
            forecast.packs = False
            return work_out()
        if len(self._simulated) >= _NEEDS_KEPT:
            self._simulated.clear()
        self._simulated[need] = version
        return earliest_start
