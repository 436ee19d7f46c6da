"""Lets a class serve an extended resource, such as `nvidia.com/gpu`, on nodes that have devices and no device plugin.

Such a node is shown as having the resource, so that requests for it are counted like any others. Which devices a pod
then gets is settled as for a claim.
"""

from collections.abc import Iterable

from lahar.cluster.devices.catalog import DeviceCatalog
from lahar.cluster.devices.inventory import Inventory, count_of
from lahar.cluster.node import NodeFacts
from lahar.cluster.nodes import Mask, Nodes
from lahar.cluster.shape import Shape
from lahar.objects.resources import NOTHING, Resources


class ExtendedResources:
    """Knows which extended resources are served from devices, and how many of each every node has."""

    def __init__(self, catalog: DeviceCatalog, nodes: Nodes) -> None:
        self.classes: dict[str, str] = {}
        """This gives the class of each resource for which some node has devices."""
        self._catalog, self._nodes = catalog, nodes
        self._implicit: set[str] = set()
        self._by_node: dict[str, dict[str, int]] = {}

    def may_serve(self, shape: Shape) -> bool:
        return bool(shape.implicit_resources or (self.classes and not self.classes.keys().isdisjoint(shape.request)))

    def is_new_to(self, shape: Shape) -> bool:
        """Returns whether the shape is the first to ask for some class by its implicit name.

        Every class has such a name, and nodes are given only those that are asked for.
        """
        return any(
            name not in self._implicit and self._catalog.class_named_by(name) for name in shape.implicit_resources
        )

    def renew(self, inventory: Inventory, shapes: Iterable[Shape]) -> None:
        asked = {name for shape in shapes for name in shape.implicit_resources}
        implicit = {name: class_name for name in asked if (class_name := self._catalog.class_named_by(name))}
        self.classes, self._implicit, self._by_node = {}, set(implicit), {}
        for resource, class_name in sorted((inventory.extended_resources | implicit).items()):
            bits, error = inventory.classes[class_name]
            own_devices = count_of(bits >> len(inventory.remote))
            if not error:
                for index in own_devices.nonzero()[0].tolist():
                    self.classes[resource] = class_name
                    self._by_node.setdefault(inventory.nodes[index].name, {})[resource] = int(own_devices[index])

    def added_to(self, facts: NodeFacts) -> NodeFacts:
        """Returns the node with the resources that its devices serve. One that it lists itself is left alone."""
        counts = self._by_node.get(facts.name, NOTHING)
        if not (counts or facts.from_devices):
            return facts
        own = Resources((name, amount) for name, amount in facts.allocatable.items() if name not in facts.from_devices)
        served = Resources((name, devices) for name, devices in counts.items() if not own[name])
        return facts._replace(allocatable=own + served, from_devices=served)

    def is_only_from_devices(self, resource: str) -> bool:
        """Returns False if a device plugin offers the resource on some node."""
        return self._nodes.remember(
            (ExtendedResources, resource),
            lambda: not self._nodes.allocatable(resource)[~self.nodes_served(resource)].any(),
        )

    def nodes_served(self, resource: str) -> Mask:
        return self._nodes.map(_from_devices, lambda served: resource in (served or ()))


def _from_devices(node: NodeFacts) -> Resources:
    return node.from_devices
