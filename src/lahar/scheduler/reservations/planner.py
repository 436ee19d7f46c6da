"""Works out one job's reservation, behind those that were made before it."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import inf

import numpy as np

from lahar.cluster import Cluster, Job, Pod, Reason
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.objects.resources import Resources
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.job_limits import over_user_limit
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.timers import Timers
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.pending.maintenance import Period
from lahar.scheduler.placement.flavors import Flavor
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.reservations.borrowing import Borrowing
from lahar.scheduler.reservations.forecast import EarliestStart, Forecast
from lahar.scheduler.reservations.kept_nodes import KeptNodes
from lahar.scheduler.reservations.outlook import Assignments, ReservedRoom
from lahar.scheduler.reservations.timeline import Charge, Timeline, cuts_between

_NEEDS_KEPT = 1000


Check = Callable[[], Reason | None]
"""Returns why a queue may not have its reserved job, as the cluster stands."""
_Foreseen = tuple[Forecast, EarliestStart | None]


class Allowance:
    """Judges a queue's limits as they will be once some pods have left."""

    def __init__(self, cluster: Cluster, timeline: Timeline, job: Job) -> None:
        self._cluster = cluster
        self._departures, self._charges = timeline.departures(but=job), timeline.charges
        self._passing: list[tuple[Charge, int]] = []

    def earliest(self, check: Check) -> float | None:
        """Returns when the check will pass: `-inf` if it does now, `inf` if that is unknown, and None if never."""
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
        """Notes pods that have been placed since the reservation was made, and that will have left in time."""
        self._passing += [(Charge(job.queue, pod.charge), 1) for pod in pods]

    def _refuses_without(self, pods: int, check: Check) -> bool:
        """Returns whether the check fails even once the first so many pods have left."""
        counts = enumerate(np.bincount(self._departures.charges[:pods]).tolist())
        gone = [(self._charges[number], count) for number, count in counts if count] + self._passing
        with self._cluster.transaction() as future:
            for (queue, request), count in gone:
                if queue:
                    future.suppose_charged(queue, request, -count)
            return check() is not None


@dataclass(slots=True, eq=False)
class Reservation:
    """A job's right to nodes and to its queue's limits, from the time at which it is expected to start."""

    job: Job
    job_class: JobClass
    need: Need
    start: float
    """The expected start. It is infinite if the job waits for a pod with no known end, and may lie in the past."""
    nodes: KeptNodes | None
    """This is None while a limit of its queue holds the job back, since no node is kept idle for that."""
    allowance: Allowance
    check: Check
    is_estimate: bool = False
    """This is true if the start is the end of a pod that has not stated it."""

    def waits_for(self, job: Job) -> bool:
        """Returns whether it waits for that job's end. Such a job may need more pods to finish, as Spark's do."""
        return self.start == inf and bool(job.allocated) and (self.nodes is None or self.nodes.waits_for(job))

    def is_allowed(self, before: Reason | None) -> bool:
        """Returns whether its queue will still have room for it. `before` is its `check` before the new pods came."""
        return self.check() == before if self.start == inf else not self.allowance.refuses_at(self.start, self.check)

    def let_pass(self, job: Job, pods: Sequence[Pod], assignments: Sequence[Assignments]) -> None:
        """Notes pods that have been placed since it was made, and that will have left in time."""
        self.allowance.let_pass(job, pods)
        if self.nodes:
            self.nodes.let_pass(pods, assignments)


