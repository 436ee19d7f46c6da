"""Finds nodes for all that a job's next step needs, or for none of it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Horizon, Node, Reason, Shape, State
from lahar.objects.resources import Resources
from lahar.scheduler.company import roomy_domains
from lahar.scheduler.need import Lineup, Need, Run, Shortfall
from lahar.scheduler.placer import Fence, Placer
from lahar.scheduler.reasons import NoNodeFits, OverShare
from lahar.scheduler.trial import Trial
from lahar.scheduler.work import Work

QueueCheck = Callable[[Resources], Reason | None]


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
    def __init__(self, cluster: Cluster, placer: Placer, work: Work) -> None:
        self._cluster = cluster
        self._placer = placer
        self._work = work

    def run(self, lineup: Lineup, need: Need, refuse: QueueCheck, fences: Sequence[Fence] = ()) -> Found | Reason:
        """On success the pods stand placed, in the trial. The reason for a failure is that of the listed order."""
        if reason := refuse(need.least):
            return reason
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
        # Most steps are of one pod, and with one pod there is no order to choose.
        if need.size == len(need.runs) == 1:
            trial, run = Trial(self._cluster), need.runs[0]
            choose = partial(self._placer.choose, run.shape, Horizon.NOW, fences)
            if trial.place(lineup.next_pods(run, 0, 1), State.BINDING, choose):
                return Found(trial, Horizon.NOW)
        reason = None
        for horizon in Horizon if self._cluster.nodes.leaving else (Horizon.NOW,):
            for runs, domain in self._ways(need, horizon):
                attempt = _Attempt(self._cluster, self._placer, lineup, need, horizon, refuse, [*fences, *domain])
                if attempt.complete(runs):
                    return Found(attempt.trial, horizon)
                is_first = reason is None
                reason = reason or attempt.reason(runs)
                attempt.trial.undo()
                if is_first and self.lacks_room(need, fences):
                    return reason
        assert reason
        return reason

    def lacks_room(self, need: Need, fences: Sequence[Fence] = ()) -> bool:
        """True proves that no order can succeed, now or later, until room is freed or a node changes."""
        room = {}
        for shape in {run.shape for run in need.runs}:
            counts = self._placer.room(shape, Horizon.LATER)
            for fence in fences:
                counts *= fence.allowed
            room[shape] = int(counts.sum())
        return not need.could_be_met(room)

    def _ways(self, need: Need, horizon: Horizon) -> Iterator[tuple[Sequence[Run], Sequence[Fence]]]:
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


class _Attempt:
    """One greedy pass over the runs, in one order."""

    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        lineup: Lineup,
        need: Need,
        horizon: Horizon,
        refuse: QueueCheck,
        fences: Sequence[Fence],
    ) -> None:
        self.trial = Trial(cluster)
        self._placer = placer
        self._lineup = lineup
        self._need = need
        self._horizon = horizon
        # Without a choice of pods, the queue has been asked about all of them already.
        self._refuse = refuse if need.leaves_choice else None
        self._fences = fences
        self._shortfall = Shortfall(need.missing)
        self._taken = Counter[tuple[Shape, str]]()
        self._left: list[int] = []

    def complete(self, runs: Sequence[Run]) -> bool:
        self._left = [run.pods for run in runs]
        while True:
            before = self._shortfall.pods
            for position, run in enumerate(runs):
                self._left[position] -= self._place(run, min(self._left[position], self._shortfall.wants(run.role)))
            # A pod that found no node may find one beside a pod that was placed after it.
            if self._shortfall.pods in (0, before) or len(runs) == 1:
                return not self._shortfall.pods

    def reason(self, runs: Sequence[Run]) -> Reason:
        """Why the pods that are still wanted stayed behind."""
        wanted = [
            run.shape for run, left in zip(runs, self._left, strict=True) if left and self._shortfall.wants(run.role)
        ]
        refusals = [self._refuse(shape.request) if self._refuse else None for shape in wanted]
        # A job that a share alone holds back must be seen as such, since it may yet borrow.
        if refusal := next((each for each in refusals if isinstance(each, OverShare)), refusals[0]):
            return refusal
        obstacles = self._placer.obstacles(wanted[0], self._horizon, self._fences)
        return NoNodeFits(
            self._taken.total(), self._need.size, wanted[0].request, obstacles, self._placer.stuck_pods(wanted[0])
        )

    def _place(self, run: Run, count: int) -> int:
        while count and self._refuse and self._refuse(run.shape.request * count):
            count -= 1
        if not count:
            return 0
        pods = self._lineup.next_pods(run, self._taken[run.shape, run.role], count)
        state = State.BINDING if self._horizon is Horizon.NOW else State.PROMISED
        placed = self.trial.place(pods, state, lambda: self._choose(run.shape))
        self._taken[run.shape, run.role] += placed
        return self._shortfall.fill(run.role, placed)

    def _choose(self, shape: Shape) -> Node | None:
        node = self._placer.choose(shape, Horizon.NOW, self._fences)
        if node is None and self._horizon is Horizon.LATER:
            return self._placer.choose(shape, Horizon.LATER, self._fences)
        return node
