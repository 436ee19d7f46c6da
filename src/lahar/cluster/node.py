"""The record of a node, and the meters that count what the pods on each node use."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar import objects
from lahar.cluster.pod import Occupancy, Pod
from lahar.objects import vgpu
from lahar.objects.literals import as_integer
from lahar.objects.maintenance import Window
from lahar.objects.placement import Taint
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import NOTHING, Resources

LENT_ANNOTATIONS = {CPU: "volcano.sh/oversubscription-cpu", MEMORY: "volcano.sh/oversubscription-memory"}

LARGEST = 2**56
"""Amounts in columns stop at this (64 PiB). It is far enough below the end of int64 that a few can be added up."""


class NodeFacts(NamedTuple):
    """Holds what a node's object says, as far as scheduling depends on it. A heartbeat leaves it equal."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    is_cordoned: bool
    is_ready: bool
    allocatable: Resources
    images: dict[str, int]
    """This gives the size of each image in bytes, under each of its names."""
    features: frozenset[str]
    """These are the features that the node's kubelet declares."""
    cards: tuple[vgpu.Card, ...] = ()
    from_devices: Resources = NOTHING
    """This is the part of `allocatable` that the node does not list itself, and that a device class serves."""
    maintenance: Window | None = None

    @property
    def is_open(self) -> bool:
        return self.is_ready and not self.is_cordoned


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """The record that is kept of a node, with the pods that occupy it."""

    name: str
    facts: NodeFacts | None = None
    """This is None for a node that pods name, but that does not exist."""
    index: int = -1
    """This is the node's place in the columns of the node table, if the node exists."""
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
        cards=vgpu.read_cards(annotations[vgpu.CARDS_ANNOTATION]) if vgpu.CARDS_ANNOTATION in annotations else (),
        maintenance=Window.of(node.metadata),
    )


class Horizon(IntEnum):
    """The moment for which room is counted. Volcano calls the two amounts "idle" and "future idle"."""

    NOW = 0
    """This is room that a pod can be bound to. Terminating pods still use theirs, and nominations are honoured."""
    LATER = 1
    """This is the room once the terminating pods have gone, and the nominated ones have come."""


_STAYING, _LEAVING, _NOMINATED = range(3)
_SLOTS = {
    Occupancy.USING: _STAYING,
    Occupancy.STUCK: _STAYING,
    Occupancy.LEAVING: _LEAVING,
    Occupancy.NOMINATED: _NOMINATED,
}


class Meter:
    """Counts one thing on each node, such as a resource, a host port, or the pods that a selector matches.

    It keeps exact amounts for the nodes that have any. While arrays are being asked for, it also mirrors the amounts in
    one column for each horizon.
    """

    __slots__ = ("by_node", "columns")

    def __init__(self) -> None:
        self.by_node: dict[Node, list[int]] = {}
        """Each node has three amounts: those of its staying, its leaving and its nominated pods."""
        self.columns: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None

    def add(self, nodes: Iterable[Node], occupancy: Occupancy, amount: int) -> None:
        """Adds the amount to each of the nodes."""
        by_node, columns, slot = self.by_node, self.columns, _SLOTS[occupancy]
        for node in nodes:
            amounts = by_node.get(node)
            if amounts is None:
                amounts = by_node[node] = [0, 0, 0]
            amounts[slot] += amount
            staying, leaving, nominated = amounts
            if amount < 0 and not (staying or leaving or nominated):
                del by_node[node]
            if columns and (index := node.index) >= 0:
                later = staying + nominated
                now = later if nominated >= leaving else staying + leaving
                columns[0][index] = now if now < LARGEST else LARGEST
                columns[1][index] = later if later < LARGEST else LARGEST

    def used_on(self, node: Node, horizon: Horizon) -> int:
        staying, leaving, nominated = self.by_node.get(node, (0, 0, 0))
        return staying + (nominated if horizon is Horizon.LATER else max(nominated, leaving))

    def build_columns(self, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        self.columns = (np.zeros(size, np.int64), np.zeros(size, np.int64))
        self.add(self.by_node, Occupancy.USING, 0)
        return self.columns
