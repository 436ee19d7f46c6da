"""Our one condition on a PodGroup: `Scheduled` or `Unschedulable`. The other goes, so they never disagree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lahar.objects import PodGroup
from lahar.objects.meta import Condition
from lahar.objects.volcano import Phase
from lahar.report.condition import MinimumBound, condition_of
from lahar.runtime.notice import Notice
from lahar.scheduler.model.decisions import JobStatus
from lahar.service.status.board import transition_time
from lahar.service.status.wording import notice_of

SCHEDULED = "Scheduled"
UNSCHEDULABLE = "Unschedulable"

RawCondition = dict[str, Any]


class Verdict(NamedTuple):
    type: str
    notice: Notice


def verdict_on(job: JobStatus, group: PodGroup) -> Verdict | None:
    condition = condition_of(job)
    if isinstance(condition, MinimumBound):
        return Verdict(SCHEDULED, notice_of(condition))
    if condition is None or is_being_bound(job, group):
        return None
    return Verdict(UNSCHEDULABLE, notice_of(condition, job.namespace))


def is_being_bound(job: JobStatus, group: PodGroup) -> bool:
    return job.phase is Phase.INQUEUE and job.has_minimum and group.spec.min_member > 0


def is_ours(condition_type: str | None) -> bool:
    return condition_type in (SCHEDULED, UNSCHEDULABLE)


def shows(conditions: Sequence[Condition], verdict: Verdict | None) -> bool:
    ours = [(each.type, each.status, each.reason, each.message) for each in conditions if is_ours(each.type)]
    return ours == ([(verdict.type, "True", *verdict.notice)] if verdict else [])


def with_verdict(conditions: Sequence[RawCondition], verdict: Verdict | None) -> list[RawCondition]:
    """The whole list, as a merge patch needs it."""
    foreign = [each for each in conditions if not is_ours(each.get("type"))]
    if verdict is None:
        return foreign
    holds = {"type": verdict.type, "status": "True"}
    standing = next((each for each in conditions if holds.items() <= each.items()), None)
    return [*foreign, (standing or holds | {"lastTransitionTime": transition_time()}) | verdict.notice._asdict()]
