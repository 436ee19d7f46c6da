"""Reads a reason for what is short."""

from lahar.cluster import Reason
from lahar.cluster.reason import CLUSTER_FULL
from lahar.plugins.common.queue_limits import QueueLimit
from lahar.plugins.overcommit import ClusterFull
from lahar.plugins.resourcequota import QuotaExceeded
from lahar.scheduler.model.reasons import NoNodeFits, OverShare


def cause_of(reason: Reason) -> Reason:
    """The reason without what has been wrapped around it."""
    inner = getattr(reason, "why", None)
    return cause_of(inner) if isinstance(inner, Reason) else reason


def is_about_room(reason: Reason) -> bool:
    """Whether it would pass if other queues held less of the cluster."""
    return isinstance(cause_of(reason), NoNodeFits) or reason.code in (CLUSTER_FULL, OverShare.code)


def short_resources(reason: Reason) -> list[str]:
    """The one that rules out the most comes first."""
    match cause_of(reason):
        case NoNodeFits(obstacles=obstacles):
            return [each.cause for each in obstacles if each.most_free is not None]
        case QueueLimit(resource=resource) | ClusterFull(resource=resource) | QuotaExceeded(key=resource):
            return [resource]
    return []


def without_numbers(reason: Reason) -> tuple[object, ...]:
    """Equal for two reasons that tell of the same obstacle."""
    cause = cause_of(reason)
    return (type(cause), *(getattr(cause, field, None) for field in ("queue", "resource", "source", "quota", "key")))
