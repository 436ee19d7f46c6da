"""The earliest time at which the nodes will hold a job: by counts, and where those are no proof by a rehearsal."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lahar.cluster import Horizon, Job, Pod, Shape
from lahar.cluster.nodes import Amounts
from lahar.objects.resources import dominant_share
from lahar.scheduler.contracts.rules import Depends
from lahar.scheduler.reservations.outlook import Axis, Booking, Gauge, Matrix, Outlook, Seats
from lahar.scheduler.reservations.rehearsal import minds_other_pods, rehearse
from lahar.scheduler.reservations.timeline import Indices, Timeline
from lahar.scheduler.waiting.need import Need, pods_by_shape

if TYPE_CHECKING:
    from lahar.scheduler.context import Context

_REHEARSED_PODS = 32
"""A rehearsal costs half a millisecond a pod. A larger gang that minds only room is packed by counts."""


class Prospect(NamedTuple):
    start: float
    """Infinite if pods must leave whose end is unknown. Minus that if none need leave that is not terminating."""
    freed: Matrix
    """What will be free then beyond what is now, less what earlier reservations have."""
    gone: Indices
    seats: Sequence[Seats]
    """Empty if a count was proof. Then any nodes will do."""


class Forecast:
    """For one job's next step."""

    def __init__(self, context: "Context", timeline: Timeline, job: Job, need: Need, *, is_guess: bool) -> None:
        """The need `is_guess` if the job has no pods yet."""
        self.job, self.need = job, need
        self.nodes = context.cluster.view(Horizon.LATER)
        self.load_filters = [
            rule for rule in context.policy.filters if rule.depends is Depends.LOAD and not rule.clashes
        ]
        """Those that a pod can turn against the job by its requests alone."""
        self.packs = False
        """Whether a packing by counts will do in place of a rehearsal."""
        self._context, self._timeline = context, timeline
        shapes = need.shapes
        self.axis = Axis(dict.fromkeys([name for shape in shapes for name in shape.request]))
        self.gauges = {shape: Gauge(self.axis, shape, self._most(shape, is_guess)) for shape in shapes}
        self._is_guess = is_guess
        self._is_count = len(shapes) == 1 if is_guess else context.search.is_a_count(need)

    def prospect(self, earliest: float, bookings: Sequence[Booking]) -> Prospect | None:
        """None if it will never fit."""
        now = self.axis.free(self.nodes)
        departures = self._timeline.departures(but=self.job)
        outlook = Outlook(self.axis, now.copy(), departures, self._timeline.kinds, bookings)
        if found := self._first_fit(outlook, outlook.known_stages(earliest)):
            stage, seats = found
            return Prospect(max(earliest, outlook.time(stage)), outlook.move_to(stage) - now, outlook.gone(), seats)
        if found := self._first_fit(outlook, outlook.unknown_stages(self.gauges[self._largest()])):
            # It cannot count on anybody to leave, so it needs particular nodes, and what they have free today.
            today = now - self.axis.held([each for booking in bookings for each in booking.seats], len(self.nodes))
            seats = found[1] or self.choose_seats(outlook.move_to(found[0]), today, idle_first=True)
            return Prospect(inf, today - now, outlook.gone()[:0], seats)
        return None

    def could_be_packed(self) -> bool:
        need, placer = self.need, self._context.placer
        if (
            self._is_count
            or self._is_guess
            or need.size <= _REHEARSED_PODS
            or need.tether
            or need.parts
            or need.leaves_choice
        ):
            return False
        return all(placer.minds_only_room(shape) and not minds_other_pods(shape) for shape in need.shapes)

    def could_ever_hold(self) -> bool:
        return self.could_hold(np.array([self.nodes.allocatable(name) for name in self.axis]))

    def could_hold(self, free: Matrix) -> bool:
        if self._is_count:
            return bool(self.gauges[self.need.shapes[0]].room(free).sum() >= self.need.size)
        room = {shape: gauge.room(free) for shape, gauge in self.gauges.items()}
        return self._context.placer.could_hold(self.need, room)

    def rehearse(self, free: Matrix, gone: Indices, also_gone: Sequence[Pod] = ()) -> list[Seats]:
        def pods() -> Iterator[Pod]:
            yield from self._timeline.pods(gone)
            yield from also_gone

        # Of the cluster as it stands, only the search may speak.
        if self._is_guess or (self.packs and len(gone)):
            return self._pack(free)
        return rehearse(self._context, self.job, self.need, self.axis, free, pods())

    def choose_seats(self, then: Matrix, today: Matrix, *, idle_first: bool) -> list[Seats]:
        """For a need of one shape."""
        return [self._seat(self.need.shapes[0], self.need.size, then, today, idle_first=idle_first)]

    def _seat(self, shape: Shape, pods: int, then: Matrix, today: Matrix, *, idle_first: bool) -> Seats:
        """As many of them as there is room for."""
        room = self.gauges[shape].room(then)
        idle = np.minimum(self.gauges[shape].room(today), room)
        offered = np.minimum(np.append(*((idle, room - idle) if idle_first else (room - idle, idle))), pods)
        taken = np.diff(np.minimum(offered.cumsum(), pods), prepend=0)
        return Seats(shape, np.tile(np.arange(len(room)), 2).repeat(taken))

    def _pack(self, then: Matrix) -> list[Seats]:
        """Seats a shape at a time, idle room first and the hardest shape first. Empty if that leaves a pod out."""
        pods, today, seats = pods_by_shape(self.need.runs), self.axis.free(self.nodes), []
        for shape in sorted(pods, key=lambda shape: self.gauges[shape].room(then).sum()):
            seats.append(self._seat(shape, pods[shape], then, today, idle_first=True))
            if len(seats[-1].nodes) < pods[shape]:
                return []
            taken = self.axis.held(seats[-1:], len(self.nodes))
            then, today = then - taken, today - taken
        return seats

    def _first_fit(self, outlook: Outlook, stages: range) -> tuple[int, list[Seats]] | None:
        stages = stages[bisect_left(stages, True, key=lambda stage: self.could_hold(outlook.move_to(stage))) :]
        if not stages or self._is_count:
            return (stages[0], []) if stages else None

        @cache
        def seats_at(stage: int) -> list[Seats]:
            return self.rehearse(outlook.move_to(stage), outlook.gone())

        # The count is nearly always right.
        if seats_at(stages[0]):
            return stages[0], seats_at(stages[0])
        if not seats_at(stages[-1]):
            return None
        stage = stages[bisect_left(stages, True, hi=len(stages) - 1, key=lambda stage: bool(seats_at(stage)))]
        return stage, seats_at(stage)

    def _most(self, shape: Shape, is_guess: bool) -> Amounts:
        """How many such pods each node could take if it were large enough."""
        eligible = self._context.placer.eligible(shape)
        return (eligible & self.nodes.is_open() if is_guess else eligible) * np.int64(2**31)

    def _largest(self) -> Shape:
        total = self._context.cluster.nodes.total
        return max(self.need.runs, key=lambda run: dominant_share(run.shape.request, total) * run.pods).shape
