"""Keeps borrowers off the nodes that a job within its own queue's share is waiting for.

Idle room is lent beyond a share, but not if that would take it from under a job that has a right to it. Nothing is kept
for a job that would not start even on an empty cluster, or one hopeless job could keep half the nodes idle for ever.
"""

from collections.abc import Container, Hashable, Iterable, Iterator

import numpy as np

from lahar.cluster import Horizon, Job, Pod, Queue, Reason, Shape, State
from lahar.cluster.node_table import footprint_of
from lahar.cluster.nodes import Emptied, Mask
from lahar.cluster.pod import OCCUPANCY, PLACED
from lahar.cluster.reason import Mention
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.objects.resources import Resources
from lahar.scheduler.model.constraints import Cause, NodeMask
from lahar.scheduler.model.job_limits import JobLimits, over_user_limit
from lahar.scheduler.model.need import Need
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.reservations.outlook import Axis
from lahar.scheduler.reservations.simulation import assignments_of, simulate
from lahar.scheduler.screen import Screen

_MOST_SEARCHES = 16
"""The most searches in one phase. A job that gets none keeps nothing yet, so a flood of hopeless jobs stalls nobody."""
_ANSWERS_KEPT = 10_000


class ShareReservations:
    """The nodes that are not lent. They are worked out once in a phase, before anything is lent in it."""

    def __init__(
        self, search: GangSearch, policy: Policy, pending: PendingJobs, screen: Screen, job_limits: JobLimits
    ) -> None:
        self._cluster, self._placer, self._search = search.cluster, search.placer, search
        self._policy, self._pending, self._job_limits = policy, pending, job_limits
        self._screen = screen
        self._waiters: list[tuple[Job, Mask]] = []
        """The oldest job of each class for which nodes are kept, and those nodes."""
        self._masks: list[NodeMask] | None = None
        self._answers: LRU[Hashable, bool] = LRU(_ANSWERS_KEPT)
        """This says whether each need would be met on an empty cluster."""
        self._answers_as_of: Hashable = None

    def forget(self) -> None:
        self._masks = None

    def masks(self) -> list[NodeMask]:
        """Returns the masks that hold for a borrower."""
        return self.work_out() if self._masks is None else self._masks

    def masks_so_far(self) -> list[Mask]:
        """Returns the nodes that may be lent, if that has been worked out in this phase."""
        return [each.allowed for each in self._masks or ()]

    def work_out(self, without: Container[JobClass | None] = ()) -> list[NodeMask]:
        """Decides afresh which nodes are kept, as if the classes in `without` did not wait."""
        self._waiters, unproved = [], []
        kept = np.zeros(len(self._cluster.nodes.ordered), np.bool_)
        for job, need, nodes in self._within_share(without, kept):
            if (would_start := self._known_answer(job, need)) is None:
                unproved.append((job, need, nodes))
            elif would_start:
                self._waiters.append((job, nodes))
                kept |= nodes

        # Only a job that would keep further nodes is worth a search.
        searches_left = _MOST_SEARCHES
        for job, need, nodes in sorted(unproved, key=lambda each: _age(each[0])):
            if searches_left and (nodes & ~kept).any():
                searches_left -= 1
                if self._would_start_when_empty(job, need):
                    self._waiters.append((job, nodes))
                    kept |= nodes
        self._masks = [NodeMask(Cause.KEPT_FOR_SHARE, ~kept)] if self._waiters else []
        return self._masks

    def refusal_to_grow(self, queue: Queue, growth: Resources, shapes: Iterable[Shape]) -> Reason | None:
        """Returns why a preemptor may not enlarge its queue so much. That would be a way to borrow kept room."""
        if not (over_share := self._policy.over_share(queue, growth)):
            return None
        masks = self.masks()
        could_use_kept = (
            self._placer.counts.room_when_empty(shape)[~each.allowed].any() for each in masks for shape in set(shapes)
        )
        return over_share if any(could_use_kept) else None

    def waiter_for(self, need: Need) -> Mention | None:
        """Returns the oldest job for which room is kept that would serve this need."""
        useful = np.logical_or.reduce([self._placer.counts.room(shape, Horizon.LATER) > 0 for shape in need.shapes])
        oldest = min((job for job, nodes in self._waiters if (nodes & useful).any()), key=_age, default=None)
        return oldest.mention if oldest else None

    def _within_share(self, without: Container[JobClass | None], kept: Mask) -> Iterator[tuple[Job, Need, Mask]]:
        """Yields the jobs within their share that a count says could fit an empty cluster, with the nodes for that.

        The caller adds to `kept` meanwhile. Of a long backlog, the jobs that could add nothing to it are left out.
        """
        by_need: dict[Hashable, Mask | None] = {}
        if self._screen.suits(self._pending.count(Stage.ORDINARY)):
            classes: Iterable[JobClass] = self._screen.within_share(wanting_more_than=kept)
        else:
            classes = self._pending.waiting(Stage.ORDINARY)
        for job_class in classes:
            if (need := job_class.need) and job_class not in without and self._has_right_to(job_class, need):
                if (key := (need, job_class.maintenance)) not in by_need:
                    by_need[key] = self._nodes_worth_waiting_for(job_class, need)
                if (nodes := by_need[key]) is not None and (nodes := self._within_limits(job_class, need, nodes)).any():
                    yield min(job_class.jobs, key=_age), need, nodes

    def _within_limits(self, job_class: JobClass, need: Need, nodes: Mask) -> Mask:
        """Leaves out the nodes of the models for which the job's queue has no room. It is not waiting for those."""
        if (allowed := self._placer.flavors.within_limits(need, job_class.queue)) is None:
            return nodes
        left = self._nodes_worth_waiting_for(job_class, need, allowed)
        return np.zeros_like(nodes) if left is None else left

    def _nodes_worth_waiting_for(self, job_class: JobClass, need: Need, *more: NodeMask) -> Mask | None:
        counts, masks = self._placer.counts, [*self._pending.maintenance.masks_of_class(job_class.maintenance), *more]
        room = counts.worth_waiting_for(need)
        return counts.nodes_for(need, counts.within(masks, room) if masks else room)

    def _has_right_to(self, job_class: JobClass, need: Need) -> bool:
        queue, request = job_class.queue, need.first_choice()
        if self._policy.over_limit(queue, request) or self._policy.over_share(queue, request):
            return False
        job = job_class.any_job
        flavors = self._search.placer.flavors.of(need, queue) if queue.user_limiters else ()
        if flavors and all(over_user_limit(job, each.charge) for each in flavors):
            return False
        return not self._job_limits.refuse_first_choice(job, need)

    def _known_answer(self, job: Job, need: Need) -> bool | None:
        """Returns whether a job that has passed the count would start on an empty cluster, if that takes no search."""
        # A preemptor in the middle of its own plan has no pods left to try.
        if self._search.is_a_count(need) or job.count(State.TENTATIVE):
            return True
        as_of = self._placer.counts.emptied_state
        if as_of != self._answers_as_of:
            self._answers_as_of = as_of
            self._answers.clear()
        return self._answers.get(self._key(job, need))

    def _would_start_when_empty(self, job: Job, need: Need) -> bool:
        """Runs the real search on the emptied nodes, as no count sees that pods must share a zone or keep apart."""
        cluster, axis = self._cluster, Axis({name: None for shape in need.shapes for name in shape.request})
        own = [pod for pod in job.pods if pod.state in PLACED and pod.node and pod.node.facts]
        held = axis.taken_by(assignments_of(cluster, own), len(cluster.nodes.ordered))
        free = axis.free(Emptied(cluster.view(Horizon.LATER))) - held
        pods, masks = self._pending.pods_of(job), self._pending.maintenance.masks(job)
        found = simulate(self._search, pods, need, axis, free, self._could_leave(job, need), masks)
        self._answers.put(self._key(job, need), bool(found))
        return bool(found)

    def _key(self, job: Job, need: Need) -> Hashable:
        """Returns the key for an answer.

        Most answers hold until a node changes. Those that rest on other pods or on volumes hold until any event.
        """
        if job.allocated or any(shape.terms.affinity or shape.allocators for shape in need.shapes):
            return (need, job, self._cluster.version)
        return (need, *[each.allowed.tobytes() for each in self._pending.maintenance.masks(job)])

    def _could_leave(self, job: Job, need: Need) -> Iterator[Pod]:
        """Yields every pod that can be expected to leave, but for the job's own and those that it must stand near."""
        wanted = {term.selector for shape in need.shapes for term in shape.terms.affinity}
        for pod in self._cluster.pods.values():
            if pod.job is job or pod.state not in OCCUPANCY:
                continue
            stays = footprint_of(pod, OCCUPANCY[pod.state]) is not pod.shape.footprint
            if not stays and not (wanted and wanted.intersection(self._cluster.neighbours.selectors_matching(pod))):
                yield pod


def _age(job: Job) -> tuple[float, str]:
    return (job.created, job.key)
