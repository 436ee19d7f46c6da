"""Simulates changes to the cluster by running the real cycle after them.

All cycles run inside one transaction, which is rolled back before the next simulation. So the cluster, which is slow to
build, is built only once.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import fields, replace

from lahar.cluster import Cluster, Reason, State
from lahar.explanation.answer import CycleOutcome
from lahar.manifests.feedback import Progress, ignore_progress
from lahar.manifests.workloads import Workload
from lahar.objects import Object, Unreadable
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.report.plan import Plan
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.model.decisions import Decision, JobStatus, Placement, Sleep
from lahar.scheduler.model.work import Work

_MOST_CYCLES = 4

# These are the costs of work. It is counted and not timed, so that an answer is the same on every machine. One unit is
# about what it takes to file one job in its class.
_TO_READ_AN_OBJECT = 8
_PER_CYCLE = 300
_PER_WAITING_POD = 4
_PER_SEARCH = 30
_PER_VICTIM_EVALUATED = 1
_BASE_WORK_LIMIT = 150_000
"""This much work is allowed however small the cluster is. It takes about two seconds."""


Patch = dict[str, Any]
"""This is a JSON merge patch, or one operation of a JSON patch."""


class Edit(NamedTuple):
    """A merge patch, and the object to which a simulation applies it."""

    target: Object
    patch: Patch


class SimulationInputs(Protocol):
    """Holds what the command has read, from which any number of clusters and schedulers can be built."""

    objects: list[Object | Unreadable]
    workloads: list[Workload]
    left_out: Mapping[str, str]
    scheduler_names: Collection[str]
    now: float
    kubectl_flags: Sequence[str]

    @property
    def configuration(self) -> Configuration: ...

    def cluster(
        self, objects: Sequence[Object | Unreadable] | None = None, progress: Progress = ignore_progress
    ) -> Cluster: ...

    def scheduler(self, configuration: Configuration | None = None) -> Scheduler: ...


class Goal(NamedTuple):
    """Says what a simulation is to achieve: that a job gets nodes for more of its pods, or for one given pod."""

    job: str
    pod: str | None = None

    def is_reached_by(self, placements: Sequence[Placement]) -> bool:
        """Returns whether these placements, which are all of the goal's job, achieve it."""
        return any(self.pod in (None, each.pod.key) for each in placements)


class SimulatedCycle(NamedTuple):
    """The decisions of a simulated cycle, and what they mean for the job. The outcome is None if it still waits."""

    plan: Plan
    status: JobStatus
    outcome: CycleOutcome | None

    @classmethod
    def of(cls, plan: Plan, goal: Goal, *, awaits_pods: bool) -> "SimulatedCycle":
        status = plan.jobs[goal.job]
        if goal.is_reached_by(plan.starts.get(goal.job, ())):
            return cls(plan, status, CycleOutcome.STARTS)
        if goal.is_reached_by(status.nominations):
            return cls(plan, status, CycleOutcome.NOMINATED)
        return cls(plan, status, CycleOutcome.ADMITTED if awaits_pods and status.phase is Phase.INQUEUE else None)

    @property
    def reason(self) -> Reason | None:
        return self.status.reason


