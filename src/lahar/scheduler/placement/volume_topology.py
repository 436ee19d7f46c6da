"""Where volumes can be used and made, as arrays. Each is kept until a node, or an object that it reads, changes."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Cluster, Horizon
from lahar.cluster.meter import LARGEST
from lahar.cluster.nodes import Amounts, Mask
from lahar.cluster.volumes.mounts import ZONE_LABELS, Ordered, Reach, Wish
from lahar.objects import Object
from lahar.objects.selectors import Requirement, Requirements
from lahar.objects.storage import CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment

T = TypeVar("T")


class VolumeTopology:
    def __init__(self, cluster: Cluster) -> None:
        self._catalog = cluster.volumes.catalog
        self._table = cluster.nodes
        self._nodes = cluster.view(Horizon.NOW)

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
            of = catalog.classes.get(wish.class_name)
            driver = catalog.every(CSIDriver).get(of.provisioner) if of else None
            if not (driver and driver.spec.storage_capacity and wish.size):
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

    def _matching_any(self, selectors: Iterable[Requirements]) -> Mask:
        """A driver may publish a capacity for each of thousands of nodes, so lists of one label go in one step."""
        mask, listed = np.zeros(len(self._nodes), np.bool_), dict[str, list[str]]()
        for selector in set(selectors):
            if len(selector) == 1 and selector[0].operator == "In":
                listed.setdefault(selector[0].key, []).extend(selector[0].values)
            else:
                mask |= self._nodes.matching(selector)
        for key, values in listed.items():
            domains = self._nodes.domains(key)
            mask |= np.isin(domains.codes, [domains.values[value] for value in values if value in domains.values])
        return mask

    def _remember(self, key: Hashable, reads: Iterable[type[Object]], compute: Callable[[], T]) -> T:
        return self._nodes.remember((key, *[self._catalog.versions[kind] for kind in reads]), compute)
