"""Shows a plugin what is left of the nodes' devices, so that it can judge where a pod would waste the least."""

import numpy as np

from lahar.cluster.devices.cards import CardRoom
from lahar.cluster.devices.demands import Cards, Demand, UnusableError
from lahar.cluster.devices.fits import Fit
from lahar.cluster.devices.ledger import Devices
from lahar.cluster.devices.requests import CardRequest
from lahar.cluster.node import Horizon
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Amounts, Nodes
from lahar.cluster.shape import Shape
from lahar.objects.devices import CLASS_PREFIX, DeviceClaim, DeviceRequest, ExactRequest


class DeviceView:
    """Holds for one cycle. Its arrays are over `nodes.everywhere`, are shared, and must not be changed."""

    def __init__(self, devices: Devices, table: NodeTable) -> None:
        self._devices, self._table = devices, table
        self._positions = (table.position, devices.usage.position)
        self._versions: Amounts | None = None
        self._fits: dict[str, Fit | None] = {}

    @property
    def cards(self) -> CardRoom:
        """Returns what each vGPU card has when nobody uses it."""
        return self._devices.cards.whole

    def left_of_cards(self, nodes: Nodes) -> CardRoom:
        return self._devices.cards.left(nodes.horizon)

    def cards_asked(self, shape: Shape) -> tuple[CardRequest, ...]:
        """Returns what each container of such a pod wants of cards. Only a rule under `Depends.CLUSTER` sees that."""
        demands = (each for each in shape.allocators.values() if isinstance(each, Demand))
        asked = (part.asked for demand in demands for part in demand.parts)
        return next((each.requests for each in asked if isinstance(each, Cards)), ())

    def total(self, resource: str, nodes: Nodes) -> Amounts:
        """Returns how much of a resource each node has. For `deviceclass/<class>`, that is its devices of the class."""
        if not resource.startswith(CLASS_PREFIX):
            return nodes.everywhere.allocatable(resource)
        fit = self._one_device_of(resource)
        return fit.room_when_bare if fit else np.zeros(len(self._table.ordered), np.int64)

    def free(self, resource: str, nodes: Nodes) -> Amounts:
        """Returns how much of `total` is not in use."""
        if not resource.startswith(CLASS_PREFIX):
            return nodes.everywhere.free(resource)
        fit = self._one_device_of(resource)
        return fit.room(nodes.horizon) if fit else np.zeros(len(self._table.ordered), np.int64)

    def versions(self, nodes: Nodes) -> Amounts:
        """Returns a number for each node, which is not negative, and is another whenever its free room may be."""
        table, usage = self._table, self._devices.usage
        if self._versions is None:
            self._versions = np.zeros(len(table.ordered), np.int64)
        if (positions := (table.position, usage.position)) != self._positions:
            loads, devices = table.changes_since(self._positions[0]), usage.changed_since(self._positions[1])
            changed = slice(None) if loads is None or devices is None else [*devices, *[node for node, _ in loads]]
            self._versions[changed], self._positions = sum(positions) * len(Horizon), positions
        return self._versions + nodes.horizon if nodes.horizon else self._versions

    def _one_device_of(self, resource: str) -> Fit | None:
        """Returns the fit of a claim for any one device of a class, if the class has only whole devices of one node."""
        if resource not in self._fits:
            request = DeviceRequest("any", ExactRequest(resource.removeprefix(CLASS_PREFIX)))
            try:
                fit = self._devices.fit((self._devices.catalog.spec_of(DeviceClaim((request,))),))
                self._fits[resource] = fit if fit.is_counted else None
            except UnusableError:
                self._fits[resource] = None
        return self._fits[resource]
