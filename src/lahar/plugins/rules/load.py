"""Scores from how much of a node is requested, with the pod added."""

from typing import NamedTuple

import numpy as np

from lahar.plugin import CPU, MEMORY, Assumed, Nodes, Scores, Shape

_BALANCED = (CPU, MEMORY, "nvidia.com/gpu")


class _Room(NamedTuple):
    """What the nodes have, with a row for each resource. All are floats: NumPy is much slower on mixed types."""

    allocatable: Scores
    divisor: Scores
    """This is `allocatable`, but never 0."""
    has: Scores
    """This is 1 where the node has the resource, and otherwise 0."""
    kinds: Scores
    """This is how many of the resources each node has, but never 0."""


def score_least_requested(shape: Shape, nodes: Nodes) -> Scores:
    return _mean_percentage(shape, nodes, of_free=True)


def score_most_requested(shape: Shape, nodes: Nodes) -> Scores:
    return _mean_percentage(shape, nodes, of_free=False)


def score_balance(shape: Shape, nodes: Nodes) -> Scores | None:
    """Prefers the nodes where CPU, memory and (if the pod wants any) GPUs would be equally full."""
    if not any(shape.request[name] for name in _BALANCED):
        return None
    names = _BALANCED if shape.request[_BALANCED[-1]] else _BALANCED[:-1]
    room = _room(nodes, names)
    fractions = np.array([nodes.used(name) for name in names], np.float64)
    fractions += [[float(shape.request[name])] for name in names]
    fractions = np.minimum(fractions / room.divisor, room.has)
    return np.floor(100 * (1 - _standard_deviation(fractions, room)))


def _standard_deviation(fractions: Scores, room: _Room) -> Scores:
    """Returns the deviation for each node, over the resources that it has."""
    if len(fractions) == 2:
        # Kubernetes takes this short cut too, and the long way can round to another score.
        deviation = np.abs(fractions[0] - fractions[1]) / 2 * room.has[0] * room.has[1]
    else:
        offsets = (fractions - fractions.sum(axis=0) / room.kinds) * room.has
        deviation = np.sqrt((offsets * offsets).sum(axis=0) / room.kinds)
    return np.asarray(deviation)


def _mean_percentage(shape: Shape, nodes: Nodes, *, of_free: bool) -> Scores:
    """Returns the mean percentage of CPU and memory that would be used, or free.

    Kubernetes rounds down at both steps, which decides between nearly equal nodes.
    """
    names = (CPU, MEMORY)
    room = _room(nodes, names)
    used = np.array([nodes.used(name) + nodes.used(Assumed(name)) for name in names], np.float64)
    used += [[float(shape.assumed_request[name])] for name in names]
    used = np.minimum(used, room.allocatable)
    percentages = np.floor((room.allocatable - used if of_free else used) * 100 / room.divisor)
    mean: Scores = np.floor((percentages[0] + percentages[1]) / room.kinds)
    return mean


def _room(nodes: Nodes, names: tuple[str, ...]) -> _Room:
    def tabulate() -> Scores:
        allocatable = np.array([nodes.everywhere.allocatable(name) for name in names], np.float64)
        has = np.sign(allocatable)
        return np.vstack((allocatable, np.maximum(allocatable, 1), has, np.maximum(has.sum(axis=0), 1)))

    table, rows = nodes.remember((_Room, names), tabulate)[:, nodes.index], len(names)
    return _Room(table[:rows], table[rows : 2 * rows], table[2 * rows : -1], table[-1])
