"""The cycle. Live runs, plans and tests all come through here."""

from collections.abc import Iterator
from math import inf

from lahar.cluster import Cluster, Job
from lahar.scheduler.actions.enqueue import Enqueue
from lahar.scheduler.config.entries import Configuration
from lahar.scheduler.context import Context
from lahar.scheduler.contracts import Overview
from lahar.scheduler.decisions import Decision, Pause, Sleep
from lahar.scheduler.policy import Policy
from lahar.scheduler.work import Work

AUDIT_EVERY = 60.0
"""Seconds between second looks at remembered failures, so that a missed wake-up cannot starve a job."""

_JOBS_BETWEEN_PAUSES = 200


class Scheduler:
    """Owns the caches and timers. It does no I/O and reads no clock: the same input gives the same decisions."""

    def __init__(self, configuration: Configuration, *, remember_failures: bool = True) -> None:
        self.work = Work()
        self._policy = Policy(configuration.tiers)
        self._actions = [entry.kind(**entry.arguments) for entry in configuration.actions]
        self._remembers = remember_failures
        self._context: Context | None = None
        self._settled_at: int | None = None
        """The cluster's version, if acting on it again would change nothing."""
        self._next_audit = inf

    def cycle(self, cluster: Cluster, now: float) -> Iterator[Decision]:
        """Yields decisions as they commit, and `Sleep` last. Apply no event to the cluster until then."""
        context = self._context_for(cluster)
        cluster.advance(now)
        yield from self._take_in_changes(context, now)

        commits = context.commits
        if self._wake(context, now):
            yield from self._act(context, now)
        moved_on = context.reporter.settle_phases()
        for job in moved_on:
            self._refile(context, job, now)
        yield from context.reporter.job_statuses(now)

        # What this cycle did may clear the way for a job that it tried earlier.
        has_changed = bool(moved_on) or context.commits > commits
        if has_changed:
            self._settled_at = None
        deadline = self._next_deadline(context, now)
        yield Sleep(now if has_changed and context.backlog else deadline)

    def _context_for(self, cluster: Cluster) -> Context:
        if self._context is None or self._context.cluster is not cluster:
            admits_all = not any(isinstance(action, Enqueue) for action in self._actions)
            self._context = Context(cluster, self._policy, self.work, remembers=self._remembers, admits_all=admits_all)
            self._settled_at = None
            cluster.changed_jobs.update(cluster.jobs.values())
        return self._context

    def _take_in_changes(self, context: Context, now: float) -> Iterator[Pause]:
        cluster = context.cluster
        context.reporter.stale |= cluster.progressed_jobs
        cluster.progressed_jobs.clear()
        while cluster.changed_jobs:
            self._refile(context, cluster.changed_jobs.pop(), now)
            if len(cluster.changed_jobs) % _JOBS_BETWEEN_PAUSES == _JOBS_BETWEEN_PAUSES - 1:
                yield Pause()

    def _refile(self, context: Context, job: Job, now: float) -> None:
        context.backlog.refile(job)
        context.vacancies.note(job, context.backlog.lacks_pods(job), now)
        context.reservations.note(job)
        context.reporter.stale.add(job)

    def _wake(self, context: Context, now: float) -> bool:
        """Wakes the jobs that are due another look, and says whether the actions have anything to do."""
        context.wake_if_eased()
        is_due = min(self._next_audit, context.vacancies.next_deadline) <= now
        context.set_audit(self._next_audit <= now)
        if self._next_audit <= now:
            self._next_audit = inf
        context.vacancies.expire(now)
        return is_due or not self._remembers or self._settled_at != context.cluster.version

    def _act(self, context: Context, now: float) -> Iterator[Decision]:
        cluster = context.cluster
        queues = [queue for _, queue in sorted(cluster.queues.items()) if queue.exists]
        self._policy.begin(Overview(now, cluster.nodes.total, cluster.nodes.used, queues))
        try:
            for action in self._actions:
                context.wake_if_eased()
                yield from action.run(context)
        finally:
            promises = context.end_promises()
        context.reporter.note_promises(promises)
        self._settled_at = cluster.version
        yield from context.reporter.queue_statuses()

    def _next_deadline(self, context: Context, now: float) -> float:
        self._next_audit = min(self._next_audit, now + AUDIT_EVERY) if context.backlog else inf
        parts = (context.cluster, context.vacancies, context.reporter)
        return min(self._next_audit, *(part.next_deadline for part in parts))
