"""How jobs of different queues compare when they want the same room."""

from collections.abc import Mapping
from typing import NamedTuple

from lahar.cluster import Queue
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.policy import Policy
from lahar.scheduler.twins import Twins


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


def is_crowded_out(policy: Policy, queue: Queue, request: Resources) -> bool:
    """Whether the job is larger than its queue's share, and than what is left once others' waiting jobs have theirs."""
    if not _exceeds(request, policy.deserved(queue) or {}):
        return False
    left = {name: policy.overview.total[name] for name in request}
    for other in policy.overview.queues:
        deserved = (other is not queue and policy.deserved(other)) or {}
        for name in left:
            left[name] -= min(deserved.get(name, 0), other.demand[name] - other.allocated[name])
    return _exceeds(request, left)


def _exceeds(amounts: Resources, limits: Mapping[str, int]) -> bool:
    return any(name != PODS and name in limits and amount > limits[name] for name, amount in amounts.items())
