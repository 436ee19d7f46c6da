"""Reads a reason for what is short."""

from lahar.cluster import Reason
from lahar.cluster.reason import CLUSTER_FULL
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
    cause = cause_of(reason)
    if isinstance(cause, NoNodeFits):
        return [each.cause for each in cause.obstacles if each.most_free is not None]
    return [shortage.resource] if (shortage := cause.short_of) else []


def without_numbers(reason: Reason) -> tuple[object, ...]:
    """Equal for two reasons that tell of the same obstacle."""
    cause = cause_of(reason)
    limit = shortage._replace(amount=0) if (shortage := cause.short_of) else None
    return (type(cause), getattr(cause, "queue", None), getattr(cause, "resource", None), limit)
