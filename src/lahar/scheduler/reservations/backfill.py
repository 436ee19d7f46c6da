"""The reservations of one cycle, and the test that every later job must pass."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING

from lahar.cluster import Horizon, Job, Pod, Reason
from lahar.framework.answers import SortKey
from lahar.objects.volcano import RUNTIME_ANNOTATION
from lahar.scheduler.model.need import Need
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.attempt import QueueCheck
from lahar.scheduler.placement.placer import NodeMask
from lahar.scheduler.placement.search import Found
from lahar.scheduler.reservations.borrowing import Oversized
from lahar.scheduler.reservations.planner import Planner
from lahar.scheduler.reservations.reasons import HeldBack, Reserved
from lahar.scheduler.reservations.reservation import Reservation
from lahar.scheduler.reservations.simulation import assignments_of
from lahar.scheduler.reservations.standing import standing_of
from lahar.scheduler.reservations.timeline import Timeline
from lahar.scheduler.reservations.unborn import Unborn

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context

_MOVES_TRIED = 4
"""In a cycle, so many rehearsals may fail to find a reserved job other seats."""


class Reservations:
    """Made afresh in each cycle. Unless a plugin reserves, it stays empty and keeps no books."""

    def __init__(self, context: "Context") -> None:
        self.is_on = bool(context.policy.reservers)
        self.unborn = Unborn(knows_network=context.policy.network is not None)
        self.oversized = Oversized(context)
        self._context = context
        self._timeline = Timeline(context.cluster)
        self._planner = Planner(context, self._timeline)
        self._made: list[Reservation] = []
        self._moves_left = _MOVES_TRIED
        self._keys: dict[Job, SortKey] = {}
        self._keys_as_of = -1
        self._ends: dict[Job, float] = {}
        self._most_pods: dict[Hashable, float] = {}
        self._verdicts: dict[Hashable, tuple[Reservation, bool]] = {}
        """Who holds back twins that outlast the same reservations, and whether by its queue's limit."""

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._made)

    def __len__(self) -> int:
        return len(self._made)

    def note(self, job: Job) -> None:
        """The job has changed."""
        if self.is_on:
            self._timeline.note(job)
            self.unborn.note(job)
            self._keys.pop(job, None)

    def begin(self) -> None:
        if self.is_on:
            context = self._context
            self._timeline.begin(context.now)
            self.oversized.begin()
            self._moves_left = _MOVES_TRIED
            self._ends.clear()
            if self._keys_as_of != context.cluster.nodes.version or not context.memory.is_on:
                self._keys_as_of, self._keys = context.cluster.nodes.version, {}
            self.clear()

    def line_order(self, job: Job) -> SortKey:
        """Kept between cycles, as the line can be thousands long."""
        if job.allocated or (key := self._keys.get(job)) is None:
            key = self._context.policy.line_order(job)
            if self._context.policy.is_order_steady and not job.allocated:
                self._keys[job] = key
        return key

    def clear(self) -> None:
        self._made = []
        self._verdicts.clear()
        self._most_pods.clear()

    def plan(self, job: Job, job_class: JobClass, need: Need) -> Reservation | None:
        for changed in (*self._context.promises, *self._context.cluster.changed_jobs):
            self._timeline.note(changed)
        planned = self._planner.plan(job, job_class, need, self._made)
        self._context.call_again(self._timeline.next_overrun if planned else inf)
        return planned

    def add(self, reservation: Reservation) -> None:
        for earlier in self._made if reservation.nodes else ():
            if earlier.nodes:
                earlier.nodes.pin()
        self._made.append(reservation)

    def renew(self) -> None:
        """Pods that were expected to leave later have been evicted."""
        waiting = [each for each in self._made if each.job in each.job_class.jobs]
        self.clear()
        for each in waiting:
            if planned := self.plan(each.job, each.job_class, each.need):
                self.add(planned)

    def tell(self, held_back: Mapping[Job, HeldBack]) -> None:
        """Gives these jobs, and those that have reserved, their reasons."""
        backlog, now = self._context.backlog, self._context.now
        told = backlog.own_reasons
        reasons: dict[Job, Reason] = {job: why.or_as_told(told.get(job)) for job, why in held_back.items()}
        for each in self._made:
            if why := reasons.get(each.job) or each.job_class.reason:
                reasons[each.job] = Reserved(why, each.start if each.start > now else -inf, bool(each.nodes))
        backlog.single_out(reasons)
        # Admission goes by who is held back.
        if _held(reasons) != _held(told) and backlog.waiting(Stage.ADMISSION):
            self._context.call_again(now)

    def note_placed(self, job: Job, pods: Sequence[Pod]) -> None:
        if self._made:
            self._made = [each for each in self._made if each.job is not job]
            if in_time := [each for each in self._made if self._end(job) <= each.start < inf]:
                assignments = assignments_of(self._context.cluster, pods)
                for each in in_time:
                    each.let_pass(job, pods, assignments)

    def search(
        self, job: Job, job_class: JobClass, need: Need, refuse: QueueCheck, masks: Sequence[NodeMask]
    ) -> Found | Reason:
        """The ordinary search, for a job that must not delay those who have reserved."""
        search = self._context.search
        if not (self._made and (outlasted := self._outlasted(job, job_class, need))) or refuse(need.least):
            return search.run(self._context.backlog.pending_pods(job), need, refuse, masks)

        def run(more: Sequence[NodeMask] = ()) -> Found | Reason:
            return search.run(self._context.backlog.pending_pods(job), need, refuse, [*masks, *more])

        key = (job_class, need, *outlasted)
        if key not in self._verdicts:
            if search.lacks_room(need, masks):
                return run()
            outcome = self._count_against(need, masks, outlasted) or self._search_around(need, run, outlasted)
            if isinstance(outcome, Found | Reason):
                return outcome
            self._verdicts[key] = outcome
        return self._held_back(job, *self._verdicts[key])

    def that_bind_claim(self, job: Job, job_class: JobClass) -> list[Reservation]:
        """Those whose nodes the job may not gain by evictions."""
        outlasted = self._outlasted(job, job_class, job_class.claim) if self._made and job_class.claim else ()
        return [each for each in outlasted if each.nodes]

    def fences_for_move(self, job: Job, job_class: JobClass, need: Need) -> list[NodeMask]:
        outlasted = self._outlasted(job, job_class, need)
        return [each.nodes.node_mask(each.cause, need.shapes) for each in outlasted if each.nodes]

    def _outlasted(self, job: Job, job_class: JobClass, need: Need) -> list[Reservation]:
        """The reservations that bind the job, and that start before it would end."""
        outlasted = []
        for each in self._made:
            if each.job is job:
                break
            is_in_time = self._end(job) <= each.start < inf
            if not (is_in_time or self._is_ahead(job, job_class, need, each) or each.waits_for(job)):
                outlasted.append(each)
        return outlasted

    def _is_ahead(self, job: Job, job_class: JobClass, need: Need, of: Reservation) -> bool:
        context, policy = self._context, self._context.policy
        # What a tenant writes on its own job must not cost other tenants their places in line.
        if job.namespace != of.job.namespace and job.created < of.job.created and job.priority >= of.job.priority:
            sponsors = [plugin for plugin in policy.reservers if plugin.reserves(of.job)]
            if all(plugin.reserves_on_request(of.job) for plugin in sponsors):
                return True
        if job_class.queue is of.job_class.queue:
            return job.priority > of.job.priority and bool(policy.line_order(job) < policy.line_order(of.job))
        return standing_of(context, job, job_class, need.least) < standing_of(
            context, of.job, of.job_class, of.need.least
        )

    def _end(self, job: Job) -> float:
        """When pods that it is given now will have left."""
        if job not in self._ends:
            now = self._context.now
            started = min(job.started, now) if job.spec.runtime and job.ready() else now
            end = started + (job.runtime or inf)
            self._ends[job] = end if end > now else inf
        return self._ends[job]

    def _count_against(
        self, need: Need, masks: Sequence[NodeMask], outlasted: Sequence[Reservation]
    ) -> tuple[Reservation, bool] | None:
        """A short cut for the usual case, in which counts show both that the job fits and that it must not start."""
        context, shape = self._context, need.pod_sets[0].shape
        if masks or context.cluster.nodes.leaving or not context.search.is_a_count(need):
            return None
        for each in outlasted:
            key = (each, shape, context.cluster.nodes.position)
            if each.nodes and key not in self._most_pods:
                self._most_pods[key] = each.nodes.most_pods(shape, context.placer.room(shape, Horizon.LATER))
            if self._most_pods.get(key, inf) < need.size:
                return each, False
        return None

    def _search_around(
        self, need: Need, run: Callable[[Sequence[NodeMask]], Found | Reason], outlasted: Sequence[Reservation]
    ) -> Found | Reason | tuple[Reservation, bool]:
        before = [each.check() if each.start == inf else None for each in outlasted]
        found = run([each.nodes.node_mask(each.cause, need.shapes) for each in outlasted if each.nodes])
        if not isinstance(found, Found):
            # Without the fences we learn whether they are to blame, and the reserved job may be able to move.
            found = run(())
        if not isinstance(found, Found):
            return found
        taken = assignments_of(self._context.cluster, found.trial.pods)
        for each, check in zip(outlasted, before, strict=True):
            is_allowed = each.is_allowed(check)
            has_nodes = not each.nodes or each.nodes.stands(taken) or (is_allowed and self._moves(each))
            if not (is_allowed and has_nodes):
                found.trial.undo()
                return each, has_nodes
        return found

    def _moves(self, reservation: Reservation) -> bool:
        if not (self._moves_left and reservation.nodes and reservation.nodes.can_move):
            return False
        has_moved = reservation.nodes.move()
        self._moves_left -= not has_moved
        return has_moved

    def _held_back(self, job: Job, by: Reservation, is_by_limit: bool) -> HeldBack:
        now, queue = self._context.now, by.job_class.queue.name if is_by_limit else ""
        stated = (job.runtime, job.annotations.get(RUNTIME_ANNOTATION))
        return HeldBack(by.job.mention, by.start if by.start > now else -inf, queue, *stated, now)


def _held(reasons: Mapping[Job, Reason]) -> dict[Job, float]:
    return {job: why.until for job, why in reasons.items() if isinstance(why, HeldBack)}
