"""Runs the real search on the cluster as it will be, where a count is no proof."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Pod, Shape, State
from lahar.scheduler.model.need import Need
from lahar.scheduler.placement.search import Found
from lahar.scheduler.reservations.outlook import Assignments, Axis, Matrix
from lahar.scheduler.trial import Trial

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context


def minds_other_pods(shape: Shape) -> bool:
    """Whether it can matter which pods hold a node, and not only how much."""
    return bool(shape.terms.selectors or shape.selected_by or shape.host_ports or shape.allocators)


def simulate(
    context: "Context", job: Job, need: Need, axis: Axis, free: Matrix, gone: Iterable[Pod]
) -> list[Assignments]:
    """Where the job would go once the nodes have so much `free` and these pods have left. Empty if it would not fit."""
    cluster, exits = context.cluster, Trial(context.cluster)
    for pod in _minded(cluster, need, gone):
        exits.move(pod, State.RELEASING, pod.node)
    try:
        with _supposing(cluster, axis, free - axis.free(cluster.view(Horizon.LATER))):
            found = context.search.find_nodes(context.backlog.pending_pods(job), need, lambda _: None)
            if not isinstance(found, Found):
                return []
            assignments = assignments_of(cluster, found.trial.pods)
            found.trial.undo()
            return assignments
    finally:
        exits.undo()


def assignments_of(cluster: Cluster, pods: Sequence[Pod]) -> list[Assignments]:
    nodes: dict[Shape, list[int]] = {}
    for pod in pods:
        assert pod.node
        nodes.setdefault(cluster.shape_of(pod), []).append(pod.node.index)
    return [Assignments(shape, np.array(where, np.intp)) for shape, where in nodes.items()]


def _minded(cluster: Cluster, need: Need, gone: Iterable[Pod]) -> list[Pod]:
    """Only these are moved one by one. For the rest it is enough to change the nodes' sums."""
    shapes = list(filter(minds_other_pods, need.shapes))
    if not shapes:
        return []
    near = {pod for shape in shapes for each in shape.terms.selectors for pod in cluster.neighbours.pods_near(each)}
    has_ports, is_allocated = any(shape.host_ports for shape in shapes), any(shape.allocators for shape in shapes)
    avoiders = frozenset().union(*(shape.selected_by for shape in shapes))
    return [
        pod
        for pod in gone
        if pod in near
        or (has_ports and pod.shape.host_ports)
        or (is_allocated and pod.allocators)
        or (pod.shape.terms.anti_affinity and any(term.selector in avoiders for term in pod.shape.terms.anti_affinity))
    ]


@contextmanager
def _supposing(cluster: Cluster, axis: Axis, freed: Matrix) -> Iterator[None]:
    rows, nodes = freed.nonzero()
    changes = list(zip([axis[row] for row in rows], nodes.tolist(), freed[rows, nodes].tolist(), strict=True))
    for resource, node, amount in changes:
        cluster.nodes.suppose(resource, node, -amount)
    try:
        yield
    finally:
        for resource, node, amount in changes:
            cluster.nodes.suppose(resource, node, amount)
