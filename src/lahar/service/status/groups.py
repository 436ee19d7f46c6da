"""Each PodGroup shows its phase, its counts of pods, and one condition of ours."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from lahar import kube
from lahar.objects import Metadata, PodGroup, Unreadable
from lahar.objects.duration import Duration
from lahar.objects.meta import Condition
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.plugins.sla import ANNOTATIONS as SLA_ANNOTATIONS
from lahar.report.condition import MinimumBound, condition_of
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.scheduler.model.decisions import JobStatus
from lahar.service.cache import Change, ObjectCache
from lahar.service.dependencies import WorkQueues
from lahar.service.status.updater import (
    Correction,
    StatusUpdater,
    When,
    notice_of,
    problem_of,
    status_patch,
    transition_time,
)

SCHEDULED = "Scheduled"
UNSCHEDULABLE = "Unschedulable"

_RawCondition = dict[str, Any]

_DURATIONS = (RUNTIME_ANNOTATION, *SLA_ANNOTATIONS)


class _Condition(NamedTuple):
    """Our one condition on a PodGroup, `Scheduled` or `Unschedulable`. The other is removed, so they never disagree."""

    type: str
    notice: Notice


def _condition_for(job: JobStatus, group: PodGroup) -> _Condition | None:
    reason = condition_of(job)
    if isinstance(reason, MinimumBound):
        return _Condition(SCHEDULED, notice_of(reason))
    if reason is None or _is_being_bound(job, group):
        return None
    return _Condition(UNSCHEDULABLE, notice_of(reason, job.namespace))


def _is_being_bound(job: JobStatus, group: PodGroup) -> bool:
    return job.phase is Phase.INQUEUE and job.has_minimum and group.spec.min_member > 0


def _is_ours(condition_type: str | None) -> bool:
    return condition_type in (SCHEDULED, UNSCHEDULABLE)


def _shows(conditions: Sequence[Condition], condition: _Condition | None) -> bool:
    ours = [(each.type, each.status, each.reason, each.message) for each in conditions if _is_ours(each.type)]
    return ours == ([(condition.type, "True", *condition.notice)] if condition else [])


def _with_condition(conditions: Sequence[_RawCondition], condition: _Condition | None) -> list[_RawCondition]:
    """Returns the whole list of conditions with ours replaced, as a merge patch needs it."""
    foreign = [each for each in conditions if not _is_ours(each.get("type"))]
    if condition is None:
        return foreign
    wanted = {"type": condition.type, "status": "True"}
    existing = next((each for each in conditions if wanted.items() <= each.items()), None)
    return [*foreign, (existing or wanted | {"lastTransitionTime": transition_time()}) | condition.notice._asdict()]


class GroupStatusUpdater(StatusUpdater[PodGroup | Unreadable, JobStatus]):
    """Writes the status of PodGroups, and records an Event when the condition's reason changes."""

    kind = PodGroup

    def __init__(self, client: kube.Client, cache: ObjectCache, work_queues: WorkQueues, events: Events) -> None:
        super().__init__(client, cache.store(PodGroup), work_queues, events)
        self._told_of_durations: dict[str, str] = {}
        cache.subscribe(PodGroup, self._on_group)

    def show(self, job: JobStatus) -> None:
        if job.uid is not None:
            self._want(job.key, job)

    def _on_group(self, change: Change[PodGroup]) -> None:
        self._compare_later(change.key)
        if change.new is None:
            self._told_of_durations.pop(change.key, None)

    def _correction(self, shown: PodGroup | Unreadable, wanted: JobStatus | None) -> Correction | None:
        if isinstance(shown, Unreadable):
            return Correction(partial(self._write_problem, shown), When.SOON)
        if wanted is None:
            return None
        self._warn_of_unreadable_duration(shown.metadata)
        progress = _progress(wanted)
        condition = _condition_for(wanted, shown)
        has_progressed = any(getattr(shown.status, field) != value for field, value in progress.items())
        is_explained = _shows(shown.status.conditions, condition)
        when = When.to_explain(condition.notice.reason) if condition else When.SOON

        if _awaits_admission(shown, wanted):
            return Correction(partial(self._patch, shown.metadata, progress), When.AT_ONCE)
        if has_progressed and (is_explained or when is When.ONCE_STILL):
            return Correction(partial(self._patch, shown.metadata, progress), When.SOON)
        return None if is_explained else Correction(partial(self._write_condition, shown, progress, condition), when)

    def _warn_of_unreadable_duration(self, group: Metadata) -> None:
        """Warns the owner, who would otherwise never learn why the job is treated as if it stated no duration."""
        if (problem := _unreadable_duration(group.annotations)) and problem != self._told_of_durations.get(group.key):
            self._told_of_durations[group.key] = problem
            self._events.warn(PodGroup.api, group, Notice("InvalidAnnotation", problem), topic="duration")

    async def _write_condition(
        self, group: PodGroup, progress: Mapping[str, object], condition: _Condition | None
    ) -> None:
        conditions: list[_RawCondition]
        if all(_is_ours(each.type) for each in group.status.conditions):
            conditions = [*msgspec.to_builtins(group.status.conditions)]
        else:  # Those of others may have fields that our struct has dropped.
            conditions = await self._read_conditions(group.metadata)
        await self._patch(group.metadata, {**progress, "conditions": _with_condition(conditions, condition)})
        shown = [(each.type, each.reason) for each in group.status.conditions if each.status == "True"]
        if condition and (condition.type, condition.notice.reason) not in shown:
            self._announce(group.metadata, condition)

    async def _write_problem(self, group: Unreadable) -> None:
        condition = _Condition(UNSCHEDULABLE, problem_of(group))
        conditions = await self._read_conditions(group.metadata)
        if (wanted := _with_condition(conditions, condition)) != conditions:
            await self._patch(group.metadata, {"conditions": wanted})
            self._announce(group.metadata, condition)

    async def _read_conditions(self, group: Metadata) -> list[_RawCondition]:
        found = await kube.get(self._client, PodGroup.api, group, dict[str, Any]) or {}
        return list(found.get("status", {}).get("conditions", ()))

    async def _patch(self, group: Metadata, status: Mapping[str, object]) -> None:
        """Patches the object itself, since a PodGroup has no status subresource."""
        await kube.patch(self._client, PodGroup.api, group, status_patch(group, status))

    def _announce(self, group: Metadata, condition: _Condition) -> None:
        notice = Notice(condition.type, condition.notice.message)
        if condition.type == SCHEDULED:
            self._events.tell(PodGroup.api, group, notice)
        else:
            self._events.warn(PodGroup.api, group, notice, topic=condition.notice.reason)


def _unreadable_duration(annotations: Mapping[str, str]) -> str | None:
    for key in filter(annotations.__contains__, _DURATIONS):
        try:
            Duration.parse(annotations[key])
        except ValueError as error:
            return f"{key}: {annotations[key]!r:.60} is ignored: {error}"
    return None


def _progress(job: JobStatus) -> dict[str, object]:
    return {"phase": job.phase, "running": job.running, "succeeded": job.succeeded, "failed": job.failed}


def _awaits_admission(group: PodGroup, job: JobStatus) -> bool:
    """Says whether the admission is urgent. A job's controller creates no pods until it sees `Inqueue`."""
    return job.phase is Phase.INQUEUE and group.status.phase != job.phase and not _is_being_bound(job, group)
