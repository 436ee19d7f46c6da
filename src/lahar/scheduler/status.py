"""Turns what a cycle left behind into statuses, and yields only those that have changed."""

from collections.abc import Iterator, Mapping
from math import inf
from operator import attrgetter

from lahar.cluster import Job, Reason, State
from lahar.cluster.job import in_order
from lahar.objects.quantity import IN_GROUP
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.decisions import JobStatus, PodRef, QueueStatus
from lahar.scheduler.pending.nominations import Nomination

REWORD_AFTER = 60.0
"""Seconds for which a reason's numbers may go stale. Each rewrite costs the API server as much as a bind."""


class Reporter:
    """Gives jobs their phases, and tells the driver of each job and queue whose status has changed."""

    def __init__(self, cycle: Cycle) -> None:
        self._cluster, self._policy, self._pending = cycle.cluster, cycle.policy, cycle.pending
        self._stale = cycle.touched
        self._next_rewording = -inf
        self._nominations: Mapping[Job, Nomination] = {}
        self._told: dict[Job, tuple[JobStatus, float]] = {}
        self._told_queues: dict[str, QueueStatus] = {}

    @property
    def next_deadline(self) -> float:
        return self._next_rewording if self._pending.reworded else inf

    def note_nominations(self, nominations: Mapping[Job, Nomination]) -> None:
        self._stale.update(self._nominations, nominations)
        self._nominations = nominations

    def settle_phases(self) -> list[Job]:
        """Returns the jobs whose phase has changed, but for admitted ones that have begun to run: that is no news."""
        changed = []
        for job in in_order(self._stale, self._cluster.jobs):
            if job.is_at_work and job not in self._pending:
                continue
            if (
                job.source
                and (phase := next_phase(job, self._has_minimum(job), job in self._nominations)) is not job.phase
            ):
                if not (job.phase is Phase.INQUEUE and phase is Phase.RUNNING and self._runs_in_full(job)):
                    changed.append(job)
                job.decided_phase = phase
        return changed

    def drop_news(self) -> None:
        """Takes the place of `job_statuses` when nobody reads them."""
        for jobs in (self._stale, self._pending.recoded, self._pending.reworded):
            jobs.clear()

    def job_statuses(self, now: float) -> Iterator[JobStatus]:
        jobs = self._stale | self._pending.recoded
        self._stale.clear()
        self._pending.recoded.clear()
        if self.next_deadline <= now:
            jobs |= self._pending.reworded
            self._pending.reworded.clear()
            self._next_rewording = now + REWORD_AFTER
        for job in sorted(in_order(jobs, self._cluster.jobs), key=attrgetter("key")):
            if status := self._news_of(job, now):
                yield status

    def queue_statuses(self) -> Iterator[QueueStatus]:
        queues = {name: queue for name, queue in sorted(self._cluster.queues.items()) if queue.exists}
        told, self._told_queues = self._told_queues, {}
        for name, queue in queues.items():
            status = QueueStatus(
                name, _shown(Resources(queue.allocated) + queue.below), self._policy.queue_warning(queue)
            )
            self._told_queues[name] = status
            if status != told.get(name):
                yield status

    def reason_of(self, job: Job) -> Reason | None:
        nomination = self._nominations.get(job)
        return nomination.reason if nomination else self._pending.reason(job)

    def _news_of(self, job: Job, now: float) -> JobStatus | None:
        if self._cluster.jobs.get(job.key) is not job:
            self._told.pop(job, None)
            self._pending.reworded.discard(job)
            return None
        status = self._status(job)
        told, told_at = self._told.get(job, (None, -inf))
        if status == told:
            return None
        if told and now < told_at + REWORD_AFTER and (unworded := _with_earlier_numbers(status, told)) != status:
            self._pending.reworded.add(job)
            if self._next_rewording <= now:
                self._next_rewording = told_at + REWORD_AFTER
            self._told[job] = (unworded, told_at)
            return None if unworded == told else unworded
        self._told[job] = (status, now)
        return status

    def _status(self, job: Job) -> JobStatus:
        nomination, reason = self._nominations.get(job), self.reason_of(job)
        waiting = []
        if reason and job.count(State.PENDING):
            waiting = [(PodRef.of(pod), pod.obstacle or reason) for pod in job.pods if pod.state is State.PENDING]
            waiting.sort(key=lambda pair: pair[0])
        return JobStatus(
            job.namespace,
            job.name,
            job.source.metadata.uid if job.source else None,
            (job.queue.name or None) if job.queue else None,
            job.phase,
            job.count(State.RUNNING),
            job.count(State.SUCCEEDED),
            job.count(State.FAILED),
            self._has_minimum(job),
            reason,
            tuple(waiting),
            nomination.placements if nomination else (),
        )

    def _runs_in_full(self, job: Job) -> bool:
        return job.count(State.BOUND, State.RUNNING) == len(job.pods) and job not in self._pending

    def _has_minimum(self, job: Job) -> bool:
        return job.ready() >= job.spec.min_member and not self._pending.lacks_minimum(job)


def _with_earlier_numbers(status: JobStatus, told: JobStatus) -> JobStatus:
    """Keeps the words that were told, if the same pods, or fewer of them, wait for the same kinds of reason."""
    earlier = dict(told.waiting)
    is_same_kind = (status.reason and status.reason.code) == (told.reason and told.reason.code)
    if not (is_same_kind and all(pod in earlier and earlier[pod].code == why.code for pod, why in status.waiting)):
        return status
    return status._replace(reason=told.reason, waiting=tuple([(pod, earlier[pod]) for pod, _ in status.waiting]))


def next_phase(job: Job, has_minimum: bool, is_nominated: bool) -> Phase:
    """Binds that the API server has not confirmed do not count yet."""
    finished, is_binding = job.count(State.SUCCEEDED, State.FAILED), job.count(State.BINDING) > 0
    started = job.count(State.BOUND, State.RUNNING) + finished
    is_starting = is_nominated or is_binding
    is_idle = started == finished and not is_starting and not job.count(State.PENDING)
    phase, min_member = job.phase, job.spec.min_member

    if phase is Phase.PENDING and not started:
        return Phase.PENDING
    if job.count(State.RUNNING) and not has_minimum:
        return Phase.UNKNOWN
    # A completed group stays so when its pods are cleaned up, or it would be admitted again and be owed room for ever.
    if is_idle and (finished >= min_member or phase is Phase.COMPLETED):
        return Phase.COMPLETED
    if started >= max(min_member, 1):
        return Phase.RUNNING
    if is_binding and phase in (Phase.RUNNING, Phase.UNKNOWN):
        return phase
    return Phase.INQUEUE if phase is Phase.INQUEUE or is_starting or not min_member else Phase.PENDING


def _shown(amounts: Resources) -> Resources:
    """Leaves out the counts by node group, whose names are not those of resources."""
    return Resources((name, amount) for name, amount in amounts.items() if IN_GROUP not in name)
