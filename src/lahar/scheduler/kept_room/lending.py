"""Which nodes are not lent: those that a waiting job could fit, if it is within its own queue's share."""

from collections.abc import Container, Iterable

import numpy as np

from lahar.cluster import Horizon, Shape
from lahar.cluster.nodes import Mask
from lahar.scheduler.placement.placer import Fence, Placer
from lahar.scheduler.policy import Policy
from lahar.scheduler.reasons import NoNodeFits
from lahar.scheduler.waiting.backlog import Backlog
from lahar.scheduler.waiting.need import Need
from lahar.scheduler.waiting.twins import Lane, Twins

_CAUSE = "kept for a job within its queue's share"


class KeptRoom:
    def __init__(self, backlog: Backlog, placer: Placer, policy: Policy, but: Container[Twins | None] = ()) -> None:
        self._placer, self._policy = placer, policy
        self._wanted: list[tuple[tuple[float, str], Mask]] = []
        """The oldest of each set of twins that waits, and the nodes it could fit."""
        by_need: dict[Need, Mask | None] = {}
        for twins in backlog.waiting(Lane.ORDINARY):
            if twins.need and twins not in but and self._is_within_share(twins, twins.need):
                if twins.need not in by_need:
                    by_need[twins.need] = self._nodes_wanted(twins.need)
                if (nodes := by_need[twins.need]) is not None:
                    self._wanted.append((min((job.created, job.key) for job in twins.jobs), nodes))
        masks = [nodes for nodes in by_need.values() if nodes is not None]
        self.fences = [Fence(_CAUSE, ~np.logical_or.reduce(masks))] if masks else []

    def stood_in_the_way(self, failure: NoNodeFits) -> bool:
        return any(obstacle.cause == _CAUSE for obstacle in failure.obstacles)

    def bars(self, shapes: Iterable[Shape]) -> bool:
        """Whether any node that such pods could use is kept."""
        return any(
            (self._placer.room_when_empty(shape)[~fence.allowed]).any()
            for fence in self.fences
            for shape in set(shapes)
        )

    def waiter_for(self, need: Need) -> str:
        """The oldest job for which room that would serve this need is kept."""
        useful = np.logical_or.reduce([self._placer.room(run.shape, Horizon.LATER) > 0 for run in need.runs])
        return min((oldest for oldest, nodes in self._wanted if (nodes & useful).any()), default=(0, ""))[1]

    def _is_within_share(self, twins: Twins, need: Need) -> bool:
        policy, request = self._policy, need.first_choice()
        return not (policy.over_limit(twins.queue, request) or policy.over_share(twins.queue, request))

    def _nodes_wanted(self, need: Need) -> Mask | None:
        """None for a job that even an empty cluster could not hold: nothing is kept idle for that."""
        return self._placer.nodes_for(need, self._placer.worth_waiting_for(need))
