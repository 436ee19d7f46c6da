"""Turns what a cycle left behind into statuses, and yields only those that have changed.

A new kind of reason is told at once. New numbers in a reason are rationed, because each rewrite costs the API server as
much as a bind, and one ended job can change the numbers of a whole backlog. A job gets them at once if it has been told
nothing for a minute. Otherwise it gets them within seconds, for as long as an allowance that all jobs share lasts.
"""

from collections.abc import Iterator, Mapping
from math import inf
from operator import attrgetter

from lahar.cluster import Job, Reason, State
from lahar.cluster.job import in_order
from lahar.objects.quantity import IN_GROUP
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.decisions import JobStatus, Placement, PodRef, QueueStatus
from lahar.scheduler.pending.nominations import Nomination

REWORD_AFTER = 60.0
"""A job that has been told nothing for so many seconds gets new numbers without drawing on the allowance."""
EARLY_REWRITES = 300
"""The allowance: so many groups and pods may be rewritten sooner, at once or in each `REWORD_AFTER`."""
_BETWEEN_ROUNDS = 2.0
"""New numbers that were held back are handed out at most once in so many seconds."""


class Reporter:
    """Gives jobs their phases, and tells the driver of each job and queue whose status has changed."""

    def __init__(self, cycle: Cycle) -> None:
        self._cluster, self._policy, self._pending = cycle.cluster, cycle.policy, cycle.pending
        self._stale = cycle.touched
        self._last_round, self._allowance = -inf, float(EARLY_REWRITES)
        self._behind: set[Job] = set()
        """The jobs whose group or pods may show old numbers."""
        self._in_line: dict[Job, None] = {}
        """Those of them whose group may, in the order in which they will draw on the allowance."""
        self._next_round = inf
        """This is when the first of the others will have been told nothing for `REWORD_AFTER`."""
        self._nominations: Mapping[Job, Nomination] = {}
        self._told: dict[Job, tuple[JobStatus, float]] = {}
        self._told_queues: dict[str, QueueStatus] = {}

    @property
    def next_deadline(self) -> float:
        if self._in_line or self._pending.reworded:
            return self._last_round + _BETWEEN_ROUNDS
        return max(self._next_round, self._last_round + _BETWEEN_ROUNDS) if self._behind else inf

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
        for job in self._by_name(jobs):
            if status := self._news_of(job, now):
                yield status
        if self.next_deadline <= now:
            yield from self._hand_out_numbers(now)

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

    def nominations(self) -> Iterator[Placement]:
        return (placement for each in self._nominations.values() for placement in each.placements)

    def _by_name(self, jobs: set[Job]) -> list[Job]:
        return sorted(in_order(jobs, self._cluster.jobs), key=attrgetter("key"))

    def _news_of(self, job: Job, now: float) -> JobStatus | None:
        """Returns the job's status if that has changed. If it was told lately, mere numbers are held back."""
        self._pending.reworded.discard(job)
        if self._cluster.jobs.get(job.key) is not job:
            self._told.pop(job, None)
            self._note_current(job)
            return None
        status = self._status(job)
        told, told_at = self._told.get(job, (None, -inf))
        if told and now < told_at + REWORD_AFTER and (unworded := _with_earlier_numbers(status, told)) != status:
            self._behind.add(job)
            self._in_line[job] = None
            return self._tell(job, unworded, told_at)
        self._note_current(job)
        return self._tell(job, status, now)

    def _hand_out_numbers(self, now: float) -> Iterator[JobStatus]:
        """Tells new numbers to the jobs that have waited a minute, and then to as many others as the allowance buys."""
        earned = EARLY_REWRITES * (now - self._last_round) / REWORD_AFTER
        self._last_round, self._allowance = now, min(self._allowance + earned, EARLY_REWRITES)
        reworded = self._pending.reworded & self._told.keys()
        self._pending.reworded.clear()
        self._behind |= reworded
        self._in_line |= dict.fromkeys(self._by_name(reworded))

        for job in self._by_name({job for job in self._behind if self._told[job][1] + REWORD_AFTER <= now}):
            if status := self._news_of(job, now):
                yield status
        for job in list(self._in_line):
            if self._allowance < 1:
                break
            if status := self._reword_early(job, now):
                yield status
        self._next_round = min((self._told[job][1] for job in self._behind), default=inf) + REWORD_AFTER

    def _reword_early(self, job: Job, now: float) -> JobStatus | None:
        """Its pods are rewritten only if that leaves enough for the groups of all the jobs behind it in line."""
        del self._in_line[job]
        status, (told, told_at) = self._status(job), self._told[job]
        self._allowance -= status.reason != told.reason
        pods = 0 if status.waiting == told.waiting else len(status.waiting)
        if pods and pods > self._allowance - len(self._in_line):
            return self._tell(job, _with_earlier_numbers(status, told)._replace(reason=status.reason), told_at)
        self._allowance -= pods
        self._note_current(job)
        return self._tell(job, status, now)

    def _tell(self, job: Job, status: JobStatus, as_of: float) -> JobStatus | None:
        if job in self._told and status == self._told[job][0]:
            return None
        self._told[job] = (status, as_of)
        return status

    def _note_current(self, job: Job) -> None:
        self._behind.discard(job)
        self._in_line.pop(job, None)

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
