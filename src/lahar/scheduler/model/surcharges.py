"""Keeps a queue's limits where what a pod is charged depends on its node.

A claim for `All` costs more on a larger node, and one for any GPU counts in the class of the GPU that it gets. The
queue is asked about the least charge before a search. This closes the nodes on which the real charge would be too much.
"""

from collections.abc import Sequence

import numpy as np

from lahar.cluster import Cluster, Horizon, Reason, Shape
from lahar.cluster.allocator import Surcharges
from lahar.cluster.nodes import Mask
from lahar.scheduler.model.constraints import NodeMask, QueueCheck


def surcharges_of(shape: Shape) -> Surcharges | None:
    """Returns what such a pod would be charged beyond its request on each node, unless that is the same on all."""
    return next(filter(None, (allocator.surcharges(shape) for allocator in shape.allocators)), None)


def masks_for_limits(cluster: Cluster, shapes: Sequence[Shape], over_limit: QueueCheck) -> list[NodeMask]:
    """Returns a mask if it takes one. Pods are charged as they are placed, so each is judged after the last."""
    if not any(shape.allocators and surcharges_of(shape) for shape in shapes):
        return []
    everywhere = np.ones(len(cluster.view(Horizon.NOW)), np.bool_)

    def refusals(shape: Shape, surcharges: Surcharges) -> list[Reason | None]:
        return [over_limit(shape.request + amounts) for amounts in surcharges.amounts]

    def allowed(shape: Shape) -> Mask:
        if (surcharges := surcharges_of(shape)) is None:
            return everywhere
        return np.array([refusal is None for refusal in refusals(shape, surcharges)])[surcharges.codes]

    def explain(shape: Shape, refused: Mask) -> str:
        surcharges = surcharges_of(shape)
        assert surcharges
        return f"beyond a limit ({refusals(shape, surcharges)[surcharges.codes[refused.argmax()]]})"

    return [NodeMask("beyond a limit of its queue", everywhere, recheck=allowed, explain=explain)]
