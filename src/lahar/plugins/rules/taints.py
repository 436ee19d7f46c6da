"""Taints, and the cordon and NotReady states that Kubernetes expresses with them."""

from lahar.plugin import Mask, Nodes, Scores, Shape, Taint, scale
from lahar.plugins.internals import NodeFacts

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_NOT_READY = Taint("node.kubernetes.io/not-ready", "NoSchedule")


def passes_cordon(shape: Shape, nodes: Nodes) -> Mask | None:
    return None if shape.tolerates(_CORDON) else ~nodes.map(_is_cordoned, bool)


def passes_readiness(shape: Shape, nodes: Nodes) -> Mask | None:
    """The taint comes some seconds after the condition, and a gang bound meanwhile would never start."""
    return None if shape.tolerates(_NOT_READY) else nodes.is_ready()


def passes_taints(shape: Shape, nodes: Nodes) -> Mask:
    return nodes.map(_hard_taints, lambda taints: all(map(shape.tolerates, taints or ())))


def any_soft_taint(shape: Shape, nodes: Nodes) -> bool:
    return len(nodes.classes(_soft_taints).values) > 1


def score_taints(shape: Shape, nodes: Nodes) -> Scores | None:
    """Fewer untolerated `PreferNoSchedule` taints are better."""
    if not any_soft_taint(shape, nodes):
        return None
    untolerated = nodes.map(_soft_taints, lambda taints: sum(not shape.tolerates(taint) for taint in taints or ()))
    return scale(untolerated, reverse=True)


def _is_cordoned(node: NodeFacts) -> bool:
    return node.is_cordoned


def _hard_taints(node: NodeFacts) -> tuple[Taint, ...] | None:
    return tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule") or None


def _soft_taints(node: NodeFacts) -> tuple[Taint, ...] | None:
    return tuple(taint for taint in node.taints if taint.effect == "PreferNoSchedule") or None
