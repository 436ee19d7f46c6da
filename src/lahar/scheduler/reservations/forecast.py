"""Finds the earliest time at which the nodes will hold a job.

A binary search over the times at which pods leave finds the first at which a count is enough. Where a count is no
proof, the real search is then run on the cluster as it will be.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np

from lahar.cluster import Horizon, Job, Pod, Shape
from lahar.cluster.nodes import Amounts
from lahar.framework.answers import Depends
from lahar.framework.policy import Policy
from lahar.objects.resources import dominant_share
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.need import Need, pods_by_shape
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.reservations.outlook import Assignments, Axis, FitCounter, Matrix, Outlook, ReservedRoom
from lahar.scheduler.reservations.simulation import minds_other_pods, simulate
from lahar.scheduler.reservations.timeline import Indices, Timeline

_SIMULATED_PODS = 32
"""A simulation costs half a millisecond a pod, so a larger gang that needs only room is packed by counts."""
_LEAP = 4
"""A search that starts from the nearest steps looks this many times further ahead after each failure."""


class EarliestStart(NamedTuple):
    """Says when a job will fit, and what will have changed by then."""

    start: float
    """It is `inf` if pods must leave whose end is unknown, and `-inf` if only terminating pods must."""
    freed: Matrix
    """This much more than now will be free then, less what earlier reservations have."""
    gone: Indices
    """These are the timeline's rows of the pods that will have left."""
    assignments: Sequence[Assignments]
    """There are none if a count was proof, because then any nodes will do."""
    is_guess: bool = False
    """This is true if it counts on a drain for maintenance to end pods whose end is unknown."""


