"""The cycle, from its first phase to its last. Live runs, plans and simulations all come through here.

`Scheduler.cycle` catches up with what has changed, runs the phases, and reports. `Scheduler._run_phases` lists those
phases in the order in which they really run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from math import inf

from lahar.cluster import Cluster, Horizon, Job, Queue, Reason
from lahar.cluster.devices.view import DeviceView
from lahar.cluster.job import in_order
from lahar.cluster.moves import CONSOLIDATE
from lahar.cluster.usable import usable_total
from lahar.framework.policy import Policy, Share
from lahar.framework.views import Overview
from lahar.framework.wrapper import OnFailure
from lahar.scheduler.actions import BuiltInAction, allocate, early_preemption, moves, repair_gangs, resume, time_limits
from lahar.scheduler.actions.allocate import Allocate
from lahar.scheduler.actions.enqueue import Enqueue
from lahar.scheduler.actions.preempt import PreemptionAction
from lahar.scheduler.config.loader import Configuration, make_action
from lahar.scheduler.cycle import Cycle, Setup
from lahar.scheduler.inspection import Inspection
from lahar.scheduler.model.decisions import JOBS_BETWEEN_PAUSES, Decision, Pause, Placement, Sleep
from lahar.scheduler.model.work import Work
from lahar.scheduler.pending.audits import Audits
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.status import Reporter

OPENING = "opening"
"""The name of the part of a cycle that comes before its actions."""


class Scheduler:
    """Runs cycles on one cluster. It does no I/O and reads no clock, so the same input gives the same decisions."""

    def __init__(
        self,
        configuration: Configuration,
        *,
        zone: tzinfo | None = UTC,
        short_cuts: bool = True,
        reports: bool = True,
        on_plugin_failure: OnFailure | None = None,
    ) -> None:
        """Daily windows are in `zone`, and None stands for the process's own.

        Without `short_cuts`, no failure or forecast is remembered. Tests use that to show that none changes a decision.
        Unless it `reports`, it yields no status and holds no audit, so a job that waits costs no cycle each minute.
        Without `on_plugin_failure`, a plugin's exception ends the cycle and leaves the cluster unfit for another.
        """
        self.work = Work()
        self.step: str | None = None
        """`OPENING` or an action's name, while the cycle is in it. By this a driver with a clock can time them."""
        self._configuration, self._zone, self._on_plugin_failure = configuration, zone, on_plugin_failure
        self._short_cuts, self._reports = short_cuts, reports
        self._state: _State | None = None
        self._plugins_change_at = inf

    def cycle(self, cluster: Cluster, now: float) -> Iterator[Decision]:
        """Yields each decision as it is made, and `Sleep` last. Apply no event to the cluster until then."""
        self.step = OPENING
        state = self._state_for(cluster)
        cycle, reporter, progress = state.cycle, state.reporter, state.cycle.progress

        yield from self._catch_up(state, now)
        cycle.round.begin_cycle(cluster.version, now)
        if self._has_work(state):
            yield from self._decide(state)

        in_new_phase = reporter.settle_phases()
        for job in in_new_phase:
            cycle.refile(job)
        if self._reports:
            yield from reporter.job_statuses(now)
        else:
            reporter.drop_news()
        yield from _settle_history(cluster)

        # What this cycle did may clear the way for a job that it tried earlier.
        goes_on = bool(
            (in_new_phase or cycle.progress > progress or cycle.round.needs_another_cycle(cluster.version))
            and cycle.pending
        )
        if goes_on:
            state.settled_at = None
        deadline = self._next_deadline(state)
        yield Sleep(now if goes_on or cycle.pending.is_audit_under_way else deadline)

    def _run_phases(self, cycle: Cycle, actions: Sequence[BuiltInAction]) -> Iterator[Decision]:
        """Runs every phase of a cycle, in order.

        Three of them are marked, since they come earlier than the configuration says. They keep one rule: a lesser job
        never takes room that a greater one would get later in the same cycle. For the same reason `shuffle` and a
        user's action call `reserve_without_starting`, if they come before `allocate` and find something to do.
        """
        contested: set[Job] = set()
        # 1. Time limits, and what earlier cycles have begun, are settled before anybody else sees the room.
        if cycle.runs_of_jobs.near_limit or cycle.runs_of_jobs.overstaying or cycle.cluster.evictions.queued:
            yield from time_limits.enforce_time_limits(cycle)
        if cycle.has_unfinished_work:
            yield from resume.withdraw_disowned_evictions(cycle)
            yield from repair_gangs.finish_evictions(cycle)
            yield from repair_gangs.reprieve_mended_gangs(cycle)
            if cycle.now == cycle.timers.began and cycle.runs(CONSOLIDATE):
                moves.recover_moves(cycle)
            yield from resume.restore_nominations(cycle)
            yield from early_preemption.plan_lost_nominations_again(cycle)  # This is early.
            contested = early_preemption.contested_jobs(cycle)
            yield from resume.start_nominated_jobs(cycle, set(cycle.nominations) - contested)
            yield from repair_gangs.complete_gangs(cycle)

        # 2. The configured actions run.
        for position, action in enumerate(actions):
            yield from self._move_on_to(action.name, cycle)
            if _preempts_before_allocate(cycle, position):
                yield from allocate.reserve_before_preemption(cycle)  # This is early.
            if isinstance(action, Allocate):
                yield from action.run(cycle, preempts_early=_later_preemptions(cycle, position))  # This is early.
            else:
                yield from action.run(cycle)

        # 3. What had to wait for the actions' outcome is settled, unless some preemptors have yet to have their turns.
        yield from self._move_on_to(None, cycle)
        if cycle.has_unfinished_work and not cycle.round.is_cut_short:
            yield from resume.start_nominated_jobs(cycle, contested)
            yield from resume.clear_stale_nominations(cycle)
            yield from repair_gangs.release_gangs(cycle)

    def hurry(self) -> None:
        """Asks the cycle that is under way to end soon. The next goes on with the preemptors that it leaves."""
        if self._state:
            self._state.cycle.round.is_hurried = True

    def stand_by(self, cluster: Cluster, now: float) -> None:
        """Takes the place of a cycle while another process decides. It drops news that a first cycle will not need."""
        self._state = None
        self._advance(cluster, now)
        for job in cluster.changed_jobs:
            job.vacated = ()
        cluster.changed_jobs.clear()
        cluster.progressed_jobs.clear()

    def survey(self, cluster: Cluster, now: float) -> Iterator[Pause]:
        """Takes the place of a cycle: the plugins look at the cluster as it stands, and nothing is decided."""
        state = self._state_for(cluster)
        yield from self._catch_up(state, now)
        yield from _settle_history(cluster)
        state.cycle.wake_classes()
        self._brief_plugins(state)

    def inspect(self, cluster: Cluster) -> Inspection:
        """Returns a read-only view of what the scheduler knows of this cluster, as of the latest cycle or survey."""
        return Inspection(self._state_for(cluster).cycle)

    def reason_of(self, job: Job) -> Reason | None:
        """Returns why the job waits, as of the latest cycle."""
        return self._state.reporter.reason_of(job) if self._state else None

    def nominations(self) -> Iterator[Placement]:
        """Yields each pod that the latest cycle has promised a node, with that node."""
        return self._state.reporter.nominations() if self._state else iter(())

    def share_of(self, queue: Queue) -> Share | None:
        """Returns the queue's share, as of the latest cycle or survey."""
        if not (self._state and self._state.has_shares):
            return None
        cycle = self._state.cycle
        return cycle.policy.share_of(queue, cycle.cluster.nodes.total)

    def _state_for(self, cluster: Cluster) -> "_State":
        if self._state is None or self._state.cycle.cluster is not cluster:
            actions = [make_action(entry) for entry in self._configuration.actions]
            policy = Policy(self._configuration.tiers, self._on_plugin_failure)
            setup = Setup(
                actions=[action.name for action in actions],
                preemptions={each.name: each.rules(policy) for each in actions if isinstance(each, PreemptionAction)},
                ignored_resources=next((each.ignored_resources for each in actions if isinstance(each, Enqueue)), ()),
                evictions=self._configuration.evictions,
                short_cuts=self._short_cuts,
                reports=self._reports,
            )
            cycle = Cycle(cluster, policy, setup, self.work)
            self._state = _State(cycle, actions, Reporter(cycle), Audits(cycle.pending, self.work))
            cluster.changed_jobs.update(cluster.jobs.values())
        return self._state

    def _advance(self, cluster: Cluster, now: float) -> None:
        settings = self._configuration.evictions
        cluster.advance(now, settings.stuck_after, settings.max_grace)

    def _catch_up(self, state: "_State", now: float) -> Iterator[Pause]:
        """Lets the time pass, and files again the jobs that have changed."""
        cycle, cluster = state.cycle, state.cycle.cluster
        cycle.timers.advance(now)
        self._advance(cluster, now)
        cluster.history.advance(now)
        cycle.runs_of_jobs.advance()
        cycle.maintenance.advance()
        if cycle.admitted.advance(now):
            cluster.wake_waiting_jobs()

        # A pod cannot be a victim until its bind is confirmed, so that news can help a preemptor.
        if cluster.progressed_jobs and (
            cycle.pending.may_have_preemptors or (cycle.pending and cycle.runs(CONSOLIDATE))
        ):
            state.settled_at = None
        cycle.touched |= cluster.progressed_jobs
        if cycle.backfill.is_on:
            for job in cluster.progressed_jobs:
                cycle.backfill.note(job)
        cluster.progressed_jobs.clear()

        for position, job in enumerate(in_order(cluster.changed_jobs, cluster.jobs), 1):
            cycle.refile(job)
            if position % JOBS_BETWEEN_PAUSES == 0:
                yield Pause()
        if cluster.history.is_read:
            yield from _settle_history(cluster)
        if users := cluster.history.run_times.changed_users:
            cycle.pending.note_predictions(users)
            users.clear()

    def _has_work(self, state: "_State") -> bool:
        """Wakes the jobs that are due another look, and returns whether the phases could decide anything."""
        cycle, now = state.cycle, state.cycle.now
        if self._plugins_change_at <= now:
            cycle.cluster.reconsider_nodes()
        cycle.wake_classes()
        is_due = min(cycle.lost_members.next_deadline, cycle.timers.next) <= now
        if self._reports:
            is_due |= state.audits.begin_cycle(now, cycle.cluster.version, cycle.progress)
        cycle.lost_members.expire(now)
        has_news = is_due or not self._short_cuts or state.settled_at != cycle.cluster.version
        cycle.timers.news += has_news
        return has_news or cycle.timers.next_retry <= now

    def _decide(self, state: "_State") -> Iterator[Decision]:
        cycle, cluster = state.cycle, state.cycle.cluster
        self._brief_plugins(state)
        # What was answered on behalf of a plugin that had failed must not be remembered.
        if cycle.policy.has_recovered:
            cluster.reconsider_nodes()
            cluster.changed_jobs.update(cluster.jobs.values())
        cycle.begin()
        try:
            yield from self._run_phases(cycle, state.actions)
        except BaseException:
            # The cycle has been abandoned, perhaps half way through filing a job. The next files them all again.
            cluster.reconsider_jobs()
            raise
        finally:
            cycle.replacements.end()
            nominations = cycle.nominations.end()
        if cycle.search.steps.are_owed:
            cycle.timers.retry_at(cycle.now)
        cycle.refile_changed()
        state.reporter.note_nominations(nominations)
        state.settled_at = cluster.version
        self._plugins_change_at = cycle.policy.next_change()
        if self._reports:
            yield from state.reporter.queue_statuses()

    def _move_on_to(self, step: str | None, cycle: Cycle) -> Iterator[Pause]:
        yield Pause()
        self.step = step
        cycle.begin_phase()

    def _brief_plugins(self, state: "_State") -> None:
        cycle, cluster = state.cycle, state.cycle.cluster
        overview = Overview(
            now=cycle.now,
            local_time=datetime.fromtimestamp(cycle.now, self._zone),
            total=cluster.nodes.total,
            used=cluster.nodes.used,
            used_outside_queues=cluster.used_outside_queues,
            nodes=cluster.view(Horizon.NOW),
            queues=[queue for _, queue in sorted(cluster.queues.items()) if queue.exists],
            awaited=cycle.admitted.awaited,
            budgets=cluster.budgets,
            quotas=cluster.quotas.of,
            pods=cluster.neighbours.pods_with,
            leaving=cluster.nodes.terminating,
            usable=usable_total(
                cluster.nodes,
                cluster.view(Horizon.NOW),
                cluster.queues.values(),
                cycle.admitted.awaited,
                cycle.maintenance.under_way(),
            ),
            queueable=cluster.nodes.queueable,
            devices=DeviceView(cluster.devices, cluster.nodes),
            usage=cluster.history.current_usage,
            expected_runtime=cluster.history.expected_runtime,
        )
        cycle.policy.begin(overview)
        cluster.devices.choose_cards = cycle.placer.choose_cards if cycle.policy.card_chooser else None
        state.has_shares = True

    def _next_deadline(self, state: "_State") -> float:
        """Returns when the clock alone may next change a decision or a status."""
        cycle = state.cycle
        if self._reports:
            state.audits.end_cycle(cycle.now, cycle.cluster.version, cycle.progress)
        return min(
            state.audits.due,
            self._plugins_change_at,
            cycle.timers.next,
            cycle.timers.next_retry,
            cycle.cluster.next_deadline,
            cycle.lost_members.next_deadline,
            cycle.admitted.next_deadline if cycle.pending else inf,
            cycle.maintenance.next_deadline if cycle.pending else inf,
            cycle.runs_of_jobs.next_deadline(has_waiting_jobs=bool(cycle.pending)),
            state.reporter.next_deadline,
        )


@dataclass(slots=True)
class _State:
    """Holds what a scheduler builds for one cluster. A standby drops it, since it would go stale."""

    cycle: Cycle
    actions: Sequence[BuiltInAction]
    reporter: Reporter
    audits: Audits
    has_shares: bool = False
    """This says whether the plugins have seen the cluster yet."""
    settled_at: int | None = None
    """The cluster's version, if to run the phases on it again would change nothing."""


def _settle_history(cluster: Cluster) -> Iterator[Pause]:
    for position, _ in enumerate(cluster.history.settle(), 1):
        if position % JOBS_BETWEEN_PAUSES == 0:
            yield Pause()


def _preempts_before_allocate(cycle: Cycle, position: int) -> bool:
    """Returns whether this is the first action that preempts, and `allocate` has yet to come."""
    actions, preemptions = cycle.setup.actions, cycle.setup.preemptions
    if actions[position] not in preemptions or cycle.has_allocated:
        return False
    return "allocate" in actions and preemptions.keys().isdisjoint(actions[:position])


def _later_preemptions(cycle: Cycle, position: int) -> list[PreemptionRules]:
    return [rules for rules in cycle.preemptions_that_are_on() if rules.action in cycle.setup.actions[position:]]
