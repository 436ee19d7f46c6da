"""Works out what the nodes will have free as pods leave them, in the resources that one job asks for."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Nodes, Shape
from lahar.cluster.node import LARGEST
from lahar.cluster.nodes import Amounts
from lahar.objects.resources import Resources
from lahar.scheduler.reservations.timeline import Charge, Departures, Indices, cuts_between

Matrix = NDArray[np.int64]
"""A matrix has a row of amounts for each resource, and a column for each node."""


class Axis(tuple[str, ...]):
    """Names the resources that a matrix has rows for."""

    def column(self, request: Resources) -> Matrix:
        return _column(self, request)

    def free(self, nodes: Nodes) -> Matrix:
        return np.array([nodes.free(name) for name in self])

    def taken_by(self, assignments: "Iterable[Assignments]", nodes: int) -> Matrix:
        total = np.zeros((len(self), nodes), np.int64)
        for shape, where in assignments:
            total += self.column(shape.request) * np.bincount(where, minlength=nodes)
        return total


@lru_cache(maxsize=1024)
def _column(axis: Axis, request: Resources) -> Matrix:
    return np.array([[min(request[name], LARGEST)] for name in axis], np.int64)


class Assignments(NamedTuple):
    """Gives the index of a node for each of some pods of one shape."""

    shape: Shape
    nodes: Indices


class ReservedRoom(NamedTuple):
    """The room of a job that reserved earlier. It counts as taken from now until that job will end."""

    assignments: Sequence[Assignments]
    end: float


class FitCounter:
    """Counts the pods of one shape that free room would hold."""

    def __init__(self, axis: Axis, shape: Shape, most: Amounts) -> None:
        self.request, self._most = axis.column(shape.request), most
        self._rows = slice(None) if shape.request.keys() >= set(axis) else np.flatnonzero(self.request)
        self._divisor = self.request[self._rows]

    def room(self, free: Matrix) -> Amounts:
        counts: Amounts = np.minimum.reduce(free[self._rows] // self._divisor)
        return np.minimum(np.maximum(counts, 0), self._most)

    def lack(self, free: Matrix) -> NDArray[np.float64]:
        """Returns how far each node is from holding one more pod, as a fraction of a pod."""
        lack: NDArray[np.float64] = (self.room(free) + 1 - free[self._rows] / self._divisor).max(axis=0)
        return lack


class Outlook:
    """Moves free room through time. A step is a moment at which pods leave. At step 0 only terminating pods have."""

    def __init__(
        self,
        axis: Axis,
        free: Matrix,
        departures: Departures,
        charges: Sequence[Charge],
        reserved_rooms: Sequence[ReservedRoom],
    ) -> None:
        self.free = free
        """This is what is free at the step that it was last moved to."""
        self._cut = 0
        self._ends, self._nodes, numbers, self._rows = departures
        requests = [charge.request for charge in charges]
        for reserved in reserved_rooms:
            self.free -= axis.taken_by(reserved.assignments, free.shape[1])
            for shape, nodes in reserved.assignments:
                at = np.full(len(nodes), self._ends.searchsorted(reserved.end))
                self._ends, self._nodes = np.insert(self._ends, at, reserved.end), np.insert(self._nodes, at, nodes)
                numbers, self._rows = np.insert(numbers, at, len(requests)), np.insert(self._rows, at, -1)
                requests.append(shape.request)
        table = np.array([min(request[name], LARGEST) for request in requests for name in axis], np.int64)
        self._amounts = table.reshape(-1, len(axis))[numbers]
        self._cells = self._nodes[:, None] + np.arange(len(axis)) * free.shape[1]
        self._cuts = [0, *cuts_between(self._ends[: self._ends.searchsorted(inf)])]

    def time(self, step: int) -> float:
        return float(self._ends[self._cuts[step] - 1]) if step else -inf

    def known_steps(self, earliest: float, latest: float) -> range:
        """Returns the steps whose time is known, from the last that is no later than `earliest` and up to `latest`."""
        cut = int(self._ends.searchsorted(earliest, "right")) if earliest > -inf else 0
        return range(self._cuts.index(cut), bisect_right(self._cuts, self._ends.searchsorted(latest, "right")))

    def unknown_steps(self, counter: FitCounter) -> range:
        """Adds a step for each node on which pods have no known end, first the nodes that lack least."""
        known = len(self._cuts)
        first, lack = self._cuts[-1], counter.lack(self.move_to(known - 1))
        order = first + np.lexsort((self._nodes[first:], lack[self._nodes[first:]]))
        self._nodes, self._rows = (np.append(each[:first], each[order]) for each in (self._nodes, self._rows))
        self._amounts[first:], self._cells[first:] = self._amounts[order], self._cells[order]
        self._cuts += cuts_between(self._nodes[first:], first)
        return range(known, len(self._cuts))

    def move_to(self, step: int) -> Matrix:
        was, cut = self._cut, self._cuts[step]
        if was < cut:
            np.add.at(self.free.reshape(-1), self._cells[was:cut].reshape(-1), self._amounts[was:cut].reshape(-1))
        elif was > cut:
            np.subtract.at(self.free.reshape(-1), self._cells[cut:was].reshape(-1), self._amounts[cut:was].reshape(-1))
        self._cut = cut
        return self.free

    def gone(self) -> Indices:
        """Returns the timeline's rows of the pods that have left by the present step."""
        rows = self._rows[: self._cut]
        return rows[rows >= 0]
