"""The cycle. Live runs, plans and tests all come through here."""

from collections.abc import Generator, Iterator
from datetime import UTC, datetime, tzinfo
from math import inf

from lahar.cluster import Cluster, Horizon, Job, Queue, Reason
from lahar.cluster.job import in_order
from lahar.framework.containment import OnFailure
from lahar.framework.policy import Policy, Share
from lahar.framework.views import Overview
from lahar.scheduler.actions.allocate import reserve_before_claims
from lahar.scheduler.actions.claims_ahead import challenged, plan_again
from lahar.scheduler.actions.user_action import make_action
from lahar.scheduler.config.entries import Configuration
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import JOBS_BETWEEN_PAUSES, Decision, Pause, Sleep
from lahar.scheduler.model.work import Work

AUDIT_EVERY = 60.0
"""Seconds between second looks at remembered failures, so that a missed wake-up cannot starve a job."""

OPENING = "opening"
"""The step of a cycle that comes before its actions."""


class Scheduler:
    """Owns the caches and timers. It does no I/O and reads no clock: the same input gives the same decisions."""

    def __init__(
        self,
        configuration: Configuration,
        *,
        zone: tzinfo | None = UTC,
        remember_failures: bool = True,
        reports: bool = True,
        on_plugin_failure: OnFailure | None = None,
    ) -> None:
        """Daily windows are in `zone`. None is the process's own.

        Unless it `reports`, it yields no status and holds no audit, so a job that waits costs no cycle each minute.
        Without `on_plugin_failure`, a plugin's exception ends the cycle and leaves the cluster unfit for another.
        """
        self.work = Work()
        self.step: str | None = None
        """`OPENING` or an action's name, while the cycle is in it. By this a driver with a clock can time them."""
        self._on_plugin_failure = on_plugin_failure
        self._has_shares = False
        self._configuration = configuration
        self._zone = zone
        self._remembers = remember_failures
        self._reports = reports
        self._context: Context | None = None
        self._settled_at: int | None = None
        """The cluster's version, if acting on it again would change nothing."""
        self._next_audit = inf
        self._plugins_change_at = inf

    def cycle(self, cluster: Cluster, now: float) -> Iterator[Decision]:
        """Yields decisions as they commit, and `Sleep` last. Apply no event to the cluster until then."""
        self.step = OPENING
        context = self._context_for(cluster)
        commits = context.commits
        yield from self._catch_up(context, now)

        if self._wake(context):
            yield from self._act(context)
        moved_on = context.reporter.settle_phases()
        for job in moved_on:
            context.refile(job)
        if self._reports:
            yield from context.reporter.job_statuses(now)
        else:
            context.reporter.drop_news()

        # What this cycle did may clear the way for a job that it tried earlier.
        goes_on = bool((moved_on or context.commits > commits) and context.backlog)
        if goes_on:
            self._settled_at = None
        deadline = self._next_deadline(context)
        yield Sleep(now if goes_on else deadline)

    def stand_by(self, cluster: Cluster, now: float) -> None:
        """In place of a cycle, while another process decides: drops the news that a first cycle does not need."""
        self._context = None
        self._advance(cluster, now)
        for job in cluster.changed_jobs:
            job.vacated = ()
        cluster.changed_jobs.clear()
        cluster.progressed_jobs.clear()

    @property
    def context(self) -> Context:
        """What the latest cycle worked with, for those who look into its decisions."""
        assert self._context
        return self._context

    def survey(self, cluster: Cluster, now: float) -> Iterator[Pause]:
        """In place of a cycle: lets the plugins look at the cluster as it stands, and decides nothing."""
        context = self._context_for(cluster)
        yield from self._catch_up(context, now)
        context.memory.wake_if_eased()
        self._brief_plugins(context)

    def reason_of(self, job: Job) -> Reason | None:
        """Why it waits, as of the latest cycle."""
        return self._context.reporter.reason_of(job) if self._context else None

    def share_of(self, queue: Queue) -> Share | None:
        """As of the latest cycle or survey."""
        context = self._context
        return context.policy.share_of(queue, context.cluster.nodes.total) if context and self._has_shares else None

    def _context_for(self, cluster: Cluster) -> Context:
        if self._context is None or self._context.cluster is not cluster:
            actions = [make_action(entry) for entry in self._configuration.actions]
            policy = Policy(self._configuration.tiers, self._on_plugin_failure)
            evictions = self._configuration.evictions
            self._context = Context(cluster, policy, actions, evictions, self.work, remembers=self._remembers)
            self._context.search.explains = self._reports
            self._settled_at, self._has_shares = None, False
            cluster.changed_jobs.update(cluster.jobs.values())
        return self._context

    def _advance(self, cluster: Cluster, now: float) -> None:
        settings = self._configuration.evictions
        cluster.advance(now, settings.stuck_after, settings.max_grace)

    def _catch_up(self, context: Context, now: float) -> Iterator[Pause]:
        """With the clock, and with the jobs that have changed."""
        cluster, context.now, context.began = context.cluster, now, min(context.began, now)
        self._advance(cluster, now)
        if context.commitments.advance(now):
            cluster.wake_waiting_jobs()
        # A pod cannot be a victim until its bind is confirmed.
        if cluster.progressed_jobs and context.backlog.has_claimants:
            self._settled_at = None
        context.reporter.stale |= cluster.progressed_jobs
        for job in cluster.progressed_jobs if context.reservations.is_on else ():
            context.reservations.note(job)
        cluster.progressed_jobs.clear()
        for position, job in enumerate(in_order(cluster.changed_jobs, cluster.jobs), 1):
            context.refile(job)
            if position % JOBS_BETWEEN_PAUSES == 0:
                yield Pause()

    def _wake(self, context: Context) -> bool:
        """Wakes the jobs that are due another look, and says whether the actions have anything to do."""
        now = context.now
        if self._plugins_change_at <= now:
            context.cluster.reconsider_nodes()
        context.memory.wake_if_eased()
        is_due = min(self._next_audit, context.vacancies.next_deadline, context.call_again_at) <= now
        context.memory.set_audit(self._next_audit <= now)
        if self._next_audit <= now:
            self._next_audit = inf
        context.vacancies.expire(now)
        return is_due or not self._remembers or self._settled_at != context.cluster.version

    def _act(self, context: Context) -> Iterator[Decision]:
        context.call_again_at = inf
        self._brief_plugins(context)
        if context.policy.has_recovered:
            context.cluster.reconsider_nodes()
            context.cluster.changed_jobs.update(context.cluster.jobs.values())
        context.victim_books.begin()
        context.reservations.begin()
        try:
            yield from self._decide(context)
        finally:
            promises = context.promises.end()
        context.refile_changed()
        context.reporter.note_promises(promises)
        self._settled_at = context.cluster.version
        self._plugins_change_at = context.policy.next_change()
        if self._reports:
            yield from context.reporter.queue_statuses()

    def _decide(self, context: Context) -> Iterator[Decision]:
        contested = (yield from self._resume(context)) if _has_loose_ends(context) else set()
        for action in context.actions:
            yield from self._move_on_to(action.name)
            context.prepare_action()
            if action.claims:
                yield from reserve_before_claims(context, action)
            yield from action.run(context)
        yield from self._move_on_to(None)

        # What had to wait for the actions' outcome.
        context.prepare_action()
        if contested or _has_loose_ends(context):
            yield from context.holds.start(contested)
            yield from context.holds.clear_the_rest()
            yield from context.broken_gangs.release_overdue()

    def _resume(self, context: Context) -> Generator[Decision, None, set[Job]]:
        """Returns the held jobs whose room may yet be taken in this cycle."""
        # Settle what earlier cycles, or an earlier process, left under way.
        yield from context.victim_books.withdraw_disowned([action.name for action in context.actions])
        yield from context.broken_gangs.finish_evictions()
        yield from context.broken_gangs.spare_the_mended()
        context.prepare_action()

        # Give claimants their room back before anybody else sees it, and bind those whose victims have gone.
        yield from context.holds.restore()
        yield from plan_again(context)
        held = set(context.promises) if context.runs("allocate") else set()
        contested = challenged(context, held)
        yield from context.holds.start(held - contested)
        yield from context.broken_gangs.complete_the_cut_short()
        return contested

    def _move_on_to(self, step: str | None) -> Iterator[Pause]:
        yield Pause()
        self.step = step

    def _brief_plugins(self, context: Context) -> None:
        cluster = context.cluster
        overview = Overview(
            now=context.now,
            local_time=datetime.fromtimestamp(context.now, self._zone),
            total=cluster.nodes.total,
            used=cluster.nodes.used,
            held_outside_queues=cluster.held_outside_queues,
            nodes=cluster.view(Horizon.NOW),
            queues=[queue for _, queue in sorted(cluster.queues.items()) if queue.exists],
            awaited=context.commitments.awaited,
            budgets=cluster.budgets.values(),
            quotas=cluster.quotas.of,
            pods=cluster.neighbours.pods_with,
        )
        context.policy.begin(overview)
        self._has_shares = True

    def _next_deadline(self, context: Context) -> float:
        audits = self._reports and context.backlog
        self._next_audit = min(self._next_audit, context.now + AUDIT_EVERY) if audits else inf
        deadlines = [part.next_deadline for part in (context.cluster, context.vacancies, context.reporter)]
        if context.backlog:
            deadlines.append(context.commitments.next_deadline)
        return min(self._next_audit, self._plugins_change_at, context.call_again_at, *deadlines)


def _has_loose_ends(context: Context) -> bool:
    """Most cycles have no queued victim, held room or broken gang."""
    cluster = context.cluster
    return bool(
        cluster.evictions.queued or cluster.nominations or context.broken_gangs or context.holds.awaiting_slow_victims
    )
