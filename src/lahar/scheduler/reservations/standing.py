"""How jobs of different queues compare when they want the same room."""

from typing import TYPE_CHECKING, NamedTuple

from lahar.cluster import Job
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.pending.job_class import JobClass

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context


class Standing(NamedTuple):
    """Lower goes first, and is not held back for a higher."""

    queue_rank: int
    is_loan: bool
    job_rank: int


def standing_of(context: "Context", job: Job, job_class: JobClass, request: Resources) -> Standing:
    queue, deserved = job_class.queue, context.policy.deserved(job_class.queue)
    is_loan = deserved is not None and (
        not any(deserved.values())
        or any(
            name != PODS and name in deserved and queue.allocated[name] + request[name] > deserved[name]
            for name in request
        )
    )
    is_loan = is_loan and not context.reservations.oversized.has_turn(job, queue, request)
    return Standing(-queue.spec.priority, is_loan, -job_class.priority)
