"""Scores from how much of a node is requested, with the pod added."""

import numpy as np

from lahar.plugin import CPU, MEMORY, Assumed, Mask, Nodes, Scores, Shape

_BALANCED = (CPU, MEMORY, "nvidia.com/gpu")


def score_least_requested(shape: Shape, nodes: Nodes) -> Scores:
    return _mean_percentage(shape, nodes, of_free=True)


def score_most_requested(shape: Shape, nodes: Nodes) -> Scores:
    return _mean_percentage(shape, nodes, of_free=False)


def score_balance(shape: Shape, nodes: Nodes) -> Scores | None:
    """Better where CPU, memory and (if the pod wants any) GPUs would be equally full."""
    if not any(shape.request[name] for name in _BALANCED):
        return None
    names = _BALANCED if shape.request[_BALANCED[-1]] else _BALANCED[:-1]
    has = np.array([nodes.allocatable(name) for name in names]) > 0
    fractions = np.array([nodes.fraction_used(name, shape.request[name]) for name in names]) * has
    return np.floor(100 * (1 - _standard_deviation(fractions, has)))


def _standard_deviation(fractions: Scores, has: Mask) -> Scores:
    """For each node, over the resources that it has."""
    if len(fractions) == 2:
        # Kubernetes takes this short cut too, and the long way can round to another score.
        deviation = np.abs(fractions[0] - fractions[1]) / 2 * (has[0] & has[1])
    else:
        count = np.maximum(has.sum(axis=0), 1)
        offsets = (fractions - fractions.sum(axis=0) / count) * has
        deviation = np.sqrt((offsets * offsets).sum(axis=0) / count)
    return np.asarray(deviation)


def _mean_percentage(shape: Shape, nodes: Nodes, *, of_free: bool) -> Scores:
    """Over CPU and memory. Kubernetes rounds down at both steps, which decides between nearly equal nodes."""
    total, count = np.zeros(len(nodes)), np.zeros(len(nodes))
    for name in (CPU, MEMORY):
        allocatable = nodes.allocatable(name)
        used = np.minimum(
            nodes.used(name) + nodes.used(Assumed(name)) + float(shape.assumed_request[name]), allocatable
        )
        total += np.floor((allocatable - used if of_free else used) * 100 / np.maximum(allocatable, 1))
        count += allocatable > 0
    return np.floor(total / np.maximum(count, 1))
