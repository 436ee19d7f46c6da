"""The record that is kept of a node."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar import objects
from lahar.cluster.pod import Occupancy, Pod
from lahar.objects.literals import as_integer
from lahar.objects.placement import Taint
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import Resources

LENT_ANNOTATIONS = {CPU: "volcano.sh/oversubscription-cpu", MEMORY: "volcano.sh/oversubscription-memory"}

LARGEST = 2**56
"""Amounts in columns stop here (64 PiB), far enough below the end of int64 that a few can be added."""


class NodeFacts(NamedTuple):
    """What the node's object says. A heartbeat leaves it equal."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    is_cordoned: bool
    is_ready: bool
    allocatable: Resources
    images: dict[str, int]
    """Sizes in bytes, under each of an image's names."""
    features: frozenset[str]
    """What its kubelet declares that it can do."""

    @property
    def is_open(self) -> bool:
        return self.is_ready and not self.is_cordoned


@dataclass(slots=True, eq=False, repr=False)
class Node:
    name: str
    facts: NodeFacts | None = None
    """None for a node that pods name but that does not exist."""
    index: int = -1
    """Its place in the node table's columns, if it exists."""
    pods: dict[Pod, None] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.facts is not None and self.facts.is_open

    @property
    def is_ready(self) -> bool:
        return self.facts is not None and self.facts.is_ready

    def __repr__(self) -> str:
        return f"<Node {self.name}>"


def read_node(node: objects.Node) -> NodeFacts:
    annotations = node.metadata.annotations
    lent = {name: as_integer(annotations.get(key)) or 0 for name, key in LENT_ANNOTATIONS.items()}
    return NodeFacts(
        name=node.metadata.name,
        labels=node.metadata.labels,
        taints=node.spec.taints,
        is_cordoned=node.spec.unschedulable,
        is_ready=all(each.status == "True" for each in node.status.conditions if each.type == "Ready"),
        allocatable=node.status.allocatable + {name: amount for name, amount in lent.items() if amount > 0},
        images={sys.intern(name): image.size_bytes for image in node.status.images for name in image.names or ()},
        features=frozenset(node.status.declared_features),
    )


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

    def used_on(self, node: Node, horizon: Horizon) -> int:
        staying, leaving, promised = self.by_node.get(node, (0, 0, 0))
        return staying + (promised if horizon is Horizon.LATER else max(promised, leaving))

    def build_columns(self, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        self.columns = (np.zeros(size, np.int64), np.zeros(size, np.int64))
        self.add(self.by_node, Occupancy.USING, 0)
        return self.columns
