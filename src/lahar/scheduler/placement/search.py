"""Finds nodes for all that a job's next step needs, or for none of it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Reason, Shape, State
from lahar.scheduler.model.need import Need, PodSet
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.reasons import NoNodeFits, OverShare
from lahar.scheduler.model.work import Work
from lahar.scheduler.pending.unevictable import UnevictableLimit
from lahar.scheduler.placement.attempt import Attempt, QueueCheck
from lahar.scheduler.placement.colocation import roomy_domains
from lahar.scheduler.placement.domain_search import DomainSearch
from lahar.scheduler.placement.placer import NodeMask, Placer
from lahar.scheduler.trial import Trial


class Found(NamedTuple):
    trial: Trial
    horizon: Horizon
    """NOW if the pods can be bound. LATER if they are only promised room."""


def would_fit(outcome: Found | Reason) -> bool:
    """For a search that only asks: whatever it placed is taken back."""
    if isinstance(outcome, Found):
        outcome.trial.undo()
    return isinstance(outcome, Found)


class Search:
    def __init__(self, cluster: Cluster, placer: Placer, unevictable: UnevictableLimit, work: Work) -> None:
        self.explains = True
        """Else a need that a count rules out is not tried to learn how far it gets, as nobody will read that."""
        self._cluster = cluster
        self._placer = placer
        self._unevictable = unevictable
        self._work = work

    def run(
        self, pending_pods: PendingPods, need: Need, refuse: QueueCheck, masks: Sequence[NodeMask] = ()
    ) -> Found | Reason:
        """On success the pods stand placed, in the trial. The reason for a failure is that of the listed order."""
        reason = refuse(need.least)
        if reason is None or isinstance(reason, OverShare):
            reason = (None if need.leaves_choice else self._unevictable.refuse_need(pending_pods.job, need)) or reason
        if reason:
            return reason
        outcome = self.find_nodes(pending_pods, need, refuse, masks)
        return self._within_unevictable_limit(pending_pods.job, outcome) if need.leaves_choice else outcome

    def _within_unevictable_limit(self, job: Job, outcome: Found | Reason) -> Found | Reason:
        """Where the search chooses among pods, only its outcome tells how much of it cannot be evicted."""
        if isinstance(outcome, Found) and job.unevictable:
            assignments = [(pod, pod.state, pod.node) for pod in outcome.trial.pods]
            outcome.trial.undo()
            if reason := self._unevictable.refuse(job, [(pod.shape, 1) for pod, _, _ in assignments]):
                return reason
            for assignment in assignments:
                outcome.trial.move(*assignment)
        return outcome

    def find_nodes(
        self, pending_pods: PendingPods, need: Need, refuse: QueueCheck, masks: Sequence[NodeMask] = ()
    ) -> Found | Reason:
        """The same, without asking first whether the job may have that much."""
        if pending_pods.refused_nodes:
            untried = np.array(
                [node.name not in pending_pods.refused_nodes for node in self._cluster.nodes.ordered], np.bool_
            )
            found = self._search(pending_pods, need, refuse, [*masks, NodeMask("that refused it", untried)])
            if isinstance(found, Found):
                return found
        return self._search(pending_pods, need, refuse, masks)

    def _search(
        self, pending_pods: PendingPods, need: Need, refuse: QueueCheck, masks: Sequence[NodeMask]
    ) -> Found | Reason:
        self._work.searches += 1
        if need.topology_constraint or need.parts:
            return self._site(pending_pods, need, refuse, masks)
        # Most steps are of one pod, and with one pod there is no order to choose.
        if need.size == len(need.pod_sets) == 1:
            trial, pod_set = Trial(self._cluster), need.pod_sets[0]
            choose = partial(self._placer.choose, pod_set.shape, Horizon.NOW, masks)
            if trial.place(pending_pods.next_pods(pod_set, 0, 1), State.BINDING, choose):
                return Found(trial, Horizon.NOW)
        if not (self.explains or need.leaves_choice) and self.lacks_room(need):
            return NoNodeFits(0, need.size, need.pod_sets[0].shape.request, (), ())
        reason = None
        for horizon in self._horizons():
            for pod_sets, domain in self.ways(need, horizon):
                attempt = Attempt(self._cluster, self._placer, pending_pods, need, horizon, refuse, [*masks, *domain])
                if attempt.complete(pod_sets):
                    return Found(attempt.trial, horizon)
                is_first = reason is None
                reason = reason or attempt.reason(pod_sets)
                attempt.trial.undo()
                if is_first and self.lacks_room(need, masks):
                    return reason
        assert reason
        return reason

    def _site(
        self, pending_pods: PendingPods, need: Need, refuse: QueueCheck, masks: Sequence[NodeMask]
    ) -> Found | Reason:
        domain_search = partial(DomainSearch, self._cluster, self._placer, self, pending_pods, refuse)
        for horizon in self._horizons():
            if trial := domain_search(horizon).place(need, masks):
                return Found(trial, horizon)
        outcome = domain_search(Horizon.NOW).last_try(need, masks)
        return Found(outcome, Horizon.NOW) if isinstance(outcome, Trial) else outcome

    def _horizons(self) -> Iterable[Horizon]:
        return Horizon if self._cluster.nodes.leaving else (Horizon.NOW,)

    def lacks_room(self, need: Need, masks: Sequence[NodeMask] = ()) -> bool:
        """True proves that no order can succeed, now or later, until room is freed or a node changes."""
        if len(need.shapes) == 1:
            shape = need.shapes[0]
            if self._placer.total_room(shape, Horizon.LATER) < need.fewest:
                return True
            if len(need.pod_sets) == 1 and not (
                masks or need.topology_constraint or need.parts or shape.terms.anti_affinity
            ):
                return False
        return not self._placer.could_hold(need, self._placer.rooms(need, Horizon.LATER, masks))

    def is_a_count(self, need: Need) -> bool:
        """Whether the search succeeds exactly when the nodes' room adds up to the need's size."""
        is_plain = len(need.shapes) == 1 and not (need.topology_constraint or need.parts)
        return is_plain and self._placer.minds_only_room(need.shapes[0])

    def ways(self, need: Need, horizon: Horizon) -> Iterator[tuple[Sequence[PodSet], Sequence[NodeMask]]]:
        orders = []
        for pod_sets in self.orders(need):
            orders.append(pod_sets)
            yield pod_sets, ()
        room = partial(self._placer.room, horizon=horizon)
        for domain in roomy_domains(need, self._cluster.view(horizon), room):
            yield from ((pod_sets, [domain]) for pod_sets in orders)

    def orders(self, need: Need) -> Iterator[Sequence[PodSet]]:
        yield need.pod_sets
        shapes = {pod_set.shape for pod_set in need.pod_sets}
        if len(shapes) > 1:
            freedom = {shape: self._freedom(shape) for shape in shapes}
            yield sorted(need.pod_sets, key=lambda pod_set: freedom[pod_set.shape])
            if need.leaves_choice:
                yield sorted(need.pod_sets, key=lambda pod_set: freedom[pod_set.shape], reverse=True)

    def _freedom(self, shape: Shape) -> tuple[int, float]:
        """The hardest pod has the fewest nodes that fit, and then takes the largest share of one."""
        fitting = self._placer.room(shape, Horizon.LATER) > 0
        large_enough = fitting if fitting.any() else self._placer.room_when_empty(shape) > 0
        if not large_enough.any():
            return (0, -inf)
        nodes = self._cluster.view(Horizon.LATER)
        share = max(amount / np.mean(nodes.allocatable(name)[large_enough]) for name, amount in shape.request.items())
        return (int(fitting.sum()), -float(share))
