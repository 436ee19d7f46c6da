"""Tries changes by running the real cycle, and takes each cycle back so that the cluster is read only once."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Protocol

from lahar.cluster import Cluster, Reason, State
from lahar.explanation.changes import Change, patched
from lahar.manifests.feedback import Progress, ignore_progress
from lahar.manifests.workloads import Workload
from lahar.objects import Object, Unreadable
from lahar.objects.volcano import Phase
from lahar.report.plan import Plan
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.model.decisions import Decision, JobStatus, Placement, Sleep
from lahar.scheduler.model.work import Work

_MOST_CYCLES = 4

# Work is counted, not timed, so that an answer is the same on every machine. A unit is about what filing a job takes.
_TO_READ_AN_OBJECT = 8
_PER_CYCLE = 300
_PER_WAITING_POD = 4
_PER_SEARCH = 30
_PER_VICTIM_EVALUATED = 1
_FREE_ALLOWANCE = 150_000


class Inputs(Protocol):
    objects: list[Object | Unreadable]
    workloads: list[Workload]
    left_out: Mapping[str, str]
    scheduler_names: Collection[str]
    now: float
    kubeconfig: Path | None

    @property
    def configuration(self) -> Configuration: ...

    def cluster(
        self, objects: Sequence[Object | Unreadable] | None = None, progress: Progress = ignore_progress
    ) -> Cluster: ...

    def scheduler(self, configuration: Configuration | None = None) -> Scheduler: ...


class Outcome(StrEnum):
    STARTS = "starts"
    PROMISED = "promised"
    """It starts once the pods that hold its room have left."""
    ADMITTED = "admitted"
    """It has no pods yet, and its controller may now create them."""


class Goal(NamedTuple):
    """That a job gets nodes for more of its pods, or for this one."""

    job: str
    pod: str | None = None

    def among(self, placements: Sequence[Placement]) -> Sequence[Placement]:
        """All of them, if they reach the goal."""
        return placements if self.pod is None or any(each.pod.key == self.pod for each in placements) else ()


class Attempt(NamedTuple):
    plan: Plan
    status: JobStatus
    outcome: Outcome | None

    @classmethod
    def of(cls, plan: Plan, goal: Goal, *, awaits_pods: bool) -> "Attempt":
        status = plan.jobs[goal.job]
        if goal.among(plan.starts.get(goal.job, ())):
            return cls(plan, status, Outcome.STARTS)
        if goal.among(status.nominations):
            return cls(plan, status, Outcome.PROMISED)
        return cls(plan, status, Outcome.ADMITTED if awaits_pods and status.phase is Phase.INQUEUE else None)

    @property
    def reason(self) -> Reason | None:
        return self.status.reason


class Trials:
    def __init__(self, inputs: Inputs, cluster: Cluster, goal: Goal, progress: Progress) -> None:
        self.inputs, self.cluster, self.goal = inputs, cluster, goal
        self.progress = progress
        self.job = self.cluster.jobs[goal.job]
        self.awaits_pods = self.job.phase is Phase.PENDING and not self.job.count(State.PENDING)
        self._transaction = cluster.transaction()
        self._transaction.enclose_cycles()
        self._waiting = [pod for pod in self.cluster.pods.values() if pod.state is State.PENDING]
        self._originals: dict[tuple[type[Object], str], Object] = {}

        self.scheduler = inputs.scheduler()
        self.planned = Plan()
        """The first cycle, with which a trial's one cycle compares."""
        self.baseline = self._settle()
        """As things are. The cluster and the scheduler show it until the first trial."""
        self._keep_promises()
        self._cycle_cost = self._cost(self.scheduler)
        to_read = _FREE_ALLOWANCE + _TO_READ_AN_OBJECT * len(inputs.objects)
        # One search cannot be cut off, and where they are that dear already, a changed cluster's can be far worse.
        self.allowance = to_read + self._cycle_cost if cost_of(self.scheduler.work) <= to_read else 0
        """The trials may together cost about as much as `plan` does, and so may the estimate."""
        self._spent = 0

    @property
    def are_spent(self) -> bool:
        return self._spent >= self.allowance

    def run(self, changes: Sequence[Change]) -> Attempt | None:
        """One cycle, as `plan` would run it after these changes. None if it was too dear to finish."""
        self.progress("trying changes", min(self._spent / self.allowance, 1))
        self.rewind()
        changed: dict[tuple[type[Object], str], Object] = {}
        for target, patch in (edit for change in changes for edit in change.edits):
            key = (type(target), target.metadata.key)
            self._originals[key], changed[key] = target, patched(changed.get(key, target), patch)
        for item in changed.values():
            self.cluster.apply(item)
        scheduler = self.inputs.scheduler(next((each.configuration for each in changes if each.configuration), None))
        cycle = scheduler.cycle(self.cluster, self.inputs.now)
        left = self.allowance + self._cycle_cost - self._spent
        plan = Plan.of(takewhile(lambda _: cost_of(scheduler.work) <= left, cycle))
        del cycle  # One that was given up undoes its own trials as it closes.
        self._spent += self._cost(scheduler)
        if cost_of(scheduler.work) > left:
            return None
        return Attempt.of(plan, self.goal, awaits_pods=self.awaits_pods)

    def rewind(self) -> None:
        """Puts the cluster back as it was read."""
        cluster = self.cluster
        self._transaction.rollback()
        self._transaction.enclose_cycles()
        while self._originals:
            cluster.apply(self._originals.popitem()[1])

    def _keep_promises(self) -> None:
        """A promise ends with its cycle, and its room would look free."""
        for pod, node in (each for status in self.baseline.plan.jobs.values() for each in status.nominations):
            self._transaction.move(self.cluster.pods[pod.key], State.PROMISED, self.cluster.nodes.named(node))

    def _settle(self) -> Attempt:
        """What one cycle does can clear the way for a job that it tried earlier, and such a job does not wait."""
        decisions: list[Decision] = []
        for cycle in range(_MOST_CYCLES):
            decisions += self.scheduler.cycle(self.cluster, self.inputs.now)
            attempt = Attempt.of(Plan.of(decisions), self.goal, awaits_pods=self.awaits_pods)
            self.planned = self.planned if cycle else attempt.plan
            is_settled = attempt.outcome or not attempt.reason or decisions[-1] != Sleep(self.inputs.now)
            if is_settled or self._cost(self.scheduler) > _FREE_ALLOWANCE:
                break
        return attempt

    def _cost(self, scheduler: Scheduler) -> int:
        return _PER_CYCLE + len(self.cluster.jobs) + _PER_WAITING_POD * len(self._waiting) + cost_of(scheduler.work)


def cost_of(work: Work) -> int:
    return _PER_SEARCH * (work.searches + work.forecasts) + _PER_VICTIM_EVALUATED * work.victims_evaluated
