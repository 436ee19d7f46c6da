"""Warns the jobs that are near their queue's time limit, and ends those that have reached it.

To evict a job does not end it, since its controller makes new pods. So the job is also held, until somebody releases
it. No guard stops this: a tenant can set most of them, and the limit is the operator's.

An owner can also delete a pod with a grace period of weeks, in which it goes on working. At its limit such a pod is
deleted again, with the grace that any pod gets there. Kubernetes keeps the shorter of the two.
"""

from collections.abc import Iterator
from math import inf
from operator import attrgetter

from lahar.cluster import Job, Pod, Reason
from lahar.cluster.job import Run
from lahar.cluster.pod import EVICTABLE, State
from lahar.objects.duration import Duration
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.evictions import TIME_LIMIT, BudgetSpent
from lahar.scheduler.model.decisions import Decision, Warn
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.model.reasons import clock
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.runs import notice_for

_RETRY = 60.0
"""The seconds after which an end that had to wait is tried again. No event says when the hourly budget allows it."""
_LATE = 5.0
"""A first warning that is more seconds late than this, as after a restart, puts the end off by as much."""


class NearTimeLimit(Reason, frozen=True):
    """The warning that a job is about to be ended."""

    code = "TimeLimit"

    queue: str
    seconds: float
    ends: float

    def __str__(self) -> str:
        limit = f"its time limit of {Duration(self.seconds)} in queue {self.queue}"
        return f"it will be ended at {clock(self.ends)}, by {limit}"


class ReachedTimeLimit(Reason, frozen=True):
    """The ground for ending a job."""

    code = "TimeLimit"

    queue: str
    seconds: float
    ends: float

    def __str__(self) -> str:
        return f"it reached its time limit of {Duration(self.seconds)} in queue {self.queue} at {clock(self.ends)}"


def enforce_time_limits(cycle: Cycle) -> Iterator[Decision]:
    """Gives each job that is near its limit a warning, once for each end, and ends it when the time has come."""
    yield from _reprieve(cycle)
    brake = cycle.setup.evictions.brake(TIME_LIMIT)
    if brake is Brake.OFF:
        return
    for job in sorted(cycle.runs_of_jobs.near_limit, key=attrgetter("key")):
        if not (job.queue and (run := job.run)):
            continue
        if run.warned_of != run.ends and brake is Brake.ON:
            if run.warned_of == inf and cycle.now + notice_for(run) > run.ends + _LATE:
                run.ends = run.notice_ends = cycle.now + notice_for(run)
            run.warned_of = run.ends
            yield Warn(job.key, NearTimeLimit(job.queue.name, run.limit, run.ends))
        if cycle.now < run.ends:
            cycle.wake_at(run.ends)
        else:
            yield from _end(cycle, job, run, job.queue.name)
    for job in sorted(cycle.runs_of_jobs.overstaying, key=attrgetter("key")):
        yield from _cut_grace_short(cycle, job)


def _end(cycle: Cycle, job: Job, run: Run, queue: str) -> Iterator[Decision]:
    # A pod whose bind is not confirmed yet, or whose eviction was just refused, follows in a later cycle.
    pods = [pod for pod in job.pods if pod.state in EVICTABLE and not pod.refusal]
    if job.count(State.BINDING):
        cycle.wake_at(cycle.now + _RETRY)
    if not pods:
        return
    ground = ReachedTimeLimit(queue, run.limit, run.ends)
    with Proposal(cycle.cluster.transaction()) as proposal:
        proposal.take(pods, ground)
        refusal = yield from cycle.evict(proposal, TIME_LIMIT, TIME_LIMIT)
    if refusal is None and job.spec.hold is None:
        cycle.hold(job, str(ground))
    elif isinstance(refusal, BudgetSpent):
        cycle.wake_at(cycle.now + _RETRY)


def _cut_grace_short(cycle: Cycle, job: Job) -> Iterator[Decision]:
    """Deletes again the job's terminating pods that have reached their limit. The job is not held for that."""
    with Proposal(cycle.cluster.transaction()) as proposal:
        for pod in job.pods:
            if not (pod.refusal or pod in cycle.cluster.evictions.queued) and (ground := _overstay(cycle, pod)):
                proposal.take([pod], ground)
        if proposal.victims and isinstance((yield from cycle.evict(proposal, TIME_LIMIT, TIME_LIMIT)), BudgetSpent):
            cycle.wake_at(cycle.now + _RETRY)


def _overstay(cycle: Cycle, pod: Pod) -> ReachedTimeLimit | None:
    """Returns the ground for deleting a terminating pod again, if there is one."""
    seconds, queue = cycle.runs_of_jobs.limit_of_deleted(pod), pod.job and pod.job.queue
    if queue and (ends := pod.since + seconds) <= cycle.now:
        return ReachedTimeLimit(queue.name, seconds, ends)
    return None


def _reprieve(cycle: Cycle) -> Iterator[Decision]:
    """Withdraws the ends that are still queued, if the brake has been pulled or the limit raised."""
    is_on = cycle.setup.evictions.brake(TIME_LIMIT) is Brake.ON
    reprieved: list[Pod] = []
    for pod in cycle.cluster.evictions.withdrawable().get(TIME_LIMIT, ()):
        if pod.deletion_deadline is not None:
            if pod.state is State.LINGERING and not (is_on and _overstay(cycle, pod)):
                reprieved.append(pod)
        elif pod.job and not (is_on and pod.job.run and pod.job.run.ends <= cycle.now):
            reprieved.append(pod)
            cycle.hold(pod.job, None)
    return cycle.withdraw(reprieved)
