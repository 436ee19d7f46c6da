"""The line in which jobs start or reserve, before `allocate` lets the rest fill the gaps."""

from collections.abc import Callable, Generator, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from math import inf
from operator import itemgetter

from lahar.cluster import Job, Queue
from lahar.framework.answers import SortKey
from lahar.framework.plugin import Plugin
from lahar.objects.resources import NOTHING
from lahar.objects.volcano import Phase
from lahar.scheduler.actions.enqueue import Enqueue
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision, Pause
from lahar.scheduler.model.placeholders import placeholder_needs
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.reservations.reservation import Reservation
from lahar.scheduler.reservations.standing import standing_of
from lahar.scheduler.reservations.unborn import lacks_pods

_Place = tuple[SortKey, Job, JobClass]
Turn = Callable[[Job, JobClass], Generator[Decision, None, bool]]
"""Tries to start a job's next step, and says whether it need wait no longer."""


class Line:
    """Each queue's jobs keep their order. Of the queues' first jobs, those within a share go before borrowers.

    Equals go by their own order and not by their queues', which changes with every pod: a job that lost the lead
    now and then would lose all that had been kept for it.
    """

    def __init__(
        self,
        context: Context,
        turn: Turn,
        *,
        matters: Callable[[], bool] = lambda: True,
        is_futile: Callable[[JobClass], bool] = lambda _: False,
    ) -> None:
        """Whether any reservation still `matters` in this cycle, and whether one for these twins `is_futile`."""
        self._context, self._policy, self._turn = context, context.policy, turn
        self._matters, self._is_futile = matters, is_futile
        self._book = context.reservations
        self._enqueue = next((action for action in context.actions if isinstance(action, Enqueue)), None)
        self._slots = {plugin: plugin.reservation_depth() for plugin in context.policy.reservers}
        self._hopeless: set[JobClass] = set()
        self._lines = self._line_up() if matters() else {}

    def serve(self) -> Iterator[Decision]:
        self._book.clear()
        queues = [(self._rank(queue), queue) for queue in self._lines]
        heapify(queues)
        while queues and max(self._slots.values()) > 0:
            queue = queues[0][1]
            _, job, job_class = heappop(self._lines[queue])
            if job_class not in self._hopeless:
                yield from self._serve(job, job_class)
            if not self._lines[queue]:
                heappop(queues)
            elif self._policy.queues_interact:
                queues = sorted((self._rank(each), each) for _, each in queues)
            elif len(queues) > 1:
                heapreplace(queues, (self._rank(queue), queue))

    def _line_up(self) -> dict[Queue, list[_Place]]:
        """Each queue's jobs, as far as the last that may reserve."""
        backlog, order = self._context.backlog, self._book.line_order
        waiting = [
            (job, job_class) for job_class in backlog.waiting(Stage.ORDINARY, Stage.ADMISSION) for job in job_class.jobs
        ]
        waiting += [(job, _without_pods(job)) for job in self._book.unborn.awaited(self._context.now)]
        by_queue: dict[Queue, list[tuple[Job, JobClass]]] = {}
        for each in waiting:
            by_queue.setdefault(each[1].queue, []).append(each)
        lines = {}
        for queue, jobs in by_queue.items():
            if any(self._may_reserve(job) for job, _ in jobs):
                line = lines[queue] = sorted(
                    [(order(job), job, job_class) for job, job_class in jobs], key=itemgetter(0)
                )
                while line and not self._may_reserve(line[-1][1]):
                    line.pop()
        return {queue: line for queue, line in lines.items() if line}

    def _may_reserve(self, job: Job) -> bool:
        return any(plugin.reserves(job) for plugin in self._slots)

    def _rank(self, queue: Queue) -> SortKey:
        order, job, job_class = self._lines[queue][0]
        if len(self._lines) == 1:
            return order
        request = job_class.need.least if job_class.need else job.min_resources or NOTHING
        standing = standing_of(self._context, job, job_class, request)
        # A plugin that orders queues and gives them no shares is all that says what is fair.
        fairness = self._policy.queue_order(queue)[:-2] if self._policy.deserved(queue) is None else ()
        return (standing.queue_rank, standing.is_loan, fairness, order)

    def _serve(self, job: Job, job_class: JobClass) -> Iterator[Decision]:
        context = self._context
        if job not in job_class.jobs:
            return
        if job_class.stage is Stage.ORDINARY and (yield from self._turn(job, job_class)):
            self._line_up_again(job)
        elif not self._matters():
            self._slots = dict.fromkeys(self._slots, 0)
        elif (plugin := self._sponsor(job, job_class)) and (reservation := self._plan(job, job_class)):
            if job.phase is Phase.PENDING:
                context.admit(job, job_class)
                if context.backlog.class_of(job, Stage.ORDINARY):
                    self._line_up_again(job)
                    return
            self._keep(reservation, plugin)
        yield Pause()

    def _line_up_again(self, job: Job) -> None:
        if job_class := self._context.backlog.class_of(job, Stage.ORDINARY):
            heappush(self._lines[job_class.queue], (self._policy.line_order(job), job, job_class))

    def _sponsor(self, job: Job, job_class: JobClass) -> Plugin | None:
        """Pods beyond a job's minimum never reserve."""
        if (job.allocated and not self._context.backlog.lacks_minimum(job)) or self._is_futile(job_class):
            return None
        return next((plugin for plugin, left in self._slots.items() if left > 0 and plugin.reserves(job)), None)

    def _plan(self, job: Job, job_class: JobClass) -> Reservation | None:
        context, enqueue, needs = self._context, self._enqueue, [job_class.need] if job_class.need else []
        if not needs and job.min_resources and lacks_pods(job):
            needs = placeholder_needs(context.cluster, job, enqueue.asked(job) if enqueue else job.min_resources)
        is_admissible = job.phase is not Phase.PENDING or (enqueue and enqueue.would_admit_when_idle(context, job))
        plans = (self._book.plan(job, job_class, need) for need in needs if is_admissible and not need.is_best_effort)
        planned = next(filter(None, plans), None)
        # A job without pods that could start now is for `enqueue` and its controller to bring on.
        if planned and (job_class.need or planned.start > -inf):
            return planned
        if not job.allocated and (job_class.need or lacks_pods(job)):
            self._hopeless.add(job_class)
        return None

    def _keep(self, reservation: Reservation, plugin: Plugin) -> None:
        self._book.add(reservation)
        self._context.call_again(self._book.unborn.deadline(reservation.job))
        if reservation.nodes:
            self._slots[plugin] -= 1
        else:
            # A queue at its limit always has a job waiting, and must not use up the other queues' reservations.
            self._lines[reservation.job_class.queue].clear()


def _without_pods(job: Job) -> JobClass:
    assert job.queue
    return JobClass(job, Stage.ADMISSION, job.queue, job.priority, None, jobs={job: None})


def reserve_without_starting(context: Context) -> Iterator[Decision]:
    """Goes through the line for an action that comes before `allocate`, when nothing is reserved yet."""

    def passing(job: Job, job_class: JobClass) -> Generator[Decision, None, bool]:
        yield from ()
        return False

    return Line(context, passing).serve()
