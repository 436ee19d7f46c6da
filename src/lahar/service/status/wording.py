"""The core's reasons as notices."""

from lahar.cluster import Reason
from lahar.objects import Unreadable
from lahar.runtime.notice import Notice
from lahar.scheduler.model.reasons import Invalid


def notice_of(reason: Reason, namespace: str = "") -> Notice:
    """For an object in this namespace, whose readers are not told the names of other namespaces' objects."""
    return Notice.cut_to_fit(reason.code, str(reason.seen_from(namespace)))


def problem_of(item: Unreadable) -> Notice:
    return notice_of(Invalid(item.kind.api.kind, item.metadata.name, item.problem))
