"""Each PodGroup shows its phase, its counts of pods, and a verdict."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from lahar import kube
from lahar.objects import Metadata, Object, PodGroup, Unreadable
from lahar.objects.duration import Duration
from lahar.objects.meta import Condition
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.plugins.sla import ANNOTATIONS as SLA_ANNOTATIONS
from lahar.report.condition import MinimumBound, condition_of
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.scheduler.model.decisions import JobStatus
from lahar.service.dependencies import Outboxes
from lahar.service.status.updater import Board, Correction, When, notice_of, problem_of, status_patch, transition_time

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


_DURATIONS = (RUNTIME_ANNOTATION, *SLA_ANNOTATIONS)


class GroupBoard(Board[PodGroup | Unreadable, JobStatus]):
    kind = PodGroup

    def __init__(self, client: kube.Client, outboxes: Outboxes, events: Events) -> None:
        super().__init__(client, outboxes, events)
        self._told_of_durations: dict[str, str] = {}

    def observe(self, item: Object | Unreadable) -> None:
        assert isinstance(item, PodGroup | Unreadable)
        self._see(item.metadata.key, item)

    def forget(self, key: str) -> None:
        super().forget(key)
        self._told_of_durations.pop(key, None)

    def show(self, job: JobStatus) -> None:
        if job.uid is not None:
            self._want(job.key, job)

    def _correction(self, shown: PodGroup | Unreadable, wanted: JobStatus | None) -> Correction | None:
        if isinstance(shown, Unreadable):
            return Correction(partial(self._write_problem, shown), When.SOON)
        if wanted is None:
            return None
        self._warn_of_unreadable_duration(shown.metadata)
        progress = _progress(wanted)
        verdict = verdict_on(wanted, shown)
        has_progressed = any(getattr(shown.status, field) != value for field, value in progress.items())
        is_explained = shows(shown.status.conditions, verdict)
        when = When.to_explain(verdict.notice.reason) if verdict else When.SOON

        if _awaits_admission(shown, wanted):
            return Correction(partial(self._patch, shown.metadata, progress), When.AT_ONCE)
        if has_progressed and (is_explained or when is When.ONCE_STILL):
            return Correction(partial(self._patch, shown.metadata, progress), When.SOON)
        return None if is_explained else Correction(partial(self._write_verdict, shown, progress, verdict), when)

    def _warn_of_unreadable_duration(self, group: Metadata) -> None:
        """The job is treated as if it stated none, and its owner would otherwise never learn why."""
        if (problem := _unreadable_duration(group.annotations)) and problem != self._told_of_durations.get(group.key):
            self._told_of_durations[group.key] = problem
            self._events.warn(PodGroup.api, group, Notice("InvalidAnnotation", problem), topic="duration")

    async def _write_verdict(self, group: PodGroup, progress: Mapping[str, object], verdict: Verdict | None) -> None:
        conditions: list[RawCondition]
        if all(is_ours(each.type) for each in group.status.conditions):
            conditions = [*msgspec.to_builtins(group.status.conditions)]
        else:  # Those of others may have fields that our struct has dropped.
            conditions = await self._read_conditions(group.metadata)
        await self._patch(group.metadata, {**progress, "conditions": with_verdict(conditions, verdict)})
        shown = [(each.type, each.reason) for each in group.status.conditions if each.status == "True"]
        if verdict and (verdict.type, verdict.notice.reason) not in shown:
            self._announce(group.metadata, verdict)

    async def _write_problem(self, group: Unreadable) -> None:
        verdict = Verdict(UNSCHEDULABLE, problem_of(group))
        conditions = await self._read_conditions(group.metadata)
        if (wanted := with_verdict(conditions, verdict)) != conditions:
            await self._patch(group.metadata, {"conditions": wanted})
            self._announce(group.metadata, verdict)

    async def _read_conditions(self, group: Metadata) -> list[RawCondition]:
        found = await kube.get(self._client, PodGroup.api, group, dict[str, Any]) or {}
        return list(found.get("status", {}).get("conditions", ()))

    async def _patch(self, group: Metadata, status: Mapping[str, object]) -> None:
        """The object itself, since a PodGroup has no status subresource."""
        await kube.patch(self._client, PodGroup.api, group, status_patch(group, status))

    def _announce(self, group: Metadata, verdict: Verdict) -> None:
        notice = Notice(verdict.type, verdict.notice.message)
        if verdict.type == SCHEDULED:
            self._events.tell(PodGroup.api, group, notice)
        else:
            self._events.warn(PodGroup.api, group, notice, topic=verdict.notice.reason)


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
    """A controller creates no pods until it sees `Inqueue`."""
    return job.phase is Phase.INQUEUE and group.status.phase != job.phase and not is_being_bound(job, group)
