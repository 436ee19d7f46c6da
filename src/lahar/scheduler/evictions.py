"""Holds what every eviction must pass, whoever asks for it: the guards, the brake and the hourly budget.

Those who choose victims ask `Guards` about each pod. The chosen set then goes through `Cycle.evict`, which is the only
caller that lets `EvictionGate` queue it. A queued victim counts as leaving at once, and can be withdrawn until the
API server accepts its eviction.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Pod, Queue, Reason, State
from lahar.cluster.evictions import Eviction, WholeJobEviction
from lahar.cluster.pod import EVICTABLE
from lahar.cluster.reason import counted
from lahar.cluster.transaction import Transaction
from lahar.framework.hooks import Switch
from lahar.framework.policy import Policy, first_objection
from lahar.objects.duration import Duration
from lahar.scheduler.model.decisions import Evict, PodRef, Victim, Withdraw, WouldEvict
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.model.settings import Brake, Evictions
from lahar.scheduler.model.timers import Timers

RELEASE = "release"
"""This stands in place of an action's name, for a gang that cannot be completed."""
TIME_LIMIT = "timelimit"
"""This does the same for a job that has reached its time limit."""


class Guard(Reason, frozen=True):
    """One of the guards that hold in every configuration."""

    code = "Guard"

    words: str

    def __str__(self) -> str:
        return self.words


NOT_PREEMPTABLE = Guard("volcano.sh/preemptable is false")
JUST_BOUND = Guard("its bind is not confirmed yet")
STILL_STARTING = Guard("its job is still being placed")


class WithinMinRuntime(Reason, frozen=True):
    """The job has not yet had the run time that its queue assures it."""

    code = "MinRuntime"

    seconds: float

    def __str__(self) -> str:
        return f"its job has run for less than its queue's minimum of {Duration(self.seconds)}"


class NoPreemption(Reason, frozen=True):
    """The action does not evict for this job at all."""

    code = "NoVictims"

    why: str

    def __str__(self) -> str:
        return self.why


BRAKE_IS_OFF = NoPreemption("its evictions are off")


class OnlyReported(Reason, frozen=True):
    """Victims were found, but the `report` brake keeps them from being evicted."""

    code = "NoVictims"

    victims: int

    def __str__(self) -> str:
        return f"would evict {counted(self.victims, 'pod')}, but its evictions are only reported"


class BudgetSpent(Reason, frozen=True):
    """Victims were found, but the hourly budget does not cover them."""

    code = "NoVictims"

    victims: int
    spent: int
    budget: int

    def __str__(self) -> str:
        return f"would evict {counted(self.victims, 'pod')}, but {self.spent:,} of the hourly {self.budget:,} are spent"


class Paused(Reason, frozen=True):
    """The preemptor is backing off, since its earlier victims did not let it start."""

    code = "NoVictims"

    failures: int
    seconds: float

    def __str__(self) -> str:
        tries = counted(self.failures, "round")
        return f"pauses for {Duration(self.seconds)} from its last victims, since {tries} of evictions did not start it"


class GoingInCircles(Reason, frozen=True):
    """The preemptor is backing off, since pods like its own and like its victims keep evicting each other."""

    code = "NoVictims"

    laps: int
    seconds: float

    def __str__(self) -> str:
        laps = counted(self.laps, "time")
        return f"pauses for {Duration(self.seconds)}, as jobs like it took this room back {laps} and lost it again"


