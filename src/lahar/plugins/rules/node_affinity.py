"""`nodeSelector` and node affinity."""

import numpy as np

from lahar.plugin import Mask, Nodes, Scores, Shape, scale


def passes_node_affinity(shape: Shape, nodes: Nodes) -> Mask:
    mask = nodes.matching(shape.node_selector)
    if (required := shape.node_affinity.required) is not None:
        mask &= np.logical_or.reduce(
            [nodes.matching_term(term) for term in required.node_selector_terms], initial=False
        )
    return mask


def has_preferences(shape: Shape, nodes: Nodes) -> bool:
    return bool(shape.node_affinity.preferred)


def score_node_affinity(shape: Shape, nodes: Nodes) -> Scores | None:
    """The weights of the preferred terms that the node matches."""
    if not (preferred := shape.node_affinity.preferred):
        return None

    def weights() -> Scores:
        matches = [nodes.everywhere.matching_term(each.preference) for each in preferred]
        return np.array([each.weight for each in preferred], np.float64) @ np.array(matches)

    return scale(nodes.pick(nodes.remember(preferred, weights)))
