"""Host ports."""

import numpy as np

from lahar.plugin import Mask, Nodes, Pod, Shape


def passes_ports(shape: Shape, nodes: Nodes) -> Mask | None:
    if not shape.host_ports:
        return None
    free: Mask = np.logical_and.reduce([nodes.used(rival) == 0 for port in shape.host_ports for rival in port.rivals])
    return free


def port_clashes(shape: Shape, node: Nodes) -> list[Pod]:
    rivals = {rival for port in shape.host_ports for rival in port.rivals}
    return [pod for pod in node.pods_on(0) if not rivals.isdisjoint(pod.shape.footprint)]