class Guards:
    """Asks whether anything protects a pod from eviction. A plugin's guard holds in whichever tier it stands."""

    def __init__(
        self, policy: Policy, switch: Switch | None = None, *, for_preemptor: bool = False, for_job: bool = False
    ) -> None:
        """A minimum run time holds only against evictions `for_job`, as a preemptor's are."""
        self._for_preemptor, self._for_job = for_preemptor, for_job or for_preemptor
        self.plugins = policy.having("guard", switch)
        self._hooks = [plugin.guard for plugin in self.plugins]

    def against(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Returns a guard against evicting these pods of one job, if there is any."""
        if guard := self.of_owner(victims):
            return guard
        for pod in victims:
            if pod.state not in EVICTABLE:
                return JUST_BOUND if pod.state is State.BINDING else STILL_STARTING
            if pod.refusal and (pod.refusal.was_for_preemptor or not self._for_preemptor):
                return pod.refusal
        return self.of_min_runtime(victims[0].job) or self.of_plugins(victims, for_queue)

    def of_min_runtime(self, job: Job | None) -> Reason | None:
        if self._for_job and job and job.run and job.run.is_safe and job.queue:
            return WithinMinRuntime(job.queue.limits.min_runtime or 0)
        return None

    @staticmethod
    def of_owner(victims: Sequence[Pod]) -> Reason | None:
        """Returns the mark that the owner has put on one of the pods, or on their job."""
        for pod in victims:
            if not pod.is_preemptable:
                return NOT_PREEMPTABLE
        return NOT_PREEMPTABLE if victims[0].job and victims[0].job.spec.preemptable is False else None

    def of_plugins(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        return first_objection(self._hooks, victims, for_queue)


class _Loss(NamedTuple):
    """Says what one job loses."""

    job: Job
    pods: list[Pod]
    goes_whole: bool


class EvictionGate:
    """Applies the operator's brake and budget, queues the victims that pass, and withdraws those no longer needed."""

    def __init__(self, cluster: Cluster, policy: Policy, settings: Evictions, timers: Timers) -> None:
        self.settings = settings
        self._cluster, self._policy, self._timers = cluster, policy, timers
        self._reported: set[frozenset[Pod]] = set()
        self._reported_earlier: set[frozenset[Pod]] = set()

    def begin(self) -> None:
        self._reported_earlier, self._reported = self._reported, set()

    def is_within_budget(self, victims: int, in_place_of: int = 0) -> bool:
        """Returns whether the hourly budget allows so many more victims, if they replace so many that are queued."""
        budget = self.settings.hourly_budget
        if budget is None:
            return True
        return victims - in_place_of <= max(budget - self._cluster.evictions.spent(self._timers.now), 0)

    def check(self, proposal: Proposal, action: str, asked_by: Job | str) -> Generator[WouldEvict, None, Reason | None]:
        """Returns why the victims may not go now. Under the `report` brake, it first yields what would have been."""
        brake, victims, now = self.settings.brake(action), len(proposal.victims), self._timers.now
        history = asked_by.preemptions if isinstance(asked_by, Job) else None
        if brake is Brake.OFF:
            return BRAKE_IS_OFF
        if victims and history and now < history.paused_until:
            self._timers.wake_at(history.paused_until)
            return Paused(history.failures, history.pause)
        if victims and (circle := self._cluster.evictions.circles.pause_for(proposal.pods, proposal.victims)):
            laps, pause, until = circle
            if now < until:
                self._timers.wake_at(until)
                return GoingInCircles(laps, pause)
        if not self.is_within_budget(victims):
            return BudgetSpent(victims, self._cluster.evictions.spent(now), self.settings.hourly_budget or 0)
        if brake is Brake.ON:
            return None

        # The same victims come up in cycle after cycle, and are reported only in the first.
        self._reported.add(pods := frozenset(proposal.victims))
        if pods not in self._reported_earlier:
            described = self._described(action, self._losses(proposal), proposal.victims)
            yield WouldEvict(Evict(action, _key_of(asked_by), (), described))
        return OnlyReported(victims)

    def queue(self, proposal: Proposal, action: str, asked_by: Job | str, *, is_under_way: bool) -> Evict:
        """Makes the victims final. `asked_by` is the preemptor, or else the name under which they can be withdrawn."""
        cluster, transaction, losses = self._cluster, proposal.transaction, self._losses(proposal)
        queued = cluster.evictions.queued
        for job, pods, goes_whole in losses:
            whole = WholeJobEviction(is_under_way) if is_under_way or goes_whole else None
            for pod in pods:
                queued[pod] = Eviction(action, asked_by, whole, self._timers.now, transaction.state_before(pod))
                if pod.state is State.RELEASING and (
                    pod.deletion_deadline is not None or cluster.is_slow_to_leave(pod)
                ):
                    transaction.move(pod, State.LINGERING, pod.node)
            if whole:
                # Surplus pods that were picked earlier are of no use without the rest, so they now share its fate.
                for pod in queued.keys() & job.pods.keys():
                    queued[pod] = replace(queued[pod], asked_by=asked_by, whole=whole)
            cluster.touch(job)
        transaction.commit()
        cluster.wake_waiting_jobs()
        return Evict(action, _key_of(asked_by), (), self._described(action, losses, proposal.victims), is_under_way)

    def put_back(self, pods: Iterable[Pod], transaction: Transaction) -> None:
        """Shows these queued victims as staying. To make that final, commit the transaction and `unqueue` them."""
        for pod in pods:
            transaction.move(pod, self._cluster.evictions.queued[pod].was, pod.node)

    def unqueue(self, pods: Iterable[Pod]) -> Iterator[Withdraw]:
        """Calls off the evictions of victims that have been put back."""
        if not (pods := sorted(pods, key=attrgetter("key"))):
            return
        for pod in pods:
            del self._cluster.evictions.queued[pod]
            self._cluster.touch(pod.job)
        self._cluster.wake_waiting_jobs()
        if any(pod.job in self._cluster.evictions.moves for pod in pods):
            self._timers.wake_at(self._timers.now)  # The next cycle frees the room that was kept for replacements.
        yield Withdraw(tuple(map(PodRef.of, pods)))

    def _losses(self, proposal: Proposal) -> list[_Loss]:
        return [_Loss(job, pods, self._goes_whole(job, pods)) for job, pods in proposal.victims_by_job().items()]

    def _goes_whole(self, job: Job, victims: Sequence[Pod]) -> bool:
        """To delete again pods that are terminating already takes nothing from their gang."""
        is_a_loss = any(pod.deletion_deadline is None for pod in victims)
        return is_a_loss and len(job.pods) > 1 and not self._policy.is_whole(job)

    def _described(self, action: str, losses: Iterable[_Loss], grounds: Mapping[Pod, Reason]) -> tuple[Victim, ...]:
        victims = []
        for job, pods, goes_whole in losses:
            mark = f"{max(pod.created for pod in pods):.0f}" if goes_whole else None
            for pod in pods:
                assert pod.node
                ground = str(grounds[pod].seen_from(pod.namespace))
                grace = self._cluster.grace_at_time_limit(pod) if action == TIME_LIMIT else pod.grace_seconds
                has_resisted = bool(pod.failures and pod.failures.has_resisted_eviction)
                victims.append(Victim(PodRef.of(pod), pod.node.name, job.key, mark, ground, grace, has_resisted))
        return tuple(victims)


def _key_of(asked_by: Job | str) -> str | None:
    return asked_by.key if isinstance(asked_by, Job) else None
