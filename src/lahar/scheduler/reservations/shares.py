"""Which nodes are not lent: those that a waiting job could fit, if it is within its own queue's share."""

from collections.abc import Container, Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from lahar.cluster import Horizon, Job, Shape
from lahar.cluster.nodes import Mask
from lahar.cluster.reason import Mention
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.reasons import NoNodeFits
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.placer import NodeMask

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context

_CAUSE = "kept for a job within its queue's share"
_MOST_SEARCHES = 16
"""In one action. A job for which none is left keeps nothing yet, so a flood of hopeless jobs stalls nobody."""


class KeptRoom:
    def __init__(self, context: "Context", but: Container[JobClass | None] = ()) -> None:
        self._context, self._placer, self._policy = context, context.placer, context.policy
        self._wanted: list[tuple[Job, Mask]] = []
        """The oldest of each set of twins that waits, and the nodes it could fit."""
        kept = np.zeros(len(context.cluster.nodes.ordered), np.bool_)
        unproved = []
        for job, need, nodes in self._waiting(but):
            if (would_start := context.prospects.known(job, need)) is None:
                unproved.append((job, need, nodes))
            elif would_start:
                self._wanted.append((job, nodes))
                kept |= nodes
        # Only a job that would keep further nodes is worth a search.
        searches_left = _MOST_SEARCHES
        for job, need, nodes in sorted(unproved, key=lambda each: _age(each[0])):
            if searches_left and (nodes & ~kept).any():
                searches_left -= 1
                if context.prospects.find_out(job, need):
                    self._wanted.append((job, nodes))
                    kept |= nodes
        self.masks = [NodeMask(_CAUSE, ~kept)] if self._wanted else []

    def stood_in_the_way(self, failure: NoNodeFits) -> bool:
        return any(obstacle.cause == _CAUSE for obstacle in failure.obstacles)

    def bars(self, shapes: Iterable[Shape]) -> bool:
        """Whether any node that such pods could use is kept."""
        return any(
            (self._placer.room_when_empty(shape)[~node_mask.allowed]).any()
            for node_mask in self.masks
            for shape in set(shapes)
        )

    def waiter_for(self, need: Need) -> Mention | None:
        """The oldest job for which room that would serve this need is kept."""
        useful = np.logical_or.reduce(
            [self._placer.room(pod_set.shape, Horizon.LATER) > 0 for pod_set in need.pod_sets]
        )
        oldest = min((job for job, nodes in self._wanted if (nodes & useful).any()), key=_age, default=None)
        return oldest.mention if oldest else None

    def _waiting(self, but: Container[JobClass | None]) -> Iterator[tuple[Job, Need, Mask]]:
        """Of the twins that are within their share, those that a count says could fit an empty cluster, and where."""
        by_need: dict[Need, Mask | None] = {}
        for job_class in self._context.backlog.waiting(Stage.ORDINARY):
            if (need := job_class.need) and job_class not in but and self._is_within_share(job_class, need):
                if need not in by_need:
                    by_need[need] = self._placer.nodes_for(need, self._placer.worth_waiting_for(need))
                if (nodes := by_need[need]) is not None:
                    yield min(job_class.jobs, key=_age), need, nodes

    def _is_within_share(self, job_class: JobClass, need: Need) -> bool:
        policy, request = self._policy, need.first_choice()
        if policy.over_limit(job_class.queue, request) or policy.over_share(job_class.queue, request):
            return False
        return not self._context.unevictable.refuse_need(job_class.any_job, need)


def _age(job: Job) -> tuple[float, str]:
    return (job.created, job.key)
