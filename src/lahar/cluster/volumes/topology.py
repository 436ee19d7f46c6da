"""Where volumes can be used and made, as arrays. Each is kept until a node, or an object that it reads, changes."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.meter import LARGEST
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Amounts, Mask, Nodes
from lahar.cluster.volumes.catalog import Catalog
from lahar.cluster.volumes.mounts import ZONE_LABELS, Ordered, Reach, Wish
from lahar.objects import Object
from lahar.objects.selectors import Requirement, Requirements
from lahar.objects.storage import CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment

T = TypeVar("T")


class Pools(NamedTuple):
    """The storage from which a class makes its volumes. Nodes may share a pool."""

    of_node: NDArray[np.intp]
    room: NDArray[np.float64]


class VolumeTopology:
    def __init__(self, catalog: Catalog, table: NodeTable, nodes: Nodes) -> None:
        self._catalog = catalog
        self._table = table
        self._nodes = nodes

    def within(self, reach: Reach) -> Mask:
        def read() -> Mask:
            nodes = self._nodes
            mask = np.ones(len(nodes), np.bool_)
            for key, names in reach.zones:
                mask &= np.where(
                    nodes.has_label(key), nodes.label_in(key, names), nodes.label_in(ZONE_LABELS[key], names)
                )
            if reach.zones:
                mask |= ~np.logical_or.reduce([nodes.has_label(key) for key in ZONE_LABELS])
            if reach.affinity is not None:
                terms = reach.affinity.node_selector_terms
                mask &= np.logical_or.reduce([nodes.matching_term(term) for term in terms], initial=False)
            return mask

        return self._remember(reach, (), read)

    def near(self, order: Ordered) -> Mask:
        """The nodes that can be expected to reach a volume that is being made."""
        segments = self.segments(order.class_name, order.spans_nodes)
        node = self._table.get(order.node)
        if not (node and node.facts):
            return np.zeros(len(segments), np.bool_)
        mask: Mask = (segments == segments[node.index]) & self._allowed_by(order.class_name)
        return mask

    def segments(self, class_name: str, spans_nodes: bool) -> NDArray[np.intp]:
        """Numbers the nodes so that those agree which would reach the same new volume."""

        def read() -> NDArray[np.intp]:
            numbers: dict[Hashable, int] = {}
            of, codes = self._catalog.classes.get(class_name), []
            for node in (each.facts for each in self._table.ordered if each.facts):
                driver = self._catalog.node_driver(node.name, of.driver) if of else None
                keys = sorted(driver.topology_keys or ()) if driver else []
                codes.append(numbers.setdefault(tuple([(key, node.labels.get(key)) for key in keys]), len(numbers)))
            return np.array(codes, np.intp)

        if not spans_nodes:
            return np.arange(len(self._nodes))
        return self._remember(("segments", class_name), (StorageClass, CSINode), read)

    def can_provision(self, wish: Wish) -> Mask:
        def read() -> Mask:
            catalog, mask = self._catalog, self._allowed_by(wish.class_name)
            if not (self._publishes_capacity(wish.class_name) and wish.size):
                return mask
            return mask & self._matching_any(
                each.node_topology.requirements
                for each in catalog.every(CSIStorageCapacity).values()
                if each.storage_class_name == wish.class_name
                and each.node_topology
                and each.largest_volume >= wish.size
            )

        key = ("provision", wish.class_name, wish.size)
        return self._remember(key, (StorageClass, CSIDriver, CSIStorageCapacity), read)

    def pools(self, class_name: str) -> Pools | None:
        """None unless its driver publishes capacity. A node that several capacities cover draws on the largest."""

        def read() -> Pools | None:
            if not self._publishes_capacity(class_name):
                return None
            rooms: dict[Requirements, float] = {}
            for each in self._catalog.every(CSIStorageCapacity).values():
                if each.storage_class_name == class_name and each.node_topology:
                    selector = each.node_topology.requirements
                    rooms[selector] = rooms.get(selector, 0) + each.room
            selectors = sorted(rooms, key=lambda selector: (rooms[selector], repr(selector)))
            return Pools(self._last_matching(selectors), np.array([0, *map(rooms.__getitem__, selectors)], np.float64))

        return self._remember(("pools", class_name), (StorageClass, CSIDriver, CSIStorageCapacity), read)

    def attach_limits(self, driver: str) -> Amounts | None:
        """None if no node has one."""

        def read() -> Amounts | None:
            counts = self._catalog.attach_limits(driver, (node.name for node in self._table.ordered))
            if all(count is None for count in counts):
                return None
            return np.array([LARGEST if count is None else count for count in counts], np.int64)

        return self._remember(("attach limits", driver), (CSINode, VolumeAttachment), read)

    def _allowed_by(self, class_name: str) -> Mask:
        def read() -> Mask:
            of = self._catalog.classes.get(class_name)
            if not (of and of.driver and of.allowed_topologies):
                return np.full(len(self._nodes), bool(of and of.driver))
            return self._matching_any(
                tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
                for term in of.allowed_topologies
                if term.match_label_expressions
            )

        return self._remember(("allowed topologies", class_name), (StorageClass,), read)

    def _publishes_capacity(self, class_name: str) -> bool:
        of = self._catalog.classes.get(class_name)
        driver = self._catalog.every(CSIDriver).get(of.provisioner) if of else None
        return bool(driver and driver.spec.storage_capacity)

    def _matching_any(self, selectors: Iterable[Requirements]) -> Mask:
        return self._last_matching(set(selectors)) > 0

    def _last_matching(self, selectors: Iterable[Requirements]) -> NDArray[np.intp]:
        """For each node, the number of the last selector that it matches, counted from 1, or else 0.

        A driver may publish a capacity for each of thousands of nodes, so lists of one label go in one step.
        """
        last, listed = np.zeros(len(self._nodes), np.intp), dict[str, dict[Hashable, int]]()
        for number, selector in enumerate(selectors, 1):
            if len(selector) == 1 and selector[0].operator == "In":
                listed.setdefault(selector[0].key, {}).update(dict.fromkeys(selector[0].values, number))
            else:
                last[self._nodes.matching(selector)] = number
        for key, numbers in listed.items():
            domains = self._nodes.domains(key)
            by_code = np.zeros(len(domains.values), np.intp)
            by_code[list(domains.values.values())] = [numbers.get(value, 0) for value in domains.values]
            last = np.maximum(last, by_code[domains.codes])
        return last

    def _remember(self, key: Hashable, reads: Iterable[type[Object]], compute: Callable[[], T]) -> T:
        return self._nodes.remember((key, *[self._catalog.versions[kind] for kind in reads]), compute)
