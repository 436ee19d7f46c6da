"""Rules out most of a long backlog at once, before an action gives its job classes their turns.

Each question here is one that the action would ask of each class by itself, with the same outcome. A class that is
ruled out keeps the reason that it has, until the audit gives it fresh numbers.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Reason, Shape
from lahar.cluster.nodes import Mask
from lahar.cluster.priority_bands import Bands, PriorityBand
from lahar.cluster.shape import Staying
from lahar.framework.policy import Policy
from lahar.framework.views import Commitments
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.model.pending_pods import likely_pod_counts
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.pending.sizes import Group, Refuse, Rows, Size, Sizes
from lahar.scheduler.placement.placer import Placer

FEW_CLASSES = 32
"""So few classes are asked more quickly one by one."""

BandsFor = Callable[[JobClass, Resources], Bands | None]
"""Returns the bands that jobs like those of the class could take from, if they asked for this much."""


def size_of(policy: Policy, placer: Placer, asked_by: Callable[[Job], Resources], job_class: JobClass) -> Size:
    """Reads what the screen needs to know of a class."""
    job, need = job_class.any_job, job_class.need
    asked = asked_by(job) if job_class.has_vote else NOTHING
    if need:
        (pod, pods, shape), total = need.bottleneck, need.least
    else:
        counts = likely_pod_counts(job)
        pod = Resources({name: each for name, amount in asked.items() if (each := amount // max(counts))} | {PODS: 1})
        pods, shape, total = min(counts), None, pod * min(counts)

    peers = None
    if job_class.peers and need == job_class.preemption_need and not (need and need.leaves_choice):
        kinds = frozenset([(each.node_rules, each.may_preempt) for each in need.shapes]) if need else frozenset(asked)
        peers = (job_class.peers, kinds, frozenset(total))
    groups = (
        None if job_class.is_guarded else job_class.queue,
        (job_class.queue, policy.twin_key(job)) if job_class.has_vote else None,
        peers,
        (shape.base.node_rules, job_class.maintenance) if shape and placer.rankings.ignore_size else None,
    )
    return Size(pods, pod, shape, total, asked, groups)


class Passes:
    """Notes the preemptors that have passed a count. While nothing changes, every smaller one like them passes too."""

    def __init__(self, *, is_on: bool) -> None:
        self._is_on = is_on
        self._largest: dict[Hashable, list[Resources]] = {}

    def covers(self, job_class: JobClass) -> bool:
        if not (self._is_on and (found := _likeness(job_class))):
            return False
        likeness, request = found
        return any(not request.beyond(larger) for larger in self._largest.get(likeness, ()))

    def add(self, job_class: JobClass) -> None:
        if self._is_on and (found := _likeness(job_class)):
            likeness, request = found
            self._largest[likeness] = [
                request,
                *(each for each in self._largest.get(likeness, ()) if each.beyond(request)),
            ]


def _likeness(job_class: JobClass) -> tuple[Hashable, Resources] | None:
    """Returns all but the size that a count reads of a preemptor with equal and plain pods, and then that size."""
    need = job_class.preemption_need
    if need is None or len(need.pod_sets) > 1 or need.has_layout or job_class.is_guarded:
        return None
    shape = need.shapes[0]
    if shape.terms.anti_affinity or shape.host_ports or shape.allocators:
        return None
    return (job_class.peers, shape.base.node_rules, shape.may_preempt, shape.kind, need.size), shape.request


class Screen:
    """Answers for all the classes at a stage, which pays if they are many. It asks only monotonic plugins."""

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        placer: Placer,
        pending: PendingJobs,
        sizes: Mapping[Stage, Sizes],
        *,
        is_on: bool,
        explains: bool,
    ) -> None:
        """If it `explains`, a class that has no reason yet is left to be tried, which gives it one."""
        self._cluster, self._policy, self._pending, self._sizes = cluster, policy, pending, sizes
        self._counts, self._rankings = placer.counts, placer.rankings
        self._ignores_size = placer.rankings.ignore_size
        self._is_on, self._explains = is_on, explains

    def suits(self, classes: int) -> bool:
        return self._is_on and classes >= FEW_CLASSES

    def passes(self) -> Passes:
        return Passes(is_on=self._is_on and self._policy.is_monotonic and self._ignores_size)

    def unexplained(self, action: str | None = None) -> set[JobClass]:
        return self._pending.unexplained(action) if self._explains else set()

    def before_allocate(self) -> tuple[set[JobClass], set[JobClass]]:
        """Puts to sleep the classes that lack room, or are beyond their queue's limit.

        Of the others, it returns those that could only borrow, and those about which it cannot tell.
        """
        sizes, policy = self._sizes[Stage.ORDINARY], self._policy
        rows = self._with_room(sizes, sizes.rows())
        rows = self._not_refused(sizes, rows, Group.QUEUE, lambda like, more: policy.over_limit(like.queue, more))
        within = self._not_refused(sizes, rows, Group.QUEUE, lambda like, more: policy.over_share(like.queue, more))
        left = sizes.classes(rows)
        unknown = self.unexplained()
        unknown.update(sizes.classes(sizes.ungrouped(within, Group.QUEUE)) if policy.is_monotonic else left)
        self._pending.sleep_all_but(Stage.ORDINARY, [*left, *unknown])
        return set(left).difference(sizes.classes(within), unknown), unknown

    def could_borrow(self, masks: Iterable[Mask]) -> set[JobClass]:
        """Returns the classes for which the nodes in all of these masks may have room."""
        sizes = self._sizes[Stage.ORDINARY]
        rows = sizes.rows()
        return set(sizes.classes(sizes.with_room(rows, reduce(np.multiply, masks, sizes.free()), self._allowed)))

    def could_be_placed(self, lendable: Iterable[Mask]) -> set[JobClass]:
        """Returns the classes that may fit as things stand, within their shares or on the nodes that may be lent."""
        sizes, policy = self._sizes[Stage.ORDINARY], self._policy
        rows = self._with_room(sizes, sizes.rows())
        rows = self._not_refused(sizes, rows, Group.QUEUE, lambda like, more: policy.over_share(like.queue, more))
        return self.could_borrow(lendable).union(sizes.classes(rows))

    def within_share(self, wanting_more_than: Mask) -> Iterator[JobClass]:
        """Yields the classes that may be within their share, and could use some other node if it were empty.

        The caller may add to the nodes meanwhile. Classes that have waited longer come first.
        """
        sizes, policy, nodes = self._sizes[Stage.ORDINARY], self._policy, self._cluster.view(Horizon.LATER)
        rows = sizes.rows()
        empty = sizes.free(lambda name: nodes.allocatable(name) - nodes.used(Staying(name))) * nodes.is_ready()
        rows = self._not_refused(sizes, rows, Group.QUEUE, lambda like, more: policy.over_share(like.queue, more))
        rows = self._not_refused(sizes, rows, Group.QUEUE, lambda like, more: policy.over_limit(like.queue, more))
        rows = np.sort(sizes.with_room(rows, empty, self._allowed))
        # The bound speaks of only some pods of a job that has several shapes, and its other pods may add nodes.
        mixed = [each for each in sizes.classes(rows) if each.need and len(each.need.shapes) > 1]
        while len(rows):
            before, (first, rows) = np.count_nonzero(wanting_more_than), (rows[:1], rows[1:])
            yield from sizes.classes(first)
            if np.count_nonzero(wanting_more_than) > before:
                rows = sizes.with_room(rows, empty * ~wanting_more_than, self._allowed, pods=1)
        for job_class in mixed:
            if wanting_more_than.all():
                return
            yield job_class

    def could_be_admitted(self, owed: Commitments, owed_at_least: Commitments) -> list[JobClass]:
        """Returns the classes that may pass the vote, or that may fit idle room and pass it with less owed."""
        sizes = self._sizes[Stage.ADMISSION]
        rows = sizes.rows()

        def vote(commitments: Commitments, like: JobClass, asked: Resources) -> Reason | None:
            return self._policy.admission_refusal(like.any_job, asked, commitments)

        is_left = np.zeros(rows[-1] + 1 if len(rows) else 0, np.bool_)
        is_left[self._not_refused(sizes, rows, Group.VOTE, partial(vote, owed))] = True
        fitting = self._with_room(sizes, rows[~is_left[rows]])
        is_left[self._not_refused(sizes, fitting, Group.VOTE, partial(vote, owed_at_least))] = True
        return [*sizes.classes(np.flatnonzero(is_left)), *self.unexplained()]

    def could_preempt(
        self,
        stage: Stage,
        bands_for: BandsFor,
        is_exempt: Callable[[JobClass], object] = lambda _: False,
        explain: Callable[[Sequence[JobClass], Bands | None], object] | None = None,
    ) -> list[JobClass]:
        """Returns the classes that the pods which they may evict could make room for.

        A group that `is_exempt` is left as it is. `explain` is given the rest of each group, with the most that any of
        them could take from.
        """
        sizes = self._sizes[stage]
        rows = sizes.rows()
        if not self._policy.is_monotonic:
            return sizes.classes(rows)
        is_left = np.zeros(rows[-1] + 1 if len(rows) else 0, np.bool_)
        is_left[sizes.ungrouped(rows, Group.PREEMPTION)] = True
        for like, members, smallest in sizes.groups(rows, Group.PREEMPTION):
            if is_exempt(like):
                is_left[members] = True
                continue
            if (bands := bands_for(like, smallest)) is not None and bands.first(1):
                entitled = sizes.within_limits(members, smallest, partial(_has_no_victims, bands_for, like))
                is_left[self._with_room(sizes, entitled, bands.first(1))] = True
                # The first band is often enough for all, and then the others need not be found.
                if len(rest := entitled[~is_left[entitled]]) and len(every := tuple(bands)) > 1:
                    is_left[self._with_room(sizes, rest, every)] = True
            if explain:
                explain(sizes.classes(members[~is_left[members]]), bands)
        return sizes.classes(np.flatnonzero(is_left))

    def _allowed(self, shape: Shape, like: JobClass) -> Mask:
        masks = self._pending.maintenance.masks_of_class(like.maintenance)
        return reduce(np.logical_and, [each.allowed for each in masks], self._rankings.allowed(shape))

    def _with_room(self, sizes: Sizes, rows: Rows, without: tuple[PriorityBand, ...] = ()) -> Rows:
        return sizes.with_room(rows, sizes.free(partial(self._counts.free_without, without)), self._allowed)

    def _not_refused(self, sizes: Sizes, rows: Rows, by: Group, refuse: Refuse) -> Rows:
        return sizes.not_refused(rows, by, refuse) if self._policy.is_monotonic else rows


def _has_no_victims(bands_for: BandsFor, like: JobClass, request: Resources) -> bool:
    bands = bands_for(like, request)
    return bands is None or not bands.first(1)
