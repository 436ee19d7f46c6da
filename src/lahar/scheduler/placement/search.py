"""Finds nodes for all that a job's next step needs, or for none of it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Reason, Shape, State
from lahar.scheduler.placement.attempt import Attempt, QueueCheck
from lahar.scheduler.placement.colocation import roomy_domains
from lahar.scheduler.placement.placer import Fence, Placer
from lahar.scheduler.reasons import NoNodeFits, OverShare
from lahar.scheduler.topology.siting import Siting
from lahar.scheduler.trial import Trial
from lahar.scheduler.unevictable import UnevictableLimit
from lahar.scheduler.waiting.lineup import Lineup
from lahar.scheduler.waiting.need import Need, Run
from lahar.scheduler.work import Work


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

    def run(self, lineup: Lineup, need: Need, refuse: QueueCheck, fences: Sequence[Fence] = ()) -> Found | Reason:
        """On success the pods stand placed, in the trial. The reason for a failure is that of the listed order."""
        reason = refuse(need.least)
        if reason is None or isinstance(reason, OverShare):
            reason = (None if need.leaves_choice else self._unevictable.refuse_need(lineup.job, need)) or reason
        if reason:
            return reason
        outcome = self.find_nodes(lineup, need, refuse, fences)
        return self._within_unevictable_limit(lineup.job, outcome) if need.leaves_choice else outcome

    def _within_unevictable_limit(self, job: Job, outcome: Found | Reason) -> Found | Reason:
        """Where the search chooses among pods, only its outcome tells how much of it cannot be evicted."""
        if isinstance(outcome, Found) and job.unevictable:
            seats = [(pod, pod.state, pod.node) for pod in outcome.trial.pods]
            outcome.trial.undo()
            if reason := self._unevictable.refuse(job, [(pod.shape, 1) for pod, _, _ in seats]):
                return reason
            for seat in seats:
                outcome.trial.move(*seat)
        return outcome

    def find_nodes(
        self, lineup: Lineup, need: Need, refuse: QueueCheck, fences: Sequence[Fence] = ()
    ) -> Found | Reason:
        """The same, without asking first whether the job may have that much."""
        if lineup.refused_nodes:
            untried = np.array(
                [node.name not in lineup.refused_nodes for node in self._cluster.nodes.ordered], np.bool_
            )
            found = self._search(lineup, need, refuse, [*fences, Fence("that refused it", untried)])
            if isinstance(found, Found):
                return found
        return self._search(lineup, need, refuse, fences)

    def _search(self, lineup: Lineup, need: Need, refuse: QueueCheck, fences: Sequence[Fence]) -> Found | Reason:
        self._work.searches += 1
        if need.tether or need.parts:
            return self._site(lineup, need, refuse, fences)
        # Most steps are of one pod, and with one pod there is no order to choose.
        if need.size == len(need.runs) == 1:
            trial, run = Trial(self._cluster), need.runs[0]
            choose = partial(self._placer.choose, run.shape, Horizon.NOW, fences)
            if trial.place(lineup.next_pods(run, 0, 1), State.BINDING, choose):
                return Found(trial, Horizon.NOW)
        if not (self.explains or need.leaves_choice) and self.lacks_room(need):
            return NoNodeFits(0, need.size, need.runs[0].shape.request, (), ())
        reason = None
        for horizon in self._horizons():
            for runs, domain in self.ways(need, horizon):
                attempt = Attempt(self._cluster, self._placer, lineup, need, horizon, refuse, [*fences, *domain])
                if attempt.complete(runs):
                    return Found(attempt.trial, horizon)
                is_first = reason is None
                reason = reason or attempt.reason(runs)
                attempt.trial.undo()
                if is_first and self.lacks_room(need, fences):
                    return reason
        assert reason
        return reason

    def _site(self, lineup: Lineup, need: Need, refuse: QueueCheck, fences: Sequence[Fence]) -> Found | Reason:
        siting = partial(Siting, self._cluster, self._placer, self, lineup, refuse)
        for horizon in self._horizons():
            if trial := siting(horizon).place(need, fences):
                return Found(trial, horizon)
        outcome = siting(Horizon.NOW).last_try(need, fences)
        return Found(outcome, Horizon.NOW) if isinstance(outcome, Trial) else outcome

    def _horizons(self) -> Iterable[Horizon]:
        return Horizon if self._cluster.nodes.leaving else (Horizon.NOW,)

    def lacks_room(self, need: Need, fences: Sequence[Fence] = ()) -> bool:
        """True proves that no order can succeed, now or later, until room is freed or a node changes."""
        if len(need.shapes) == 1:
            shape = need.shapes[0]
            if self._placer.total_room(shape, Horizon.LATER) < need.fewest:
                return True
            if len(need.runs) == 1 and not (fences or need.tether or need.parts or shape.terms.anti_affinity):
                return False
        return not self._placer.could_hold(need, self._placer.rooms(need, Horizon.LATER, fences))

    def is_a_count(self, need: Need) -> bool:
        """Whether the search succeeds exactly when the nodes' room adds up to the need's size."""
        is_plain = len(need.shapes) == 1 and not (need.tether or need.parts)
        return is_plain and self._placer.minds_only_room(need.shapes[0])

    def ways(self, need: Need, horizon: Horizon) -> Iterator[tuple[Sequence[Run], Sequence[Fence]]]:
        orders = []
        for runs in self.orders(need):
            orders.append(runs)
            yield runs, ()
        room = partial(self._placer.room, horizon=horizon)
        for domain in roomy_domains(need, self._cluster.view(horizon), self._placer.volumes, room):
            yield from ((runs, [domain]) for runs in orders)

    def orders(self, need: Need) -> Iterator[Sequence[Run]]:
        yield need.runs
        shapes = {run.shape for run in need.runs}
        if len(shapes) > 1:
            ease = {shape: self._ease(shape) for shape in shapes}
            yield sorted(need.runs, key=lambda run: ease[run.shape])
            if need.leaves_choice:
                yield sorted(need.runs, key=lambda run: ease[run.shape], reverse=True)

    def _ease(self, shape: Shape) -> tuple[int, float]:
        """The hardest pod has the fewest nodes that fit, and then takes the largest share of one."""
        fitting = self._placer.room(shape, Horizon.LATER) > 0
        large_enough = fitting if fitting.any() else self._placer.room_when_empty(shape) > 0
        if not large_enough.any():
            return (0, -inf)
        nodes = self._cluster.view(Horizon.LATER)
        share = max(amount / np.mean(nodes.allocatable(name)[large_enough]) for name, amount in shape.request.items())
        return (int(fitting.sum()), -float(share))
