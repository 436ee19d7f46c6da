"""Works out one job's reservation, behind those that were made before it."""

from collections.abc import Hashable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from lahar.cluster import Job
from lahar.scheduler.reservations.allowance import Allowance, Check
from lahar.scheduler.reservations.forecast import Forecast, Prospect
from lahar.scheduler.reservations.kept_nodes import KeptNodes
from lahar.scheduler.reservations.outlook import Booking
from lahar.scheduler.reservations.reservation import Reservation
from lahar.scheduler.reservations.timeline import Timeline
from lahar.scheduler.waiting.need import Need
from lahar.scheduler.waiting.twins import Twins

if TYPE_CHECKING:
    from lahar.scheduler.context import Context


_NEEDS_KEPT = 1000


class Planner:
    def __init__(self, context: "Context", timeline: Timeline) -> None:
        self._context, self._timeline = context, timeline
        self._state: Hashable = None
        self._kept: dict[Hashable, tuple[Forecast, Prospect | None]] = {}
        """Forecasts, until a pod comes or goes or a node changes."""
        self._doubtful: set[Need] = set()
        """Needs that have had no prospect, and so are worth a quick count first."""
        self._rehearsed: dict[Need, int] = {}
        """Needs that the search has been seen to place, and the version of the nodes then."""

    def plan(self, job: Job, twins: Twins, need: Need, earlier: Sequence[Reservation]) -> Reservation | None:
        """None for a job that waiting would not let in."""
        context, policy = self._context, self._context.policy
        if context.unevictable.refuse_need(job, need):
            return None
        allowance = Allowance(self._timeline, job)
        check: Check = partial(policy.over_limit, twins.queue, need.least)
        earliest = allowance.earliest(check)
        if earliest is None or context.reservations.oversized.is_crowded_out(job, twins.queue, need.least):
            return None
        is_limited = earliest > -inf
        if not is_limited:
            # It may well borrow sooner, but only its share can be counted on.
            within_share = partial(context.over_share_or_limit, twins, need.least)
            if (moment := allowance.earliest(within_share)) is not None and moment < inf:
                earliest, check = moment, within_share
        forecast, prospect = self._forecast(job, twins, need, -inf if is_limited else earliest, earlier)
        if prospect is None:
            return None
        if prospect.start == inf:
            check = partial(policy.over_limit, twins.queue, need.least)
        nodes = None if is_limited else KeptNodes(forecast, prospect)
        return Reservation(job, twins, need, max(earliest, prospect.start), nodes, allowance, check)

    def _forecast(
        self, job: Job, twins: Twins, need: Need, earliest: float, earlier: Sequence[Reservation]
    ) -> tuple[Forecast, Prospect | None]:
        context, cluster = self._context, self._context.cluster
        state = (self._timeline.version, cluster.eased, cluster.nodes.version, *cluster.nodes.unqueued.items())
        if state != self._state or not context.memory.is_on:
            self._state, self._kept = state, {}
        bookings = [
            Booking(each.nodes.seats(), max(each.start, context.now) + (each.job.runtime or inf))
            for each in earlier
            if each.nodes
        ]
        key = (job, need, earliest)
        if bookings or key not in self._kept:
            context.work.forecasts += 1
            forecast = Forecast(context, self._timeline, job, need, is_guess=twins.need is None)
            is_too_large = need in self._doubtful and not forecast.could_ever_hold()
            found = (forecast, None if is_too_large else self._prospect(forecast, earliest, bookings))
            if found[1] is None and len(self._doubtful) < _NEEDS_KEPT:
                self._doubtful.add(need)
            return found if bookings else self._kept.setdefault(key, found)
        return self._kept[key]

    def _prospect(self, forecast: Forecast, earliest: float, bookings: Sequence[Booking]) -> Prospect | None:
        """A packing can be tighter than any that the search finds, so it counts only once a rehearsal has gone well."""
        work_out = partial(forecast.prospect, earliest, bookings)
        if not forecast.could_be_packed():
            return work_out()
        need, version = forecast.need, self._context.cluster.nodes.version
        if self._rehearsed.pop(need, None) != version and not work_out():
            return None
        forecast.packs = True
        if not (prospect := work_out()):
            forecast.packs = False
            return work_out()
        if len(self._rehearsed) >= _NEEDS_KEPT:
            self._rehearsed.clear()
        self._rehearsed[need] = version
        return prospect