class Planner:
    """Works out when one job can start, behind the jobs that have reserved before it."""

    def __init__(
        self,
        search: GangSearch,
        policy: Policy,
        pending: PendingJobs,
        borrowing: Borrowing,
        timers: Timers,
        *,
        short_cuts: bool,
    ) -> None:
        self.max_overrun = min((each.reservation_max_overrun() for each in policy.reservers), default=inf)
        self.timeline = Timeline(search.cluster, self.max_overrun)
        self._cluster, self._search, self._policy, self._pending = search.cluster, search, policy, pending
        self._borrowing, self._timers, self._short_cuts = borrowing, timers, short_cuts
        self._state: Hashable = None
        self._kept: dict[Hashable, _Foreseen] = {}
        """Forecasts are kept until a pod comes or goes, or a node changes."""
        self._doubtful: LRU[Need, None] = LRU(_NEEDS_KEPT)
        """These needs have been found never to fit, and so are worth a quick count first."""
        self._simulated: LRU[Need, int] = LRU(_NEEDS_KEPT)
        """The search has been seen to place these needs, at this version of the nodes."""

    def plan(self, job: Job, job_class: JobClass, need: Need, earlier: Sequence[Reservation]) -> Reservation | None:
        """Returns the job's reservation, or None if waiting would not let it in.

        The caller has asked about the limits that no wait lifts, for the least that the job could be charged.
        """
        policy = self._policy
        allowance = Allowance(self._cluster, self.timeline, job)
        every = self._search.placer.flavors.of(need, job_class.queue)
        flavors = [each for each in every if not over_user_limit(job, each.charge)]
        if every and not flavors:
            return None
        charge, masks = self._choose_among(flavors, job_class, need, allowance)
        within_limits: Check = partial(policy.over_limit, job_class.queue, charge)
        check, earliest = within_limits, allowance.earliest(within_limits)
        if earliest is None or self._borrowing.is_crowded_out(job, job_class.queue, need.least):
            return None
        is_limited = earliest > -inf
        if not is_limited:
            # It may well borrow sooner, but only its share can be counted on.
            within_share = partial(self._borrowing.over_limit_or_share, job_class, need.least)
            if (moment := allowance.earliest(within_share)) is not None and moment < inf:
                earliest, check = moment, within_share
        foresee = partial(self._forecast, job, job_class, need, earlier)
        if self._pending.maintenance.is_announced:
            forecast, earliest_start = self._around_maintenance(job, foresee, earliest, masks)
        else:
            forecast, earliest_start = foresee(Period(-inf if is_limited else earliest, inf, masks))
        if earliest_start is None:
            return None
        if earliest_start.start == inf:
            check = within_limits
        nodes = None if is_limited else KeptNodes(forecast, earliest_start)
        start = max(earliest, earliest_start.start)
        is_estimate = earliest_start.is_guess or self.timeline.is_estimate(start)
        return Reservation(job, job_class, need, start, nodes, allowance, check, is_estimate)

    def _around_maintenance(
        self, job: Job, foresee: Callable[[Period], _Foreseen], earliest: float, masks: Sequence[NodeMask]
    ) -> _Foreseen:
        """Returns the first start at which the job runs into no window of the nodes that it gets.

        If that start is unknown, the job waits for nodes without a window. If it needs the others too, it expects them
        when their windows end, since they will have been drained. Until then short jobs may use them.
        """
        maintenance, earliest = self._pending.maintenance, earliest if earliest < inf else -inf
        *before, after = (each._replace(masks=[*masks, *each.masks]) for each in maintenance.periods(job, earliest))
        forecast, found = foresee(after)
        if found is None or not before:
            return forecast, found
        if sooner := next((each for each in map(foresee, before) if each[1]), None):
            return sooner
        if found.start < inf:
            return forecast, found
        if (elsewhere := foresee(Period(earliest, inf, [*masks, *maintenance.masks(job, wait=inf)])))[1]:
            return elsewhere
        back_at = maintenance.back_at(job, np.concatenate([each.nodes for each in found.assignments]))
        return forecast, found._replace(start=back_at, is_guess=back_at < inf)

    def _choose_among(
        self, flavors: Sequence[Flavor], job_class: JobClass, need: Need, allowance: Allowance
    ) -> tuple[Resources, list[NodeMask]]:
        """Returns the charge for which the job reserves room in its queue, and masks for the nodes that it may reserve.

        It waits for the nodes of any flavor that its queue has room for. If there is none, it waits for the first that
        the queue will have room for.
        """
        over_limit = self._policy.over_limit
        if not flavors:
            return need.least, []
        if allowed := [each for each in flavors if not over_limit(job_class.queue, each.charge)]:
            nodes = np.logical_or.reduce([each.nodes for each in allowed])
            return reduce(Resources.at_most, (each.charge for each in allowed)), [
                allowed[0].mask._replace(allowed=nodes)
            ]
        times = [allowance.earliest(partial(over_limit, job_class.queue, each.charge)) for each in flavors]
        _, first = min([(moment, place) for place, moment in enumerate(times) if moment is not None], default=(0, 0))
        return flavors[first].charge, [flavors[first].mask]

    def _forecast(
        self,
        job: Job,
        job_class: JobClass,
        need: Need,
        earlier: Sequence[Reservation],
        period: Period,
    ) -> _Foreseen:
        cluster, (earliest, latest, masks) = self._cluster, period
        state = (self.timeline.version, cluster.wakeups, cluster.nodes.version, *cluster.nodes.unqueued.items())
        if state != self._state or not self._short_cuts:
            self._state, self._kept = state, {}
        now, runtime_of = self._timers.now, cluster.history.expected_runtime
        reserved_rooms = [
            ReservedRoom(each.nodes.assignments(), max(each.start, now) + (runtime_of(each.job) or inf))
            for each in earlier
            if each.nodes
        ]
        key = (job, need, earliest, latest, *[each.allowed.tobytes() for each in masks])
        if reserved_rooms or key not in self._kept:
            self._search.work.forecasts += 1
            pods = partial(self._pending.pods_of, job) if job_class.need else None
            forecast = Forecast(self._search, self._policy, self.timeline, job, need, pods, masks)
            is_too_large = need in self._doubtful and not forecast.could_ever_hold()
            found = (forecast, None if is_too_large else self._earliest_start(forecast, period, reserved_rooms))
            if found[1] is None:
                self._doubtful.put(need, None)
            return found if reserved_rooms else self._kept.setdefault(key, found)
        return self._kept[key]

    def _earliest_start(
        self, forecast: Forecast, period: Period, reserved_rooms: Sequence[ReservedRoom]
    ) -> EarliestStart | None:
        """Packs by counts only once a simulation has succeeded, since a packing can be tighter than the search's."""
        work_out = partial(forecast.earliest_start, period.first, period.last, reserved_rooms)
        if not forecast.could_be_packed():
            return work_out()
        need, version = forecast.need, self._cluster.nodes.version
        if self._simulated.pop(need, None) != version and not work_out():
            return None
        forecast.packs = True
        if not (earliest_start := work_out()):
            forecast.packs = False
            return work_out()
        self._simulated.put(need, version)
        return earliest_start
