"""Reads a reason for what is short."""

from lahar.cluster import Reason
from lahar.plugins.overcommit import ClusterFull
from lahar.plugins.proportion import Overused
from lahar.plugins.queue_limits import QueueLimit
from lahar.scheduler.reasons import CLUSTER_FULL, NoNodeFits, OverShare, Unhelped


def cause_of(reason: Reason) -> Reason:
    """The reason without what has been added to it."""
    return cause_of(reason.why) if isinstance(reason, Unhelped | OverShare) else reason


def is_about_room(reason: Reason) -> bool:
    """Whether it would pass if other queues held less of the cluster."""
    return reason.code in (NoNodeFits.code, CLUSTER_FULL, Overused.code)


def short_resources(reason: Reason) -> list[str]:
    """The one that rules out the most comes first."""
    cause = cause_of(reason)
    if isinstance(cause, NoNodeFits):
        return [each.cause for each in cause.obstacles if each.most_free is not None]
    return [cause.resource] if isinstance(cause, QueueLimit | ClusterFull) else []


def without_numbers(reason: Reason) -> tuple[object, ...]:
    """Equal for two reasons that tell of the same obstacle."""
    cause = cause_of(reason)
    return (reason.code, *(getattr(cause, field, None) for field in ("queue", "quota", "resource", "source")))
