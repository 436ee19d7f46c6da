"""How much of one thing each node holds: a resource, a host port, the pods that some selector matches."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.node import Node
from lahar.cluster.states import Occupancy

LARGEST = 2**56
"""Amounts in columns stop here (64 PiB), far enough below the end of int64 that a few can be added."""


class Horizon(IntEnum):
    NOW = 0
    """Room that a pod can be bound to. Terminating pods hold theirs, and promises are kept."""
    LATER = 1
    """Room once the terminating pods have gone and the promised ones have come."""


_STAYING, _LEAVING, _NOMINATED = range(3)
_SLOTS = {
    Occupancy.USING: _STAYING,
    Occupancy.STUCK: _STAYING,
    Occupancy.LEAVING: _LEAVING,
    Occupancy.NOMINATED: _NOMINATED,
}


class Meter:
    """Exact amounts for the nodes that have any, mirrored in a column for each horizon while those are in use."""

    __slots__ = ("by_node", "columns")

    def __init__(self) -> None:
        self.by_node: dict[Node, list[int]] = {}
        self.columns: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None

    def add(self, nodes: Iterable[Node], occupancy: Occupancy, amount: int) -> None:
        """To each of the nodes."""
        by_node, columns, slot = self.by_node, self.columns, _SLOTS[occupancy]
        for node in nodes:
            amounts = by_node.get(node)
            if amounts is None:
                amounts = by_node[node] = [0, 0, 0]
            amounts[slot] += amount
            staying, leaving, promised = amounts
            if amount < 0 and not (staying or leaving or promised):
                del by_node[node]
            if columns and (index := node.index) >= 0:
                later = staying + promised
                now = later if promised >= leaving else staying + leaving
                columns[0][index] = now if now < LARGEST else LARGEST
                columns[1][index] = later if later < LARGEST else LARGEST

    def held(self, node: Node, horizon: Horizon) -> int:
        staying, leaving, promised = self.by_node.get(node, (0, 0, 0))
        return staying + (promised if horizon is Horizon.LATER else max(promised, leaving))

    def build_columns(self, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        self.columns = (np.zeros(size, np.int64), np.zeros(size, np.int64))
        self.add(self.by_node, Occupancy.USING, 0)
        return self.columns
