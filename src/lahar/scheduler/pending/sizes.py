"""Keeps the sizes of job classes in arrays, so that thousands of classes can be ruled out in a few steps.

A backlog of odd sizes has a class for nearly every job. But whatever a small request cannot have, no larger one can.
So one question about the smallest request of a group, or one comparison with the nodes' free room, answers for many.
All that is worked out here is a bound: a class that is ruled out would certainly fail, and one that is left still may.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Nodes, Reason, Shape
from lahar.cluster.nodes import Mask
from lahar.objects.quantity import depends_on_node
from lahar.objects.resources import Resources
from lahar.scheduler.pending.job_class import JobClass

Rows = NDArray[np.intp]
"""Each row stands for one job class."""
Matrix = NDArray[np.int64]
Refuse = Callable[[JobClass, Resources], Reason | bool | None]
"""Says whether jobs like those of the class would be refused if they asked for this much."""

_LARGEST = 2**52
"""A larger amount counts as this one. It is still a bound, and floating point holds it exactly."""
_MOST_RESOURCES = 16
_NODES_AT_ONCE = 64
_FEW_ROWS = 4
_ELSEWHERE = ""
"""This name stands for all the resources that no node has."""


class Group(IntEnum):
    """The ways in which classes are grouped. In each, the classes of a group differ only in size."""

    QUEUE = 0
    VOTE = 1
    PREEMPTION = 2
    NODE_RULES = 3


class Size(NamedTuple):
    """Holds what is kept of one class."""

    pods: int
    pod: Resources
    """The class cannot go on without room for `pods` pods of at least this size."""
    shape: Shape | None
    """This is given if those pods all have one shape."""
    total: Resources
    """Its next step takes at least this much."""
    asked: Resources
    """This is its `minResources`, if it waits for admission."""
    groups: tuple[Hashable, Hashable, Hashable, Hashable]
    """It has a key for each `Group`. None puts it in no group, so that it is never ruled out with one."""


class Sizes:
    """The classes at one stage. A class is read only once the arrays are needed, so small clusters pay nothing."""

    def __init__(self, nodes: Nodes, size_of: Callable[[JobClass], Size]) -> None:
        self._nodes, self._size_of = nodes, size_of
        self._unread: dict[JobClass, None] = {}
        self._row_of: dict[JobClass, int] = {}
        self._on_nodes: frozenset[str] = frozenset()
        self._start_over([])

    def add(self, job_class: JobClass) -> None:
        self._unread[job_class] = None

    def remove(self, job_class: JobClass) -> None:
        if (row := self._row_of.pop(job_class, None)) is None:
            del self._unread[job_class]
        else:
            self._is_live[row], self._classes[row], self._shapes[row] = False, None, None

    def rows(self) -> Rows:
        """Returns the rows of all the classes. They hold until this is called again."""
        on_nodes = self._nodes.resources
        if on_nodes != self._on_nodes or len(self._is_live) > 2 * len(self._row_of) + 1000:
            self._on_nodes = on_nodes
            self._start_over([])
        if self._unread:
            self._read()
        return np.flatnonzero(self._is_live)

    def classes(self, rows: Rows) -> list[JobClass]:
        classes: list[JobClass] = self._classes[rows].tolist()
        return classes

    def free(self, of: Callable[[str], NDArray[np.int64]] | None = None) -> Matrix:
        """Returns what each node has free, or what `of` gives, with a row for each resource that classes ask for."""
        return np.maximum([(of or self._nodes.free)(name) for name in self._resources], 0)

    def with_room(self, rows: Rows, free: Matrix, allowed: Callable[[Shape, JobClass], Mask], pods: int = 0) -> Rows:
        """Returns the rows whose pods this room could hold, or else so many of their `pods`."""
        if not (len(rows) and len(rows := self._held_by(rows, free, pods))):
            return rows
        kinds = self._group_numbers(rows, Group.NODE_RULES)
        is_left = np.ones(len(self._is_live), np.bool_)
        for kind in np.flatnonzero(np.bincount(kinds)[1:]) + 1:
            alike = rows[kinds == kind]
            if not (suited := allowed(self._shapes[alike[0]], self._classes[alike[0]])).all():
                is_left[alike] = False
                is_left[self._held_by(alike, free[:, suited], pods)] = True
        return rows[is_left[rows]]

    def not_refused(self, rows: Rows, by: Group, refuse: Refuse) -> Rows:
        """Returns the rows that `refuse` may let pass. It must refuse every request that is above one it refuses."""
        left = [self.ungrouped(rows, by)]
        for job_class, members, smallest in self.groups(rows, by):
            if not refuse(job_class, smallest):
                left.append(self.within_limits(members, smallest, partial(refuse, job_class), by))
        return np.concatenate(left)

    def ungrouped(self, rows: Rows, by: Group) -> Rows:
        """Returns the rows that `groups` leaves out."""
        return rows.compress(self._group_numbers(rows, by) == 0)

    def groups(self, rows: Rows, by: Group) -> Iterator[tuple[JobClass, Rows, Resources]]:
        """Yields one class of each group, the group's rows, and a request that none of them goes below."""
        numbers = self._group_numbers(rows, by)
        order = numbers.argsort(kind="stable")[np.count_nonzero(numbers == 0) :]
        if not len(order):
            return
        rows, numbers = rows[order], numbers[order]
        starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
        amounts = self._amounts(by).take(rows, axis=1)
        floors = np.minimum.reduceat(amounts, starts, axis=1).T.tolist()
        for start, end, floor in zip(starts, [*starts[1:], len(rows)], floors, strict=True):
            yield self._classes[rows[start]], rows[start:end], self._request(floor)

    def within_limits(
        self,
        rows: Rows,
        smallest: Resources,
        refuse: Callable[[Resources], Reason | bool | None],
        by: Group = Group.PREEMPTION,
    ) -> Rows:
        """Asks about the largest request, and drops the rows that are beyond the limit which that runs into."""
        while len(rows) > 1:
            theirs = self._amounts(by).take(rows, axis=1)
            if not (refusal := refuse(largest := self._request(theirs.max(axis=1).tolist()))):
                break
            shortage = refusal.short_of if isinstance(refusal, Reason) else None
            if not (shortage and shortage.resource in largest and shortage.amount > 0):
                return self._below_first_refusal(rows, theirs, smallest, largest, refuse)
            limit = max(largest[shortage.resource] - shortage.amount, 0)
            rows = rows[theirs[self._resources.index(shortage.resource)] <= limit]
        return rows

    def _below_first_refusal(
        self, rows: Rows, theirs: Matrix, smallest: Resources, largest: Resources, refuse: Callable[[Resources], object]
    ) -> Rows:
        """Finds the limit by bisection, where a refusal does not name it. Only the scarcest resource is worth that."""
        varying = (name for name, amount in largest.scarce_first() if amount > smallest[name] > 0)
        if (name := next(varying, None)) is None:
            return rows
        amounts = theirs[self._resources.index(name)]
        steps = np.unique(amounts).tolist()
        first = bisect_left(steps, True, key=lambda amount: bool(refuse(Resources(smallest | {name: amount}))))
        return rows.compress(amounts < steps[first]) if first < len(steps) else rows

    def _held_by(self, rows: Rows, free: Matrix, pods: int) -> Rows:
        rows = rows.compress((self._pod.take(rows, axis=1) <= free.max(axis=1, initial=0)[:, None]).all(axis=0))
        if not len(rows):
            return rows
        sizes = self._pod.take(rows, axis=1)
        # Half a unit changes no quotient, and keeps zero from being divided by zero.
        room = free[:, (free >= sizes.min(axis=1)[:, None]).all(axis=0)] + 0.5
        lacking = np.full(len(rows), float(pods)) if pods else self._pods[rows].astype(np.float64)
        for start in range(0, room.shape[1], _NODES_AT_ONCE):
            if not len(short := np.flatnonzero(lacking > 0)):
                break
            with np.errstate(divide="ignore"):
                each = room[:, start : start + _NODES_AT_ONCE, None] / sizes.take(short, axis=1)[:, None, :]
            lacking[short] -= np.floor(each.min(axis=0)).sum(axis=0)
        return rows.compress(lacking <= 0)

    def _group_numbers(self, rows: Rows, by: Group) -> NDArray[np.int64]:
        """Returns each row's group, or 0 if that is too small to be worth a question of its own."""
        numbers = self._groups[by].take(rows)
        return np.where(np.bincount(numbers).take(numbers) < _FEW_ROWS, 0, numbers)

    def _amounts(self, by: Group) -> Matrix:
        return self._asked if by is Group.VOTE else self._total

    def _request(self, amounts: Sequence[int]) -> Resources:
        return Resources(
            {name: amount for name, amount in zip(self._resources, amounts, strict=True) if amount and name}
        )

    def _start_over(self, resources: list[str]) -> None:
        self._unread, self._row_of = dict.fromkeys(self._row_of) | self._unread, {}
        self._resources = resources or [_ELSEWHERE]
        self._numbers: dict[Hashable, int] = {None: 0}
        self._classes, self._shapes = np.empty(0, object), np.empty(0, object)
        self._is_live = np.empty(0, np.bool_)
        self._set_numbers(np.empty((1 + len(Group) + 3 * len(self._resources), 0), np.int64))

    def _set_numbers(self, numbers: Matrix) -> None:
        self._all, self._pods, self._groups = numbers, numbers[0], numbers[1 : 1 + len(Group)]
        first, each = 1 + len(Group), len(self._resources)
        self._pod, self._total, self._asked = (numbers[first + part * each :][:each] for part in range(3))

    def _read(self) -> None:
        sizes = list(map(self._size_of, self._unread))
        named = set[str]().union(*[size.pod for size in sizes], *[size.asked for size in sizes]) & self._on_nodes
        # No node lists the devices of a class, but a queue may refuse them, or be owed them.
        named.update(filter(depends_on_node, set[str]().union(*[size.total for size in sizes])))
        if (new := sorted(named.difference(self._resources))) and len(self._resources) <= _MOST_RESOURCES:
            earlier = list(map(self._size_of, self._row_of))
            self._start_over([*self._resources, *new][: _MOST_RESOURCES + 1])
            sizes = earlier + sizes

        columns = [self._column(size) for size in sizes]
        self._row_of |= zip(self._unread, range(len(self._is_live), len(self._is_live) + len(sizes)), strict=True)
        self._classes = np.concatenate((self._classes, np.fromiter(self._unread, object)))
        self._shapes = np.concatenate((self._shapes, np.fromiter([size.shape for size in sizes], object)))
        self._is_live = np.concatenate((self._is_live, np.ones(len(sizes), np.bool_)))
        self._set_numbers(np.concatenate((self._all, np.array(columns, np.int64).T), axis=1))
        self._unread = {}

    def _column(self, size: Size) -> list[int]:
        numbers, names = self._numbers, self._resources[1:]
        column = [size.pods, *[numbers.setdefault(key, len(numbers)) for key in size.groups]]
        column += [not self._on_nodes.issuperset(size.pod), *map(size.pod.__getitem__, names)]
        column += [0, *map(size.total.__getitem__, names), 0, *map(size.asked.__getitem__, names)]
        return column if max(column) < _LARGEST else [min(each, _LARGEST) for each in column]
