"""Each waiting pod says why, in its `PodScheduled` condition."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from lahar import kube
from lahar.cluster.reason import BindFailed, DeviceFailed, Reason, VolumeFailed
from lahar.objects import Metadata, Pod
from lahar.objects.meta import find_condition
from lahar.objects.podgroups import OTHER_GROUP_KINDS, group_behind
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.scheduler.model.decisions import JobStatus, Start
from lahar.service.cache import Change, ObjectCache
from lahar.service.dependencies import WorkQueues
from lahar.service.status.updater import (
    STILL_SECONDS,
    Correction,
    StatusUpdater,
    When,
    notice_of,
    status_patch,
    transition_time,
)

_POD_SCHEDULED = "PodScheduled"
_SCHEDULER_ERRORS = (BindFailed.code, VolumeFailed.code, DeviceFailed.code)


class _Unbound(NamedTuple):
    """The little that is kept of a pod, and only while it has no node."""

    metadata: Metadata
    notice: Notice | None


class PodStatusUpdater(StatusUpdater[_Unbound, Notice]):
    """Writes the condition of waiting pods. The cache stores no pods, so this keeps what it needs of each."""

    kind = Pod

    def __init__(self, client: kube.Client, cache: ObjectCache, work_queues: WorkQueues, events: Events) -> None:
        self._unbound: dict[str, _Unbound] = {}
        super().__init__(client, self._unbound, work_queues, events)
        self._still_from: dict[str, float] = {}
        """For each waiting pod, this is the monotonic time from which its job counts as no longer being created."""
        self._decisions: deque[JobStatus | Start] = deque()
        """These wait for `reconcile`, since one of them can be about many thousands of pods."""
        cache.subscribe(Pod, self._on_pod)

    def explain(self, job: JobStatus) -> None:
        if job.waiting:
            self._decisions.append(job)

    def stop_explaining(self, start: Start) -> None:
        self._decisions.append(start)

    def reconcile(self, is_hurried: Callable[[], bool]) -> Iterator[None]:
        while self._decisions:
            decision = self._decisions.popleft()
            yield from self._want_reasons(decision) if isinstance(decision, JobStatus) else self._want_none(decision)
        yield from super().reconcile(is_hurried)

    def _want_reasons(self, job: JobStatus) -> Iterator[None]:
        still_from = time.monotonic() + STILL_SECONDS
        worded: dict[int, Notice] = {}  # Most of a job's pods share one reason, which need not be hashable.
        for pod, reason in job.waiting:
            if id(reason) not in worded:
                worded[id(reason)] = _in_kubernetes_words(reason, job)
            self._want(pod.key, worded[id(reason)])
            if job.name and pod.key in self._unbound:  # Pods without a group have nothing to do with each other.
                self._still_from[pod.key] = still_from
            yield

    def _want_none(self, start: Start) -> Iterator[None]:
        for pod, _ in start.placements:
            self._want(pod.key, None)
            yield

    def _on_pod(self, change: Change[Pod]) -> None:
        if isinstance(change.new, Pod) and _can_be_explained(change.new):
            self._unbound[change.key] = _unbound(change.new)
            self._compare_later(change.key)
            return
        self._still_from.pop(change.key, None)
        if self._unbound.pop(change.key, None):
            self._compare_later(change.key)

    def _correction(self, shown: _Unbound, wanted: Notice | None) -> Correction | None:
        if wanted is None or wanted == shown.notice:
            return None
        when = When.to_explain(wanted.reason)
        if when is When.ONCE_STILL:
            return Correction(partial(self._write_if_still, shown, wanted), when)
        return Correction(partial(self._write, shown, wanted), when)

    async def _write_if_still(self, pod: _Unbound, notice: Notice) -> None:
        """Puts the write off while the job still grows. Its first pods do not change while a large gang is created."""
        if time.monotonic() < self._still_from.get(pod.metadata.key, 0):
            self._post(pod.metadata.key, self._correction(pod, notice))
        else:
            await self._write(pod, notice)

    async def _write(self, pod: _Unbound, notice: Notice) -> None:
        condition: dict[str, object] = {"type": _POD_SCHEDULED, "status": "False", **notice._asdict()}
        if pod.notice is None:
            condition["lastTransitionTime"] = transition_time()
        changes = status_patch(pod.metadata, {"conditions": [condition]})
        await kube.patch(self._client, Pod.api, pod.metadata, changes, how=kube.PatchType.STRATEGIC, status=True)
        # The numbers in a message can change every minute. An Event for each change would fill etcd.
        if pod.notice is None or pod.notice.reason != notice.reason:
            self._events.warn(Pod.api, pod.metadata, Notice("FailedScheduling", notice.message), topic=notice.reason)


def _in_kubernetes_words(reason: Reason, job: JobStatus) -> Notice:
    """Words a reason.

    Cluster Autoscaler adds nodes for an `Unschedulable` pod, so all that nodes would help say that. Only Volcano's
    PodGroup has a place for the exact code, so the pods of the other kinds then have it at the start of the message.
    """
    code, message = notice_of(reason, job.namespace)
    word = "Unschedulable" if reason.calls_for_nodes else "SchedulerError" if code in _SCHEDULER_ERRORS else code
    if word != code and group_behind(job.key)[0] in OTHER_GROUP_KINDS:
        return Notice.cut_to_fit(word, f"{code}: {message}")
    return Notice(word, message)


def _can_be_explained(pod: Pod) -> bool:
    """Says whether the pod waits for us. The API server itself explains a gated pod."""
    return not (pod.spec.node_name or pod.spec.scheduling_gates or pod.metadata.deletion_timestamp)


def _unbound(pod: Pod) -> _Unbound:
    meta = pod.metadata
    condition = find_condition(pod.status.conditions, _POD_SCHEDULED)
    notice = Notice(condition.reason, condition.message) if condition and condition.status == "False" else None
    return _Unbound(Metadata(meta.name, meta.namespace, meta.uid, meta.resource_version), notice)
