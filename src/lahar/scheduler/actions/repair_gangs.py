"""Sees to broken gangs: the jobs that hold nodes and are under their minimums, so that they can do no work.

A gang that was bound only in part is completed before anybody else starts. One that cannot be completed in time is
released, which is to evict all its pods so that it can start again. An eviction that a crash has cut short is finished.
"""

from collections.abc import Iterator, Sequence
from math import inf
from operator import attrgetter

from lahar.cluster import Job, Pod, Reason
from lahar.cluster.job import SubgroupPolicy
from lahar.cluster.pod import EVICTABLE, PLACED
from lahar.objects.duration import Duration
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.evictions import RELEASE, BudgetSpent, Guards
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.model.proposal import Proposal, would_fit
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.broken_gangs import Break, give_last_try
from lahar.scheduler.pending.job_class import Stage

_UNBOUND_REST = "unbound rest"
"""The name under which the releases are queued that need no `releaseBrokenGangsAfter`."""
_BUDGET_RETRY = 60.0
"""The seconds after which a release that the hourly budget has stopped is tried again. No event says when it may be."""


class CannotBeCompleted(Reason, frozen=True):
    """The ground for releasing a gang that has been under its minimum for too long."""

    code = "BrokenGang"

    ready: int
    needed: int
    seconds: float
    cause: Reason | None = None
    of: str = "pods"

    def __str__(self) -> str:
        had = f"its gang has had {self.ready:,} of the {self.needed:,} {self.of} it needs"
        return f"{had} for {Duration(round(self.seconds))}" + (f": {self.cause}" if self.cause else "")


class GoingWhole(Reason, frozen=True):
    """The ground for evicting the rest of a gang whose eviction was cut short."""

    code = "BrokenGang"

    def __str__(self) -> str:
        return "its job had begun to be evicted whole"


def finish_evictions(cycle: Cycle) -> Iterator[Decision]:
    """Evicts the rest of each gang that an earlier process had begun to evict whole."""
    for job in cycle.broken_gangs.by_name():
        # Tenants can write the mark too. So it must not lie in the future, and it does not override their own guard.
        mark = job.stored.evicting_pods_created_by
        if mark is None or mark > cycle.now:
            continue
        pods = [pod for pod in job.pods if pod.state in EVICTABLE and pod.created <= mark and not pod.refusal]
        if pods and not Guards.of_owner(pods):
            yield from cycle.evict(_taking(cycle, pods, GoingWhole()), RELEASE, RELEASE, is_under_way=True)


def reprieve_mended_gangs(cycle: Cycle) -> Iterator[Decision]:
    """Withdraws the release of a gang that is still queued, if the gang can now be made whole."""
    by_asker = cycle.cluster.evictions.withdrawable()
    queued = by_asker.get(RELEASE, []) + by_asker.get(_UNBOUND_REST, [])
    for job in sorted({pod.job for pod in queued if pod.job}, key=attrgetter("key")):
        pods = [pod for pod in queued if pod.job is job]
        with cycle.put_back_gang(job, pods):
            is_mended = cycle.policy.is_whole(job) or _could_start(cycle, job)
        if is_mended:
            yield from cycle.withdraw(pods)


def complete_gangs(cycle: Cycle) -> Iterator[Decision]:
    """Binds the rest of each gang that was cut short. It was given its room once, so no share is asked about."""
    pending = cycle.pending
    if not cycle.runs("allocate"):
        return
    owed = [job for job, broken in cycle.broken_gangs.breaks.items() if _is_owed_its_rest(cycle, job, broken)]
    for job in sorted(owed, key=cycle.policy.job_order):
        if job_class := pending.class_of(job, Stage.ADMISSION):
            cycle.admit(job, job_class)
        job_class = pending.class_of(job, Stage.ORDINARY)
        if job_class and not pending.is_asleep(job_class) and job not in cycle.nominations:
            outcome = cycle.place(job, job_class, Purpose.RESUMING)
            if isinstance(outcome, Proposal):
                yield from cycle.commit(job, job_class, outcome)


def release_gangs(cycle: Cycle) -> Iterator[Decision]:
    """Releases the gangs that have been broken for too long."""
    settings = cycle.setup.evictions
    if settings.release is Brake.OFF:
        return
    for job in cycle.broken_gangs.by_name():
        broken, pods = cycle.broken_gangs.breaks[job], [pod for pod in job.pods if pod.state in PLACED]
        # A release is meant to start the gang again. Without a controller, a pod and its work would simply be gone.
        if not all(pod.has_controller for pod in pods):
            continue
        # Where the configuration lets gangs start in part, a release would only start the gang in part again.
        lacks_minimum, lacks_pods = cycle.pending.lacks_minimum(job), cycle.pending.lacks_pods(job)
        for_binds = broken.deadline(cycle.now, lacks_pods=lacks_pods) if lacks_minimum else inf
        deadline = min(for_binds, broken.since + (settings.release_after or inf))
        if cycle.now < deadline:
            cycle.wake_at(deadline)
        elif give_last_try(job, deadline):
            cycle.try_again(job)
        elif pods and job not in cycle.nominations and not Guards(cycle.policy).against(pods, job.queue):
            yield from _release(cycle, job, pods, broken, is_for_binds=for_binds < inf)


def _release(cycle: Cycle, job: Job, pods: Sequence[Pod], broken: Break, *, is_for_binds: bool) -> Iterator[Decision]:
    role, needed = next(each for each in cycle.policy.floors(job) if job.ready(each.role) < each.pods)
    asker, cause = (_UNBOUND_REST, cycle.pending.reason(job)) if is_for_binds else (RELEASE, None)
    unit = "subgroups" if isinstance(role, SubgroupPolicy) else "pods"
    with _taking(
        cycle, pods, CannotBeCompleted(job.ready(role), needed, cycle.now - broken.since, cause, unit)
    ) as proposal:
        refusal = yield from cycle.evict(proposal, RELEASE, asker)
    if refusal is None:
        cycle.readmit(job)
    elif isinstance(refusal, BudgetSpent):
        cycle.wake_at(cycle.now + _BUDGET_RETRY)


def _taking(cycle: Cycle, pods: Sequence[Pod], ground: Reason) -> Proposal:
    proposal = Proposal(cycle.cluster.transaction())
    proposal.take(pods, ground)
    return proposal


def _could_start(cycle: Cycle, job: Job) -> bool:
    job_class = cycle.pending.class_to_place(job)
    return job_class is not None and would_fit(cycle.place(job, job_class, Purpose.WITHIN_SHARE))


def _is_owed_its_rest(cycle: Cycle, job: Job, broken: Break) -> bool:
    pending = cycle.pending
    job_class = pending.class_of(job, Stage.ORDINARY) or pending.class_of(job, Stage.ADMISSION)
    need = job_class.need if job_class and pending.lacks_minimum(job) else None
    return need is not None and broken.is_owed_its_rest(need, cycle.timers.began)