class Simulations:
    """Runs cycles on one cluster for the sake of one goal, and counts their cost against a limit of work.

    It begins with the baseline, which is what the scheduler does if nothing is changed. The cluster and `scheduler`
    show the state after the baseline only until `run` or `rewind` is first called, so read them before that.
    """

    def __init__(self, inputs: SimulationInputs, cluster: Cluster, goal: Goal, progress: Progress) -> None:
        self.inputs, self.cluster, self.goal = inputs, cluster, goal
        self.progress = progress
        self.job = self.cluster.jobs[goal.job]
        self.awaits_pods = self.job.phase is Phase.PENDING and not self.job.count(State.PENDING)
        """A job that is not admitted and has no pods to place can only be shown to be admitted."""
        self._transaction = cluster.transaction()
        self._transaction.enclose_cycles()
        self._waiting_pods = sum(pod.state is State.PENDING for pod in self.cluster.pods.values())
        self._originals: dict[tuple[type[Object], str], Object] = {}

        self.scheduler = inputs.scheduler()
        self.first_plan = Plan()
        """The baseline may take several cycles. A simulation runs only one, so it is compared with this first one."""
        self.baseline = self._run_baseline()
        self._restore_nominations()
        self._cycle_cost = self._cost(self.scheduler)
        to_read = _BASE_WORK_LIMIT + _TO_READ_AN_OBJECT * len(inputs.objects)
        # A search cannot be interrupted. If the baseline's searches already cost more than reading the cluster, those
        # in a changed cluster could be far worse, so nothing is simulated at all.
        self.work_limit = to_read + self._cycle_cost if cost_of(self.scheduler.work) <= to_read else 0
        """The simulations may together cost about as much as `lahar plan` does. The estimate may cost as much again."""
        self._spent = 0

    @property
    def is_out_of_work(self) -> bool:
        return self._spent >= self.work_limit

    def run(self, edits: Iterable[Edit], configuration: Configuration | None) -> SimulatedCycle | None:
        """Runs one cycle, as `lahar plan` would after these edits, and with this configuration if one is given.

        Returns None if the cycle reached the limit of work and was given up.
        """
        self.progress("trying changes", min(self._spent / self.work_limit, 1))
        self.rewind()
        changed: dict[tuple[type[Object], str], Object] = {}
        for target, patch in edits:
            key = (type(target), target.metadata.key)
            self._originals[key], changed[key] = target, patched(changed.get(key, target), patch)
        for item in changed.values():
            self.cluster.apply(item)
        scheduler = self.inputs.scheduler(configuration)
        cycle = scheduler.cycle(self.cluster, self.inputs.now)
        left = self.work_limit + self._cycle_cost - self._spent
        plan = Plan.of(takewhile(lambda _: cost_of(scheduler.work) <= left, cycle))
        del cycle  # This closes a cycle that was given up, which then rolls back its open transactions.
        self._spent += self._cost(scheduler)
        if cost_of(scheduler.work) > left:
            return None
        return SimulatedCycle.of(plan, self.goal, awaits_pods=self.awaits_pods)

    def rewind(self) -> None:
        """Puts the cluster back as it was read."""
        cluster = self.cluster
        self._transaction.rollback()
        self._transaction.enclose_cycles()
        while self._originals:
            cluster.apply(self._originals.popitem()[1])

    def _restore_nominations(self) -> None:
        """Puts the baseline's nominated pods back on their nodes.

        A nomination ends with its cycle, so without this the room of those pods would look free.
        """
        for status in self.baseline.plan.jobs.values():
            for pod, node in status.nominations:
                self._transaction.move(self.cluster.pods[pod.key], State.PROMISED, self.cluster.nodes.named(node))

    def _run_baseline(self) -> SimulatedCycle:
        """Runs cycles until the job goes ahead, or the scheduler no longer asks for another cycle at once.

        What a cycle does can clear the way for a job that it tried earlier. Such a job does not really wait.
        """
        decisions: list[Decision] = []
        for cycle in range(_MOST_CYCLES):
            decisions += self.scheduler.cycle(self.cluster, self.inputs.now)
            result = SimulatedCycle.of(Plan.of(decisions), self.goal, awaits_pods=self.awaits_pods)
            if cycle == 0:
                self.first_plan = result.plan
            is_settled = result.outcome or not result.reason or decisions[-1] != Sleep(self.inputs.now)
            if is_settled or self._cost(self.scheduler) > _BASE_WORK_LIMIT:
                break
        return result

    def _cost(self, scheduler: Scheduler) -> int:
        """Returns what this scheduler's work has cost, including the part that a new scheduler always pays."""
        return _PER_CYCLE + len(self.cluster.jobs) + _PER_WAITING_POD * self._waiting_pods + cost_of(scheduler.work)


def cost_of(work: Work) -> int:
    """Returns the cost of a scheduler's searches for nodes and for victims."""
    return _PER_SEARCH * (work.searches + work.forecasts) + _PER_VICTIM_EVALUATED * work.victims_evaluated


def patched(value: Any, patch: Any) -> Any:
    """Returns a copy of a struct with a merge patch applied.

    A null restores a field's default. Unlike in JSON, a key may be a number, which stands for a position in a tuple.
    """
    if not isinstance(patch, dict):
        return patch
    if isinstance(value, Resources):
        return Resources(value | Resources.parse(patch))
    if isinstance(value, tuple):
        return tuple(patched(each, patch[at]) if at in patch else each for at, each in enumerate(value))
    if not isinstance(value, Struct):
        return value | patch
    stated = ((each, patch[each.encode_name]) for each in fields(value) if each.encode_name in patch)
    return replace(
        value,
        **{each.name: each.default if new is None else patched(getattr(value, each.name), new) for each, new in stated},
    )
