"""Turns what a cycle left behind into statuses, and yields only those that have changed."""

from collections.abc import Iterator, Mapping
from math import inf
from operator import attrgetter

from lahar.cluster import Cluster, Job, Reason, State
from lahar.cluster.job import in_order
from lahar.framework.policy import Policy
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.model.decisions import JobStatus, PodRef, QueueStatus
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.pending.nominations import Promise
from lahar.scheduler.phases import next_phase

REWORD_AFTER = 60.0
"""Seconds for which a reason's numbers may go stale. Each rewrite costs the API server as much as a bind."""


class Reporter:
    def __init__(self, cluster: Cluster, policy: Policy, backlog: PendingJobs) -> None:
        self.stale: set[Job] = set()
        self._cluster = cluster
        self._policy = policy
        self._backlog = backlog
        self._next_rewording = -inf
        self._promises: Mapping[Job, Promise] = {}
        self._told: dict[Job, tuple[JobStatus, float]] = {}
        self._told_queues: dict[str, QueueStatus] = {}

    @property
    def next_deadline(self) -> float:
        return self._next_rewording if self._backlog.reworded else inf

    def note_promises(self, promises: Mapping[Job, Promise]) -> None:
        self.stale.update(self._promises, promises)
        self._promises = promises

    def settle_phases(self) -> list[Job]:
        """Returns the jobs whose phase has changed, but for admitted ones that have begun to run: that is no news."""
        changed = []
        for job in in_order(self.stale, self._cluster.jobs):
            if job.is_at_work and job not in self._backlog:
                continue
            if (
                job.source
                and (phase := next_phase(job, self._has_minimum(job), job in self._promises)) is not job.phase
            ):
                if not (job.phase is Phase.INQUEUE and phase is Phase.RUNNING and self._runs_in_full(job)):
                    changed.append(job)
                job.decided_phase = phase
        return changed

    def drop_news(self) -> None:
        """In place of `job_statuses`, when nobody reads them."""
        for jobs in (self.stale, self._backlog.recoded, self._backlog.reworded):
            jobs.clear()

    def job_statuses(self, now: float) -> Iterator[JobStatus]:
        jobs, self.stale = self.stale | self._backlog.recoded, set()
        self._backlog.recoded.clear()
        if self.next_deadline <= now:
            jobs |= self._backlog.reworded
            self._backlog.reworded.clear()
            self._next_rewording = now + REWORD_AFTER
        for job in sorted(in_order(jobs, self._cluster.jobs), key=attrgetter("key")):
            if status := self._news_of(job, now):
                yield status

    def queue_statuses(self) -> Iterator[QueueStatus]:
        queues = {name: queue for name, queue in sorted(self._cluster.queues.items()) if queue.exists}
        told, self._told_queues = self._told_queues, {}
        for name, queue in queues.items():
            status = QueueStatus(name, Resources(queue.allocated) + queue.below, self._policy.queue_warning(queue))
            self._told_queues[name] = status
            if status != told.get(name):
                yield status

    def reason_of(self, job: Job) -> Reason | None:
        promise = self._promises.get(job)
        return promise.reason if promise else self._backlog.reason(job)

    def _news_of(self, job: Job, now: float) -> JobStatus | None:
        if self._cluster.jobs.get(job.key) is not job:
            self._told.pop(job, None)
            self._backlog.reworded.discard(job)
            return None
        status = self._status(job)
        told, told_at = self._told.get(job, (None, -inf))
        if status == told:
            return None
        if told and now < told_at + REWORD_AFTER and (unworded := _with_earlier_numbers(status, told)) != status:
            self._backlog.reworded.add(job)
            if self._next_rewording <= now:
                self._next_rewording = told_at + REWORD_AFTER
            self._told[job] = (unworded, told_at)
            return None if unworded == told else unworded
        self._told[job] = (status, now)
        return status

    def _status(self, job: Job) -> JobStatus:
        promise, reason = self._promises.get(job), self.reason_of(job)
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
            promise.placements if promise else (),
        )

    def _runs_in_full(self, job: Job) -> bool:
        return job.count(State.BOUND, State.RUNNING) == len(job.pods) and job not in self._backlog

    def _has_minimum(self, job: Job) -> bool:
        return job.ready() >= job.spec.min_member and not self._backlog.lacks_minimum(job)


def _with_earlier_numbers(status: JobStatus, told: JobStatus) -> JobStatus:
    """Keeps the words that were told, if the same pods, or fewer of them, wait for the same kinds of reason."""
    earlier = dict(told.waiting)
    is_same_kind = (status.reason and status.reason.code) == (told.reason and told.reason.code)
    if not (is_same_kind and all(pod in earlier and earlier[pod].code == why.code for pod, why in status.waiting)):
        return status
    return status._replace(reason=told.reason, waiting=tuple([(pod, earlier[pod]) for pod, _ in status.waiting]))
