"""Scores from how much of a node is requested, with the pod added.

Each new size of pod is scored on every node, so the arrays are changed in place, which saves copying them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lahar.plugin import CPU, MEMORY, Amounts, Assumed, Nodes, Scores, Shape

_AVERAGED = (CPU, MEMORY)
_BALANCED = (CPU, MEMORY, "nvidia.com/gpu")


class _Room(NamedTuple):
    """Holds what the nodes have, with a row for each resource. All are floats: NumPy is much slower on mixed types."""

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
    if not any(map(shape.request.get, _BALANCED)):
        return None
    names = _BALANCED if shape.request[_BALANCED[-1]] else _BALANCED[:-1]
    room = _room(nodes, names)
    fractions = _with_pod([nodes.used(name) for name in names], [shape.request[name] for name in names])
    fractions /= room.divisor
    np.minimum(fractions, room.has, out=fractions)
    return np.floor(100.0 * (1.0 - _standard_deviation(fractions, room)))


def _standard_deviation(fractions: Scores, room: _Room) -> Scores:
    """Returns the deviation for each node, over the resources that it has."""
    if len(fractions) == 2:
        # Kubernetes takes this short cut too, and the long way can round to another score.
        deviation = np.abs(fractions[0] - fractions[1]) / 2 * room.has[0] * room.has[1]
    else:
        offsets = fractions - (fractions[0] + fractions[1] + fractions[2]) / room.kinds
        offsets *= room.has
        offsets *= offsets
        deviation = np.sqrt((offsets[0] + offsets[1] + offsets[2]) / room.kinds)
    return np.asarray(deviation)


def _mean_percentage(shape: Shape, nodes: Nodes, *, of_free: bool) -> Scores:
    """Returns the mean percentage of CPU and memory that would be used, or free.

    Kubernetes rounds down at both steps, which decides between nearly equal nodes.
    """
    room = _room(nodes, _AVERAGED)
    held = [nodes.used(name) + nodes.used(Assumed(name)) for name in _AVERAGED]
    amounts = _with_pod(held, [shape.assumed_request[name] for name in _AVERAGED])
    np.minimum(amounts, room.allocatable, out=amounts)
    if of_free:
        np.subtract(room.allocatable, amounts, out=amounts)
    amounts *= 100.0
    amounts /= room.divisor
    percentages = np.floor(amounts, out=amounts)
    mean: Scores = np.floor((percentages[0] + percentages[1]) / room.kinds)
    return mean


def _with_pod(used: Sequence[Amounts], asked: Sequence[int]) -> Scores:
    """Returns a row for each resource, with what each node would hold once it has the pod."""
    rows = np.array(used, np.float64)
    for row, amount in enumerate(asked):
        rows[row] += float(amount)
    return rows


def _room(nodes: Nodes, names: tuple[str, ...]) -> _Room:
    def tabulate() -> _Room:
        allocatable = np.array([nodes.everywhere.allocatable(name) for name in names], np.float64)
        has = np.sign(allocatable)
        return _Room(allocatable, np.maximum(allocatable, 1), has, np.maximum(has.sum(axis=0), 1))

    room, index = nodes.remember((_Room, names), tabulate), nodes.index
    return room if isinstance(index, slice) else _Room(*[rows.take(index, -1) for rows in room])
