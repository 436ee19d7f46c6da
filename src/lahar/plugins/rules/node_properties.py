"""The rules that compare a pod with one node: selectors and affinity, taints, features, host ports and images.

Kubernetes expresses a cordon and a node that is not Ready as taints, so a pod may tolerate those too.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lahar.plugin import Mask, NodeFacts, Nodes, Pod, Scores, Shape, Taint, scale

Element = TypeVar("Element", bound=np.generic)

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_NOT_READY = Taint("node.kubernetes.io/not-ready", "NoSchedule")


_TOO_SMALL_TO_MATTER = 23 * 2**20
_LARGE_PER_CONTAINER = 1000 * 2**20


def passes_node_affinity(shape: Shape, nodes: Nodes) -> Mask | None:
    return nodes.chosen_by(choice) if (choice := shape.node_choice) else None


def has_preferences(shape: Shape, nodes: Nodes) -> bool:
    return bool(shape.node_affinity.preferred)


def score_node_affinity(shape: Shape, nodes: Nodes) -> Scores | None:
    """Scores a node by the weights of the preferred terms that it matches."""
    if not (preferred := shape.node_affinity.preferred):
        return None

    def weights() -> Scores:
        matches = [nodes.everywhere.matching_term(each.preference) for each in preferred]
        return np.array([each.weight for each in preferred], np.float64) @ np.array(matches)

    return scale(nodes.pick(nodes.remember(preferred, weights)))


def passes_cordon(shape: Shape, nodes: Nodes) -> Mask | None:
    def passes(everywhere: Nodes) -> Mask | None:
        is_cordoned = everywhere.map(_is_cordoned, bool)
        return ~is_cordoned if is_cordoned.any() and not shape.tolerates(_CORDON) else None

    return _shared(nodes, ("cordon", shape.tolerations), passes)


def passes_readiness(shape: Shape, nodes: Nodes) -> Mask | None:
    """Reads the condition, since the taint comes some seconds later and a gang bound meanwhile would never start."""
    return None if shape.tolerates(_NOT_READY) else nodes.is_ready()


def passes_taints(shape: Shape, nodes: Nodes) -> Mask | None:
    def passes(everywhere: Nodes) -> Mask | None:
        is_tolerated = everywhere.map(_hard_taints, lambda taints: all(map(shape.tolerates, taints or ())))
        return None if is_tolerated.all() else is_tolerated

    return _shared(nodes, ("taints", shape.tolerations), passes)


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


def passes_features(shape: Shape, nodes: Nodes) -> Mask | None:
    """A kubelet rejects a pod that needs a feature which it does not declare.

    Where no node declares anything, Kubernetes has the mechanism turned off, so every node passes.
    """
    if not shape.node_features or len(nodes.classes(_declared).values) == 1:
        return None
    return nodes.map(_declared, lambda declared: shape.node_features <= (declared or frozenset()))


def _declared(node: NodeFacts) -> frozenset[str] | None:
    return node.features or None


def passes_ports(shape: Shape, nodes: Nodes) -> Mask | None:
    if not shape.host_ports:
        return None
    free: Mask = np.logical_and.reduce([nodes.used(rival) == 0 for port in shape.host_ports for rival in port.rivals])
    return free


def port_clashes(shape: Shape, node: Nodes) -> list[Pod]:
    rivals = {rival for port in shape.host_ports for rival in port.rivals}
    return [pod for pod in node.pods_on(0) if not rivals.isdisjoint(pod.shape.footprint)]


def score_images(shape: Shape, nodes: Nodes) -> Scores | None:
    """Scores a node by the bytes that it need not pull.

    An image that few nodes have counts less, or else those nodes would get every pod.
    """
    return _shared(nodes, ("images", shape.images), lambda everywhere: _image_scores(shape.images, everywhere))


def _image_scores(written: Sequence[str], nodes: Nodes) -> Scores | None:
    images = (image if image.rfind(":") > image.rfind("/") else f"{image}:latest" for image in written)
    if not (pulled := [image for image in images if nodes.any_has_image(image)]):
        return None
    saved = np.zeros(len(nodes))
    for sizes in map(nodes.image_size, pulled):
        saved += np.floor(sizes * (np.count_nonzero(sizes) / max(len(sizes), 1)))
    largest = _LARGE_PER_CONTAINER * len(written)
    useful = saved.clip(_TOO_SMALL_TO_MATTER, largest) - _TOO_SMALL_TO_MATTER
    scores: Scores = np.floor(100 * useful / (largest - _TOO_SMALL_TO_MATTER))
    return scores


def _shared(nodes: Nodes, key: Hashable, rule: Callable[[Nodes], NDArray[Element] | None]) -> NDArray[Element] | None:
    """Returns a rule's answer, which is worked out once for all shapes with this key, whatever they request."""
    answer = nodes.remember(key, lambda: rule(nodes.everywhere))
    return None if answer is None else nodes.pick(answer)
