"""Affinity and anti-affinity between pods, in both directions."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np

from lahar.plugin import Amounts, Mask, Nodes, Pod, Scores, Shape, scale


def has_affinity(shape: Shape, nodes: Nodes) -> bool:
    return bool(shape.terms.affinity)


def has_anti_affinity(shape: Shape, nodes: Nodes) -> bool:
    return bool(shape.terms.anti_affinity)


def is_selected(shape: Shape, nodes: Nodes) -> bool:
    return bool(shape.selected_by)


def may_be_drawn(shape: Shape, nodes: Nodes) -> bool:
    return bool(shape.terms.preferences or shape.selected_by)


def passes_affinity(shape: Shape, nodes: Nodes) -> Mask | None:
    if not (terms := shape.terms.affinity):
        return None
    neighbours = [nodes.sum_by_domain(term.topology_key, nodes.pods_matching(term.selector)) for term in terms]
    # Pods that want each other's company could never start if the first could not go anywhere.
    if terms[0].selector in shape.selected_by and not np.any(neighbours):
        return _all(nodes.has_label(term.topology_key) for term in terms)
    return _all(count > 0 for count in neighbours)


def passes_anti_affinity(shape: Shape, nodes: Nodes) -> Mask | None:
    if not (terms := shape.terms.anti_affinity):
        return None
    return _sum_by_domain(nodes, ((term.topology_key, nodes.pods_matching(term.selector)) for term in terms)) <= 0


def passes_others_anti_affinity(shape: Shape, nodes: Nodes) -> Mask | None:
    if not shape.selected_by or not (terms := [term for term in nodes.terms_about(shape) if term.weight is None]):
        return None
    return _sum_by_domain(nodes, ((term.topology_key, nodes.used(term)) for term in terms)) <= 0


def pods_to_avoid(shape: Shape, node: Nodes) -> Iterator[Pod]:
    for term in shape.terms.anti_affinity:
        around = node.pods_around(0, term.topology_key, node.everywhere.pods_matching(term.selector))
        yield from (pod for pod in around if node.selects(term.selector, pod))


def pods_that_avoid(shape: Shape, node: Nodes) -> Iterator[Pod]:
    for term in node.terms_about(shape):
        if term.weight is None:
            around = node.pods_around(0, term.topology_key, node.everywhere.used(term))
            yield from (pod for pod in around if term in pod.shape.footprint)


def score_pod_affinity(shape: Shape, nodes: Nodes) -> Scores | None:
    """Scores a node by the weights of the preferences that the pod would meet there, less those it would offend.

    Both the pod's own preferences count, and those that other pods have about it.
    """
    everywhere = nodes.everywhere
    counts = [(term, everywhere.pods_matching(term.selector)) for term in shape.terms.preferences if term.weight]
    counts += [(term, everywhere.used(term)) for term in nodes.terms_about(shape) if term.weight]
    # A gang's first pod usually finds no such pod anywhere, and then every node scores 0.
    pulls = [(term.topology_key, term.weight * pods) for term, pods in counts if term.weight and np.count_nonzero(pods)]
    if not pulls:
        return None
    pull = _sum_by_domain(nodes, pulls)
    return scale(pull - pull.min())


def _sum_by_domain(nodes: Nodes, per_node: Iterable[tuple[str, Amounts]]) -> Scores:
    by_key: dict[str, Amounts] = {}
    for key, amounts in per_node:
        by_key[key] = by_key[key] + amounts if key in by_key else amounts
    return reduce(np.add, map(nodes.sum_by_domain, by_key, by_key.values()))


def _all(masks: Iterable[Mask]) -> Mask:
    return reduce(np.logical_and, masks)
