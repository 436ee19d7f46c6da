"""The pods that another scheduler has nominated for a node, and has yet to bind.

kube-scheduler nominates a pod when it has evicted for it, or waits for its volumes. It binds the pod as soon as it can,
without asking Lahar. So that room is kept from pods of no higher priority, as kube-scheduler keeps it from its own.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from lahar.cluster.shape import Shape


class Nominated(NamedTuple):
    node: str
    shape: Shape


class ForeignNominations:
    def __init__(self) -> None:
        self._by_pod: dict[str, Nominated] = {}
        self._kept: dict[int, dict[str, Counter[Hashable]]] = {}

    def __len__(self) -> int:
        return len(self._by_pod)

    def update(self, key: str, nominated: Nominated | None) -> bool:
        """Says whether that is a change."""
        if self._by_pod.get(key) == nominated:
            return False
        if nominated:
            self._by_pod[key] = nominated
        else:
            del self._by_pod[key]
        self._kept.clear()
        return True

    def kept_from(self, priority: int) -> dict[str, Counter[Hashable]]:
        """The resources and host ports that a pod of this priority must leave free, by the name of the node."""
        if priority not in self._kept:
            kept = self._kept[priority] = {}
            for node, shape in self._by_pod.values():
                if shape.priority >= priority:
                    kept.setdefault(node, Counter()).update(shape.footprint)
        return self._kept[priority]