class Forecast:
    """Answers whether, and where, one job's next step would fit a future state of the nodes."""

    def __init__(
        self,
        search: GangSearch,
        policy: Policy,
        timeline: Timeline,
        job: Job,
        need: Need,
        pods: Callable[[], PendingPods] | None,
        masks: Sequence[NodeMask],
    ) -> None:
        """`pods` returns the job's pending pods. It is None if the need is made of placeholders."""
        is_placeholder = pods is None
        self.job, self.need = job, need
        self.nodes = search.cluster.view(Horizon.LATER)
        self.load_filters = [rule for rule in policy.filters if rule.depends is Depends.LOAD and not rule.clashes]
        """Another pod can turn these filters against the job, by its requests alone."""
        self.packs = False
        """If this is true, a packing by counts will do in place of a simulation."""
        self._search, self._timeline, self._pods, self._masks = search, timeline, pods, masks
        shapes = need.shapes
        self.axis = Axis(dict.fromkeys([name for shape in shapes for name in shape.request]))
        self.counters = {shape: FitCounter(self.axis, shape, self._most(shape, is_placeholder)) for shape in shapes}
        self._is_count = len(shapes) == 1 if is_placeholder else search.is_a_count(need)

    def earliest_start(
        self, earliest: float, latest: float, reserved_rooms: Sequence[ReservedRoom]
    ) -> EarliestStart | None:
        """Returns the first start between these times, or None if the job will not fit by `latest`."""
        now = self.axis.free(self.nodes)
        departures = self._timeline.departures(but=self.job)
        outlook = Outlook(self.axis, now.copy(), departures, self._timeline.charges, reserved_rooms)
        if found := self._first_fit(outlook, outlook.known_steps(earliest, latest)):
            step, assignments = found
            return EarliestStart(
                max(earliest, outlook.time(step)), outlook.move_to(step) - now, outlook.gone(), assignments
            )
        if latest == inf and (found := self._first_fit(outlook, outlook.unknown_steps(self.counters[self._largest()]))):
            # It cannot count on anybody to leave, so it needs particular nodes, and what they have free today.
            today = now - self.axis.taken_by(
                [each for reserved in reserved_rooms for each in reserved.assignments], len(self.nodes)
            )
            assignments = found[1] or self.choose_nodes(outlook.move_to(found[0]), today, idle_first=True)
            return EarliestStart(inf, today - now, outlook.gone()[:0], assignments)
        return None

    def could_be_packed(self) -> bool:
        """Returns whether the need is a large gang of several shapes, for which nothing matters but room."""
        need, counts = self.need, self._search.placer.counts
        if self._is_count or self._pods is None or need.size <= _SIMULATED_PODS:
            return False
        if need.has_layout or need.leaves_choice:
            return False
        return all(counts.minds_only_room(shape) and not minds_other_pods(shape) for shape in need.shapes)

    def could_ever_hold(self) -> bool:
        return self.could_hold(np.array([self.nodes.allocatable(name) for name in self.axis]))

    def could_hold(self, free: Matrix) -> bool:
        if self._is_count:
            return bool(self.counters[self.need.shapes[0]].room(free).sum() >= self.need.size)
        room = {shape: counter.room(free) for shape, counter in self.counters.items()}
        return self._search.placer.counts.could_hold(self.need, room)

    def simulate(self, free: Matrix, gone: Indices, also_gone: Sequence[Pod] = ()) -> list[Assignments]:
        """Returns the job's nodes once so much is `free` and these pods have gone, or nothing if it would not fit."""

        def pods() -> Iterator[Pod]:
            yield from self._timeline.pods(gone)
            yield from also_gone

        # If no pod has to leave, the question is about the present, and a packing must not overrule the search.
        if self._pods is None or (self.packs and len(gone)):
            return self._pack(free)
        return simulate(self._search, self._pods(), self.need, self.axis, free, pods(), self._masks)

    def choose_nodes(self, then: Matrix, today: Matrix, *, idle_first: bool) -> list[Assignments]:
        """Chooses nodes for a need of one shape, by counts alone."""
        return [self._assign(self.need.shapes[0], self.need.size, then, today, idle_first=idle_first)]

    def _assign(self, shape: Shape, pods: int, then: Matrix, today: Matrix, *, idle_first: bool) -> Assignments:
        """Gives nodes to as many of these pods as there will be room for."""
        room = self.counters[shape].room(then)
        idle = np.minimum(self.counters[shape].room(today), room)
        in_turn = np.append(idle, room - idle) if idle_first else np.append(room - idle, idle)
        taken = np.diff(np.minimum(np.minimum(in_turn, pods).cumsum(), pods), prepend=0)
        return Assignments(shape, np.tile(np.arange(len(room)), 2).repeat(taken))

    def _pack(self, then: Matrix) -> list[Assignments]:
        """Assigns one shape at a time, the hardest first and idle room first, or nothing if a pod is left out."""
        pods, today, assignments = pods_by_shape(self.need.pod_sets), self.axis.free(self.nodes), []
        for shape in sorted(pods, key=lambda shape: self.counters[shape].room(then).sum()):
            assignments.append(self._assign(shape, pods[shape], then, today, idle_first=True))
            if len(assignments[-1].nodes) < pods[shape]:
                return []
            taken = self.axis.taken_by(assignments[-1:], len(self.nodes))
            then, today = then - taken, today - taken
        return assignments

    def _first_fit(self, outlook: Outlook, steps: range) -> tuple[int, list[Assignments]] | None:
        steps = steps[bisect_left(steps, True, key=lambda step: self.could_hold(outlook.move_to(step))) :]
        if not steps:
            return None
        if self._is_count:
            return steps[0], []

        @cache
        def assignments_at(step: int) -> list[Assignments]:
            return self.simulate(outlook.move_to(step), outlook.gone())

        # The count is nearly always right, so its step is tried before any other.
        if assignments_at(steps[0]):
            return steps[0], assignments_at(steps[0])
        # A count is blind to devices and volumes, and a later step costs more, as each pod that has any must be moved.
        last = len(steps) - 1
        reach = min(_LEAP, last) if any(shape.allocators for shape in self.need.shapes) else last
        while not assignments_at(steps[reach]):
            if reach == last:
                return None
            reach = min(reach * _LEAP, last)
        step = steps[bisect_left(steps, True, hi=reach, key=lambda step: bool(assignments_at(step)))]
        return step, assignments_at(step)

    def _most(self, shape: Shape, is_placeholder: bool) -> Amounts:
        """Returns how many such pods each node could take if it were large enough."""
        eligible = self._search.placer.eligible(shape)
        for node_mask in self._masks:
            eligible = eligible & node_mask.allowed if node_mask.applies_to(shape) else eligible
        return (eligible & self.nodes.is_open() if is_placeholder else eligible) * np.int64(2**31)

    def _largest(self) -> Shape:
        total = self._search.cluster.nodes.total
        return max(
            self.need.pod_sets, key=lambda pod_set: dominant_share(pod_set.shape.request, total) * pod_set.pods
        ).shape
