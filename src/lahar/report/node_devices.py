"""Says how much of a resource each node has and uses, also where that is devices which the node does not list."""

from lahar.cluster import Cluster, Horizon, Pod
from lahar.cluster.node import Node
from lahar.cluster.pod import OCCUPANCY, Occupancy
from lahar.objects import vgpu
from lahar.objects.devices import CLASS_PREFIX


def use_on(cluster: Cluster, node: Node, resource: str, horizon: Horizon) -> tuple[int, int]:
    """Returns the amount in use on the node, and the amount that it has. A shared device is in use with one sharer."""
    assert node.facts
    usage = cluster.devices.usage
    if resource.startswith(CLASS_PREFIX):
        selection = usage.inventory.classes.get(resource.removeprefix(CLASS_PREFIX))
        if selection is None or not is_numbered(cluster, node):
            return 0, 0
        devices: int = selection.bits[node.index]
        return (devices & usage.loads[horizon].busy(node.index)).bit_count(), devices.bit_count()
    used, whole = cluster.nodes.used_on(resource, node, horizon), node.facts.allocatable[resource]
    # A request leaves out the devices of claims, and the part of a card that is given without being stated.
    if resource in node.facts.from_devices:
        name = cluster.devices.extended.classes[resource]
        used = max(used, use_on(cluster, node, CLASS_PREFIX + name, horizon)[0])
    elif resource in vgpu.RESOURCES:
        used += sum(pod.surcharge[resource] for pod in node.pods if _counts(pod, horizon))
    return used, whole


def is_numbered(cluster: Cluster, node: Node) -> bool:
    """Returns False for a node that has come, or has changed its place, since the last cycle."""
    nodes = cluster.devices.usage.inventory.nodes
    return node.index < len(nodes) and nodes[node.index] is node


def _counts(pod: Pod, horizon: Horizon) -> bool:
    return OCCUPANCY[pod.state] is not (Occupancy.NOMINATED if horizon is Horizon.NOW else Occupancy.LEAVING)
