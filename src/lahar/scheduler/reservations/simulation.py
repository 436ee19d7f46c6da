"""Runs the real search on the cluster as it will be, where a count is no proof."""

from collections.abc import Iterable, Sequence

import numpy as np

from lahar.cluster import Cluster, Horizon, Pod, Reason, Shape, State
from lahar.scheduler.model.constraints import UNCONSTRAINED, NodeMask
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.reservations.outlook import Assignments, Axis, Matrix


def minds_other_pods(shape: Shape) -> bool:
    """Returns whether it can matter which pods are on a node, and not only how much they use."""
    return bool(shape.terms.selectors or shape.selected_by or shape.host_ports or shape.allocators)


def simulate(
    search: GangSearch,
    pods: PendingPods,
    need: Need,
    axis: Axis,
    free: Matrix,
    gone: Iterable[Pod],
    masks: Sequence[NodeMask] = (),
) -> list[Assignments]:
    """Returns where the job would go once the nodes have so much `free` and these pods have left, or an empty list."""
    cluster = search.cluster
    search.work.pause()
    with cluster.transaction() as future, search.work.without_pauses():
        for pod in _minded(search, need, gone):
            future.move(pod, State.RELEASING, pod.node)
        freed = free - axis.free(cluster.view(Horizon.LATER))
        rows, nodes = freed.nonzero()
        for row, node, amount in zip(rows.tolist(), nodes.tolist(), freed[rows, nodes].tolist(), strict=True):
            future.suppose_used(axis[row], node, -amount)

        outcome = search.place(pods, need, UNCONSTRAINED._replace(masks=masks))
        if isinstance(outcome, Reason):
            return []
        with outcome:
            return assignments_of(cluster, outcome.pods)


def assignments_of(cluster: Cluster, pods: Sequence[Pod]) -> list[Assignments]:
    nodes: dict[Shape, list[int]] = {}
    for pod in pods:
        assert pod.node
        nodes.setdefault(cluster.shape_of(pod), []).append(pod.node.index)
    return [Assignments(shape, np.array(where, np.intp)) for shape, where in nodes.items()]


def _minded(search: GangSearch, need: Need, gone: Iterable[Pod]) -> list[Pod]:
    """Returns the pods that must be moved one by one. For the rest it is enough to change the nodes' sums."""
    cluster, shapes = search.cluster, list(filter(minds_other_pods, need.shapes))
    if not shapes:
        return []
    near = {pod for shape in shapes for each in shape.terms.selectors for pod in cluster.neighbours.pods_near(each)}
    has_ports, serving = any(shape.host_ports for shape in shapes), _nodes_that_could_serve(search, shapes)
    avoiders = frozenset().union(*(shape.selected_by for shape in shapes))
    return [
        pod
        for pod in gone
        if pod in near
        or (has_ports and pod.shape.host_ports)
        or (pod.allocators and (serving is None or (pod.node and pod.node.index in serving)))
        or (pod.shape.terms.anti_affinity and any(term.selector in avoiders for term in pod.shape.terms.anti_affinity))
    ]


def _nodes_that_could_serve(search: GangSearch, shapes: Sequence[Shape]) -> set[int] | None:
    """Returns the nodes whose pods may hold devices or volumes that these shapes need, or None if that could be any."""
    allocated = [shape for shape in shapes if shape.allocators]
    if any(each.looks_around(shape) for shape in allocated for each in shape.allocators):
        return None
    rooms = map(search.placer.counts.room_when_bare, allocated)
    return {index for room in rooms for index in np.flatnonzero(room).tolist()}
