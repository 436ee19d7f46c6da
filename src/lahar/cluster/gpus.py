"""Says how many GPUs a pod has, in thousandths, whether from a device plugin, a share of a card or a claim."""

from collections.abc import Iterator
from functools import lru_cache

from lahar.cluster.devices.allocations import Allocation
from lahar.cluster.devices.ledger import Devices
from lahar.cluster.label_charges import gpus_in
from lahar.cluster.node import Node
from lahar.objects.resources import Resources


def gpus_on(node: Node | None, request: Resources) -> int:
    """Returns the GPUs that this request gets from the node's device plugin, which cannot be more than the node has."""
    if not (facts := node and node.facts):
        return _gpus_in(request, frozenset())
    without = frozenset(facts.from_devices)
    return min(_gpus_in(request, without), _gpus_in(facts.allocatable, without))


def gpus_allocated(devices: Devices, allocation: Allocation) -> Iterator[tuple[Node, int]]:
    """Yields the node and the size of each device or share of a card, unless several nodes can reach it."""
    inventory = devices.usage.inventory
    for _, device, consumed, is_admin in allocation.results:
        if not is_admin and (place := inventory.places.get(device)) and place[0] >= 0:
            yield inventory.nodes[place[0]], inventory.gpu_part(device, consumed)


@lru_cache(maxsize=4096)
def _gpus_in(amounts: Resources, without: frozenset[str]) -> int:
    return gpus_in(amounts, without)
