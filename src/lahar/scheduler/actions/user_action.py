"""Runs a user's action. That is given the public `Cycle`, which is a thin view of the scheduler's own."""

from collections import deque
from collections.abc import Iterator
from math import inf
from typing import SupportsIndex

from lahar.cluster import Horizon, Job, Pod, Reason
from lahar.cluster.events import BindCalledOff
from lahar.cluster.nodes import Mask
from lahar.framework.action import Action
from lahar.framework.checks import as_mask, as_reason
from lahar.framework.views import Overview
from lahar.framework.wrapper import PluginFailed
from lahar.scheduler.actions import BuiltInAction
from lahar.scheduler.actions.loop import in_fixed_order
from lahar.scheduler.actions.reserve import reserve_without_starting
from lahar.scheduler.actions.shuffle import Shuffle, Sweeping
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.decisions import Decision, Evict, Start
from lahar.scheduler.pending.job_class import Stage

_SHORTEST_WAIT = 1.0


class Hosted(BuiltInAction):
    """Makes a user's action one of the phases."""

    def __init__(self, guest: Action) -> None:
        vars(self).update(name=guest.name)
        self._guest = guest

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        """Yields the action's decisions once it has made them all, since `act` is not a generator."""
        view = _CycleView(cycle, self.name)
        try:
            self._act(view, cycle)
            while view.decisions:
                yield view.decisions.popleft()
        finally:
            for decision in reversed(view.decisions):
                _take_back(decision, cycle)

    def _act(self, view: "_CycleView", cycle: Cycle) -> None:
        try:
            self._guest.act(view)
        except Exception as error:
            if cycle.policy.on_failure is None:
                raise
            cycle.policy.on_failure(PluginFailed.of(self.name, "act", error), error)
        finally:
            view.is_over = True


def _take_back(decision: Decision, cycle: Cycle) -> None:
    """Undoes a decision that the driver never got, because it abandoned the cycle. Nobody would carry that out."""
    if isinstance(decision, Start):
        for pod, _ in decision.placements:
            cycle.cluster.apply(BindCalledOff(pod.key, pod.uid))
    elif isinstance(decision, Evict):
        cycle.withdraw_unsent([cycle.cluster.pods[victim.pod.key] for victim in decision.victims])


class _CycleView:
    """Says what a user's action may do. The protocol `lahar.plugin.Cycle` says what each method means."""

    def __init__(self, cycle: Cycle, name: str) -> None:
        self.decisions = deque[Decision]()
        self.is_over = False
        self._name, self._lent = name, cycle
        self._reserved = inf

    @property
    def cluster(self) -> Overview:
        return self._cycle.policy.overview

    def waiting(self) -> list[Job]:
        classes = self._cycle.pending.waiting(Stage.ORDINARY, Stage.BEST_EFFORT)
        return list(dict.fromkeys(job for job, _ in in_fixed_order(self._cycle, classes)))

    def start(self, job: Job, on: Mask | None = None) -> bool:
        cycle = self._cycle
        chosen = None if on is None else NodeMask(f"not chosen by {self._name}", as_mask(on, self.cluster.nodes))
        if (job_class := cycle.pending.class_to_place(job)) is None or cycle.pending.is_asleep(job_class):
            return False
        self._reserve()
        outcome = cycle.place(job, job_class, Purpose.WITHIN_SHARE, on=chosen)
        if isinstance(outcome, Reason):
            if not cycle.runs(job_class.stage.value):  # Otherwise that action gives the reason.
                cycle.pending.refuse(job_class, outcome)
            return False
        with outcome:
            if fits_now := outcome.horizon is Horizon.NOW:
                self.decisions += cycle.commit(job, job_class, outcome)
        return fits_now

    def running_on(self, node: SupportsIndex) -> list[Pod]:
        return Sweeping(self._cycle).running_on(node)

    def evict(self, pod: Pod, why: Reason, *, with_gang: bool = False) -> bool:
        cycle, sweep, progress = self._cycle, Sweeping(self._cycle), self._cycle.progress
        if not sweep.evict(pod, as_reason(why), with_gang=with_gang):
            return False
        with sweep.named[0] as proposal:
            self.decisions += cycle.evict(proposal, Shuffle.name, self._name)
        if is_evicted := cycle.progress > progress:
            cycle.begin_phase()
        return is_evicted

    def call_again(self, seconds: float) -> None:
        self._cycle.wake_at(self._cycle.now + max(_SHORTEST_WAIT, seconds))

    def _reserve(self) -> None:
        """Makes the reservations if `allocate` has not, and again each time that a job which had one has started."""
        if len(self._cycle.backfill) < self._reserved:
            self.decisions += reserve_without_starting(self._cycle)
            self._reserved = len(self._cycle.backfill)

    @property
    def _cycle(self) -> Cycle:
        if self.is_over:
            raise RuntimeError("a Cycle cannot be used once `act` has returned")
        return self._lent
