"""The line in which jobs start or reserve, before `allocate` lets the rest fill the gaps."""

from collections.abc import Callable, Generator, Iterator, Sequence
from math import inf
from operator import itemgetter

from lahar.cluster import Job, Queue
from lahar.framework.answers import SortKey
from lahar.framework.plugin import Plugin
from lahar.objects.resources import NOTHING
from lahar.objects.volcano import Phase
from lahar.scheduler.actions.loop import JobLoop, Order, Reranking
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.decisions import Decision, Pause
from lahar.scheduler.model.pending_pods import placeholder_needs
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.lines import Turn, lines_of
from lahar.scheduler.reservations.backfill import awaits_pods
from lahar.scheduler.reservations.planner import Reservation

TryToStart = Callable[[Job, JobClass], Generator[Decision, None, bool]]
"""Tries to start a job's next step, and returns whether the job need wait no longer."""


class ReservingLine:
    """One pass through the line. It ends when the plugins' reservations are all made.

    Each queue's jobs keep their order. Of the queues' first jobs, those within a share go before borrowers. Equals go
    by their own order and not by their queues', which changes with every pod: a job that lost the lead now and then
    would lose all that had been kept for it.
    """

    def __init__(
        self,
        cycle: Cycle,
        try_to_start: TryToStart | None,
        *,
        matters: Callable[[], bool] = lambda: True,
        may_not_reserve: Callable[[JobClass], bool] = lambda _: False,
    ) -> None:
        """Without `try_to_start`, jobs only reserve. The pass ends early once no reservation `matters`."""
        policy = cycle.policy
        self._cycle, self._policy, self._try_to_start = cycle, policy, try_to_start
        self._matters, self._may_not_reserve = matters, may_not_reserve
        self._slots = {plugin: plugin.reservation_depth() for plugin in policy.reservers}
        """This says how many more jobs each plugin lets reserve."""
        self._hopeless: set[JobClass] = set()
        reranking = Reranking.EVERY_QUEUE if policy.queues_interact else Reranking.OWN_QUEUE
        order = Order(
            policy.line_order, self._rank, reranking, goes_by_first_job=True, by_user=policy.line_order_by_user
        )
        self._loop = JobLoop(order, self._line_up() if matters() else {}, self._hopeless)

    def serve(self) -> Iterator[Decision]:
        self._cycle.clear_reservations()
        if not self._has_slots():
            return
        for job, job_class in self._loop:
            yield from self._serve(job, job_class)
            if not self._has_slots():
                return

    def _line_up(self) -> dict[Queue, Sequence[Turn]]:
        """Returns each queue's jobs, as far as the last that may reserve."""
        lines = dict(self._cycle.pending.reserving_lines())
        without_pods = [JobClass.of_one(job, Stage.ADMISSION) for job in self._cycle.backfill.jobs_awaiting_pods()]
        for queue, more in lines_of(without_pods, self._policy.line_order).items():
            lines[queue] = sorted([*lines.get(queue, ()), *more], key=itemgetter(0))
        # Where users are ranked, the last job of this order need not be the last to get its turn.
        if not self._policy.line_order_by_user:
            for queue, line in lines.items():
                end = next((end for end in range(len(line), 0, -1) if self._may_reserve(line[end - 1].job)), 0)
                lines[queue] = line[:end]
        return lines

    def _rank(self, queue: Queue, first: Turn) -> SortKey:
        key, job, job_class = first
        request = job_class.need.least if job_class.need else job.min_resources or NOTHING
        rank = self._cycle.borrowing.rank(job, job_class, request)
        # If a plugin orders the queues and gives them no shares, that order is all that says what is fair.
        fairness = self._policy.queue_order(queue)[:-2] if self._policy.deserved(queue) is None else ()
        return (rank.queue, rank.is_borrowing, fairness, key)

    def _serve(self, job: Job, job_class: JobClass) -> Iterator[Decision]:
        can_start = job_class.stage is Stage.ORDINARY
        if can_start and self._try_to_start and (yield from self._try_to_start(job, job_class)):
            self._line_up_again(job)
        elif not self._matters():
            self._slots = dict.fromkeys(self._slots, 0)
        elif (plugin := self._sponsor(job, job_class)) and (reservation := self._plan(job, job_class)):
            # A job that is to reserve is admitted. If it has its pods, it first gets a turn in which to start.
            if job.phase is Phase.PENDING:
                self._cycle.admit(job, job_class)
                if self._line_up_again(job):
                    return
            self._keep(reservation, plugin)
        yield Pause()

    def _line_up_again(self, job: Job) -> bool:
        if job_class := self._cycle.pending.class_of(job, Stage.ORDINARY):
            self._loop.add(job, job_class)
        return job_class is not None

    def _sponsor(self, job: Job, job_class: JobClass) -> Plugin | None:
        """Returns a plugin that lets the job reserve and has a slot left. Pods beyond a minimum never reserve."""
        if (job.allocated and not self._cycle.pending.lacks_minimum(job)) or self._may_not_reserve(job_class):
            return None
        return next((plugin for plugin, left in self._slots.items() if left > 0 and plugin.reserves(job)), None)

    def _plan(self, job: Job, job_class: JobClass) -> Reservation | None:
        cycle, needs = self._cycle, [job_class.need] if job_class.need else []
        if not needs and job.min_resources and awaits_pods(job):
            needs = placeholder_needs(cycle.cluster, job, cycle.admitted.asked(job))
        if job.phase is Phase.PENDING and not (cycle.runs("enqueue") and cycle.admitted.would_admit_when_idle(job)):
            needs = []
        plans = (cycle.plan_reservation(job, job_class, need) for need in needs if not need.is_best_effort)
        planned = next(filter(None, plans), None)
        # A job without pods that could start now needs no reservation. `enqueue` and its controller will bring it on.
        if planned and (job_class.need or planned.start > -inf):
            return planned
        if not job.allocated and (job_class.need or awaits_pods(job)):
            self._hopeless.add(job_class)
        return None

    def _keep(self, reservation: Reservation, plugin: Plugin) -> None:
        self._cycle.reserve(reservation)
        if reservation.nodes:
            self._slots[plugin] -= 1
        else:
            # A queue at its limit always has a job waiting, and must not use up the other queues' reservations.
            self._loop.end_queue(reservation.job_class.queue)

    def _may_reserve(self, job: Job) -> bool:
        return any(plugin.reserves(job) for plugin in self._slots)

    def _has_slots(self) -> bool:
        return max(self._slots.values()) > 0


def reserve_without_starting(cycle: Cycle) -> Iterator[Decision]:
    """Makes the reservations for an action that comes before `allocate`, and that must keep to them."""
    if cycle.backfill.is_on and not cycle.has_allocated:
        yield from ReservingLine(cycle, None).serve()
