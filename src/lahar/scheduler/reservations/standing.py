"""How jobs of different queues compare when they want the same room."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from lahar.cluster import Queue
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.policy import Policy
from lahar.scheduler.twins import Lane, Twins

if TYPE_CHECKING:
    from lahar.scheduler.context import Context


class Standing(NamedTuple):
    """Lower goes first, and is not held back for a higher."""

    queue_rank: int
    is_loan: bool
    job_rank: int


def standing_of(policy: Policy, twins: Twins, request: Resources) -> Standing:
    queue, deserved = twins.queue, policy.deserved(twins.queue)
    after = request + {name: queue.allocated[name] for name in request}
    is_loan = deserved is not None and (not any(deserved.values()) or _exceeds(after, deserved))
    return Standing(-queue.spec.priority, is_loan, -twins.priority)


def is_crowded_out(context: "Context", queue: Queue, request: Resources) -> bool:
    """Whether the job is larger than its queue's share, and than what is left once others' waiting jobs have theirs."""
    policy = context.policy
    if not _exceeds(request, policy.deserved(queue) or {}):
        return False
    left = {name: policy.overview.total[name] for name in request}
    unclaimed: dict[Queue, dict[str, int]] = {}
    for twins in context.backlog.waiting(Lane.ORDINARY, Lane.ADMISSION):
        if twins.queue is queue or twins.queue.spec.priority < queue.spec.priority or not twins.queue.is_open:
            continue
        if twins.queue not in unclaimed:
            unclaimed[twins.queue] = dict(policy.deserved(twins.queue) or {})
        share, asked = (
            unclaimed[twins.queue],
            twins.need.least if twins.need else twins.any_job.min_resources or NOTHING,
        )
        claims = {name: min(share.get(name, 0), asked[name] * len(twins.jobs)) for name in request if name != PODS}
        if any(claims.values()) and _could_ever_fit(context, twins, asked):
            for name, amount in claims.items():
                left[name], share[name] = left[name] - amount, share.get(name, 0) - amount
            if _exceeds(request, left):
                return True
    return False


def _could_ever_fit(context: "Context", twins: Twins, asked: Resources) -> bool:
    if (need := twins.need) is None:
        return not asked.beyond(context.cluster.nodes.total)
    return context.placer.could_hold(need, {shape: context.placer.room_when_empty(shape) for shape in need.shapes})


def _exceeds(amounts: Resources, limits: Mapping[str, int]) -> bool:
    return any(name != PODS and name in limits and amount > limits[name] for name, amount in amounts.items())
