"""The features that kubelets declare. A kubelet rejects a pod that needs a feature which it lacks."""

from lahar.plugin import Mask, Nodes, Shape
from lahar.plugins.internals import NodeFacts


def passes_features(shape: Shape, nodes: Nodes) -> Mask | None:
    """Where no node declares anything, Kubernetes has the mechanism turned off, and silence says nothing."""
    if not shape.node_features or len(nodes.classes(_declared).values) == 1:
        return None
    return nodes.map(_declared, lambda declared: shape.node_features <= (declared or frozenset()))


def _declared(node: NodeFacts) -> frozenset[str] | None:
    return node.features or None
