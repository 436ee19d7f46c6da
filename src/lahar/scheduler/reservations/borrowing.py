"""Jobs larger than their queues' shares. While other queues are busy, shares alone would keep them out for ever."""

from math import inf
from typing import TYPE_CHECKING

from lahar.cluster import Job, Queue
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.model.need import Need
from lahar.scheduler.pending.job_class import Stage
from lahar.scheduler.reservations.timeline import is_service

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context


class Oversized:
    """One that is overdue gets a turn, as if it were within its share. Between two turns, shares rule for as long."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._overdue: set[Job] = set()
        self._running: Job | None = None
        self._last_turn_ended = -inf

    def begin(self) -> None:
        self._overdue.clear()
        if self._running and not self._running.allocated:
            self._running, self._last_turn_ended = None, self._context.now

    def note_start(self, job: Job) -> None:
        if job in self._overdue:
            self._running = job

    def has_turn(self, job: Job, queue: Queue, request: Resources) -> bool:
        context = self._context
        if self._running or job.allocated or not (shares := self._shares_exceeded(queue, request)):
            return False
        # A share can be nothing only because the job's own demand does not count until it is admitted.
        if not (all(shares) or job.phase is Phase.PENDING) or self._would_be_reclaimed(queue):
            return False
        waits = (plugin.reservation_patience() for plugin in context.policy.reservers if plugin.reserves(job))
        if context.now < (due := max(job.created, self._last_turn_ended) + min(waits, default=inf)):
            context.call_again(due)
            return False
        if any(map(is_service, job.pods)):
            return False
        if all(shares):
            self._overdue.add(job)
        return True

    def is_crowded_out(self, job: Job, queue: Queue, request: Resources) -> bool:
        """Whether it has no turn, and is larger than what is left once others' waiting jobs have their shares."""
        if not self._shares_exceeded(queue, request) or self.has_turn(job, queue, request):
            return False
        context, policy = self._context, self._context.policy
        left = {name: policy.overview.total[name] for name in request if name != PODS}
        unclaimed: dict[Queue, dict[str, int]] = {}
        for job_class in context.backlog.waiting(Stage.ORDINARY, Stage.ADMISSION):
            if (
                job_class.queue is queue
                or job_class.queue.spec.priority < queue.spec.priority
                or not job_class.queue.is_open
            ):
                continue
            if job_class.queue not in unclaimed:
                unclaimed[job_class.queue] = dict(policy.deserved(job_class.queue) or {})
            share = unclaimed[job_class.queue]
            asked = job_class.need.least if job_class.need else job_class.any_job.min_resources or NOTHING
            claims = {name: min(share.get(name, 0), asked[name] * len(job_class.jobs)) for name in left}
            if any(claims.values()) and self._could_ever_fit(job_class.need, asked):
                for name, amount in claims.items():
                    left[name], share[name] = left[name] - amount, share.get(name, 0) - amount
                if any(request[name] > amount for name, amount in left.items()):
                    return True
        return False

    def _shares_exceeded(self, queue: Queue, request: Resources) -> list[int]:
        deserved = self._context.policy.deserved(queue) or {}
        return [share for name, share in deserved.items() if name != PODS and request[name] > share]

    def _would_be_reclaimed(self, queue: Queue) -> bool:
        """Then the cluster would be drained for nothing."""
        return queue.spec.reclaimable and self._context.reclaims

    def _could_ever_fit(self, need: Need | None, asked: Resources) -> bool:
        placer = self._context.placer
        if need is None:
            return not asked.beyond(self._context.cluster.nodes.total)
        return placer.could_hold(need, {shape: placer.room_when_empty(shape) for shape in need.shapes})
