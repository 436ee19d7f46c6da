"""Each PodGroup shows its phase, its counts of pods, and a verdict."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from lahar import kube
from lahar.objects import Metadata, Object, PodGroup, Unreadable
from lahar.objects.volcano import Phase
from lahar.runtime.notice import Notice
from lahar.scheduler.decisions import JobStatus
from lahar.service.status.board import Board, Correction, When, status_patch
from lahar.service.status.verdict import (
    SCHEDULED,
    UNSCHEDULABLE,
    RawCondition,
    Verdict,
    is_being_bound,
    is_ours,
    shows,
    verdict_on,
    with_verdict,
)
from lahar.service.status.wording import problem_of


class GroupBoard(Board[PodGroup | Unreadable, JobStatus]):
    kind = PodGroup

    def observe(self, item: Object | Unreadable) -> None:
        assert isinstance(item, PodGroup | Unreadable)
        self._see(item.metadata.key, item)

    def show(self, job: JobStatus) -> None:
        if job.uid is not None:
            self._want(job.key, job)

    def _correction(self, shown: PodGroup | Unreadable, wanted: JobStatus | None) -> Correction | None:
        if isinstance(shown, Unreadable):
            return Correction(partial(self._write_problem, shown), When.SOON)
        if wanted is None:
            return None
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

    async def _write_verdict(self, group: PodGroup, progress: Mapping[str, object], verdict: Verdict | None) -> None:
        conditions: list[RawCondition]
        if all(is_ours(each.type) for each in group.status.conditions):
            conditions = [*msgspec.to_builtins(group.status.conditions)]
        else:  # Those of others may have fields that our struct has dropped.
            conditions = await self._read_conditions(group.metadata)
        await self._patch(group.metadata, {**progress, "conditions": with_verdict(conditions, verdict)})
        if verdict:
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
        record = self._events.tell if verdict.type == SCHEDULED else self._events.warn
        record(PodGroup.api, group, Notice(verdict.type, verdict.notice.message))


def _progress(job: JobStatus) -> dict[str, object]:
    return {"phase": job.phase, "running": job.running, "succeeded": job.succeeded, "failed": job.failed}


def _awaits_admission(group: PodGroup, job: JobStatus) -> bool:
    """A controller creates no pods until it sees `Inqueue`."""
    return job.phase is Phase.INQUEUE and group.status.phase != job.phase and not is_being_bound(job, group)
