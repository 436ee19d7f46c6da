"""Keeps one job's room for the time of its start, and says where a pod that will still be running then may go."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from math import inf

import numpy as np

from lahar.cluster import Job, Pod, Shape
from lahar.cluster.node import LARGEST
from lahar.cluster.nodes import Amounts, Mask, Shifted
from lahar.cluster.pod import PLACED
from lahar.lru import LRU
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.model.constraints import Cause, NodeMask
from lahar.scheduler.reservations.forecast import EarliestStart, Forecast
from lahar.scheduler.reservations.outlook import Assignments, FitCounter, Matrix
from lahar.scheduler.reservations.simulation import minds_other_pods
from lahar.scheduler.reservations.timeline import Indices, is_service

_REQUESTS_KEPT = 32


class KeptNodes:
    """The nodes of one reservation.

    While a count is proof, no particular node is kept: others may take any, so long as enough are left. Otherwise the
    job's pods are assigned to nodes, and others may take what is left beside them.
    """

    def __init__(self, forecast: Forecast, earliest_start: EarliestStart) -> None:
        self._forecast, self._axis, self._nodes = forecast, forecast.axis, forecast.nodes
        self._start, self._freed, self._gone = earliest_start.start, earliest_start.freed, earliest_start.gone
        self._passing: list[Pod] = []
        """These pods have been placed since, and will have left in time."""
        self._is_pinned = earliest_start.start == inf
        self._assign(earliest_start.assignments)

    def assignments(self) -> Sequence[Assignments]:
        """Returns the job's nodes. If any will do, it chooses those that are busy now."""
        return self._assignments or self._forecast.choose_nodes(
            self._then(), self._axis.free(self._nodes), idle_first=False
        )

    def pin(self) -> Sequence[Assignments]:
        """Fixes the job's nodes, so that a later reservation can count on the others."""
        self._is_pinned = True
        self._assign(self.assignments())
        return self._assignments

    def assigned(self) -> Mask:
        return np.bincount(np.concatenate([each.nodes for each in self.assignments()]), minlength=len(self._nodes)) > 0

    def idle_room(self) -> dict[int, Resources]:
        """Returns what is free now, and is needed for the job, on each of its nodes by index."""
        taken = self._axis.taken_by(self.assignments(), len(self._nodes))
        idle = np.minimum(taken - np.maximum(self._freed, 0), self._axis.free(self._nodes)).clip(min=0)
        nodes = np.flatnonzero(taken.any(axis=0))
        amounts = zip(nodes.tolist(), idle[:, nodes].T.tolist(), strict=True)
        return {node: Resources(zip(self._axis, each, strict=True)) for node, each in amounts}

    def waits_for(self, job: Job) -> bool:
        """Returns whether that job has pods which must finish on the kept nodes."""
        assigned = self.assigned()
        placed = (pod for pod in job.pods if pod.state in PLACED and not is_service(pod))
        return any(pod.node and pod.node.facts and assigned[pod.node.index] for pod in placed)

    def let_pass(self, pods: Sequence[Pod], assignments: Sequence[Assignments]) -> None:
        self._freed = self._freed + self._axis.taken_by(assignments, len(self._nodes))
        self._passing += pods

    def mask_for(self, shapes: Collection[Shape]) -> NodeMask:
        allowed = np.logical_or.reduce([self._allowed(shape) for shape in shapes])
        return NodeMask(Cause.RESERVED, allowed, recheck=self._allowed)

    def most_pods(self, shape: Shape, room: Amounts) -> float:
        """Returns a bound on how many pods of this shape could stay, given each node's room for them today."""
        if self._assignments:
            return inf
        [(own, counter)] = self._forecast.counters.items()
        then = self._then()
        places = counter.room(then)
        beside = FitCounter(self._axis, shape, room).room(then - counter.request * places)
        for_one_pod = max(-(-own.request[name] // amount) for name, amount in shape.request.items())
        extra = max(int(places.sum()) - self._forecast.need.size, 0)
        return int(np.where(places, beside, room).sum()) + extra * for_one_pod

    def stands(self, taken: Sequence[Assignments]) -> bool:
        """Returns whether the job can still start on time, now that these pods are placed and will stay."""
        if any((off := self._off_limits(shape)) is not None and off[nodes].any() for shape, nodes in taken):
            return False
        if not self._assignments:
            return self._forecast.could_hold(self._then())
        if self._forecast.load_filters and self._spoilt(NOTHING, np.concatenate([n for _, n in taken])).any():
            return False
        is_short = (self._then() < self._kept) & (self._kept > 0)
        return not any((is_short[:, nodes] & (self._axis.column(shape.request) > 0)).any() for shape, nodes in taken)

    @property
    def can_move(self) -> bool:
        return bool(self._assignments) and not self._is_pinned and self._forecast.could_hold(self._then())

    def move(self) -> bool:
        """Finds other nodes for the same time, and returns whether there were any."""
        if assignments := self._forecast.simulate(self._then(), self._gone, self._passing):
            self._assign(assignments)
        return bool(assignments)

    def _assign(self, assignments: Sequence[Assignments]) -> None:
        self._assignments = assignments
        self._judged: LRU[Resources, tuple[Matrix, Mask]] = LRU(_REQUESTS_KEPT)
        if assignments:
            self._kept = self._axis.taken_by(assignments, len(self._nodes))

    def _then(self) -> Matrix:
        """Returns what will be free at the start. It reads the cluster, so it follows every pod that is placed."""
        return self._axis.free(self._nodes) + self._freed

    def _allowed(self, shape: Shape) -> Mask:
        then, request = self._then(), self._axis.column(shape.request)
        if self._assignments:
            allowed: Mask = ((then - request >= self._kept) | (self._kept == 0) | (request == 0)).all(axis=0)
            if self._forecast.load_filters:
                allowed &= ~self._spoilt_by(shape.request, then)
        else:
            [counter] = self._forecast.counters.values()
            places = counter.room(then)
            extra = max(int(places.sum()) - self._forecast.need.size, 0)
            allowed = places - counter.room(then - request) <= extra
        off = self._off_limits(shape)
        return allowed if off is None else allowed & ~off

    def _spoilt_by(self, request: Resources, then: Matrix) -> Mask:
        """Returns `_spoilt` for all nodes. Every pod needs it, so only the nodes that have changed are judged again."""
        before, spoilt = self._judged.get(request) or (then + 1, np.zeros(len(self._nodes), np.bool_))
        changed = np.flatnonzero((then != before).any(axis=0))
        spoilt[changed] = self._spoilt(request, changed)[changed]
        self._judged.put(request, (then, spoilt))
        return spoilt

    def _spoilt(self, request: Resources, among: Indices) -> Mask:
        """Returns the kept nodes among these where a filter would refuse the job, if so much more stayed there."""
        spoilt = np.zeros(len(self._nodes), np.bool_)
        for own, nodes in self._assignments:
            if not len(at := among[np.isin(among, nodes, kind="table")]):
                continue
            more: dict[Hashable, Amounts] = {name: np.full(len(at), min(n, LARGEST)) for name, n in request.items()}
            others = self._kept[:, at] - self._freed[:, at] - self._axis.column(own.request)
            more |= {name: more.get(name, 0) + row for name, row in zip(self._axis, others, strict=True)}
            for rule in self._forecast.load_filters:
                if (passes := rule.passes(own.base, Shifted(self._nodes, at, more))) is not None:
                    spoilt[at] |= ~passes
        return spoilt

    def _off_limits(self, shape: Shape) -> Mask | None:
        """Returns the nodes on which such a pod would clash with the job's, whatever room there is."""
        if not minds_other_pods(shape):
            return None
        keys = {key for own in self._forecast.counters for key in _clashes(shape, own)}
        if not keys:
            return None
        if not self._assignments:
            self.pin()
        assigned, nodes = self.assigned(), self._nodes
        off: Mask = np.logical_or.reduce([nodes.sum_by_domain(key, assigned) > 0 if key else assigned for key in keys])
        return off


def _clashes(one: Shape, other: Shape) -> Iterator[str]:
    """Yields the topology keys in whose domains two such pods cannot both be. An empty key stands for the node."""
    for avoider, avoided in ((one, other), (other, one)):
        yield from (term.topology_key for term in avoider.terms.anti_affinity if term.selector in avoided.selected_by)
    if any(rival in other.footprint for port in one.host_ports for rival in port.rivals):
        yield ""
    if any(each in other.allocators and each.competes(one, other) for each in one.allocators):
        yield ""
