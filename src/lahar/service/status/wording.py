"""The core's reasons as notices."""

from lahar.cluster import Reason
from lahar.objects import Unreadable
from lahar.runtime.notice import Notice
from lahar.scheduler.reasons import Invalid


def notice_of(reason: Reason) -> Notice:
    return Notice.cut_to_fit(reason.code, str(reason))


def problem_of(item: Unreadable) -> Notice:
    return notice_of(Invalid(item.kind.api.kind, item.metadata.name, item.problem))
