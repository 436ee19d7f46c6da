"""Writes each job's last eviction on its PodGroup, so that its owner can read it after the pods have gone."""

import logging
import time
from functools import partial

from lahar import kube
from lahar.cluster import Cluster, Job
from lahar.eviction_queue import Request
from lahar.lru import LRU
from lahar.objects import Pod
from lahar.objects.last_eviction import LAST_EVICTION_ANNOTATION, LastEviction, last_eviction_in
from lahar.objects.meta import find_condition
from lahar.objects.podgroups import AnyGroup, job_key, job_key_of, lasting_uid
from lahar.runtime.eviction_executor import Outcome, Result
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import Change
from lahar.service.evictor.annotating import annotate_group

log = logging.getLogger(__name__)

_REMEMBERED = 2000
_ONE_EVICTION_SECONDS = 30
"""Pods of one job that go within this time, for the same reason, share one record and so one write."""


class EvictionRecords:
    """Records our own evictions, and those that the watch shows: a node agent's, a drain's, or an earlier leader's."""

    def __init__(self, client: kube.Client, cluster: Cluster, work_queue: WorkQueue) -> None:
        self._client, self._cluster, self._work_queue = client, cluster, work_queue
        self._latest: LRU[tuple[str, str], LastEviction] = LRU(_REMEMBERED)
        """This has the records that a group may not show, by the job's key and `lasting_uid`."""
        self._asked: dict[str, tuple[str, str]] = {}
        """This has the key and `lasting_uid` of each victim's job, by the pod's UID, until its request has ended."""

    def expect(self, pod_uid: str, job: Job) -> None:
        """Notes a victim's job now, since a controller may delete the group as soon as the pod goes."""
        if job.source:
            self._asked[pod_uid] = (job.key, lasting_uid(job.source.metadata))

    def settle(self, action: str, request: Request, result: Result) -> None:
        job = self._asked.pop(request.pod.uid, None)
        if job and result.outcome is Outcome.ACCEPTED:
            record, last = LastEviction.of(time.time(), action, request.message), self._last(job)
            if not (last and last.message == record.message and 0 <= record.time - last.time < _ONE_EVICTION_SECONDS):
                self._store(job, record)

    def see_leaving(self, pod: Pod) -> None:
        """Records the eviction of a pod that is being deleted or has failed, if its condition tells of a new one."""
        target = find_condition(pod.status.conditions, "DisruptionTarget")
        if not (target and target.status == "True" and target.last_transition_time) or pod.metadata.uid in self._asked:
            return
        if (known := self._cluster.jobs.get(job_key_of(pod) or "")) and known.source:
            job, at = (known.key, lasting_uid(known.source.metadata)), target.last_transition_time.timestamp()
            if (last := self._last(job)) is None or at >= last.time + _ONE_EVICTION_SECONDS:
                why = ": ".join(filter(None, (target.reason, target.message)))
                self._store(job, LastEviction.of(min(at, time.time()), target.reason, why))

    def on_group(self, change: Change[AnyGroup]) -> None:
        """Carries the record over to a group that a controller has made anew, as it does when it restarts the job."""
        old, new = (each.metadata if each else None for each in (change.old, change.new))
        if old and new and old.uid == new.uid:
            return
        key = job_key(change.kind, change.key)
        stored = last_eviction_in(old.annotations) if old and old.controller else None
        if old and stored and self._latest.get((key, lasting_uid(old))) is None:
            self._latest.put((key, lasting_uid(old)), stored)
        if new and (record := self._latest.get((key, lasting_uid(new)))):
            self._store((key, lasting_uid(new)), record)

    def _last(self, job: tuple[str, str]) -> LastEviction | None:
        known = self._current(job)
        return self._latest.get(job) or (known.last_eviction if known else None)

    def _current(self, job: tuple[str, str]) -> Job | None:
        """Returns None if the job's group has gone, or another job has taken its name."""
        key, uid = job
        known = self._cluster.jobs.get(key)
        return known if known and known.source and lasting_uid(known.source.metadata) == uid else None

    def _store(self, job: tuple[str, str], record: LastEviction) -> None:
        self._latest.put(job, record)
        write = partial(self._write, job, record)
        self._work_queue.put(f"the last eviction of {job[0]}", write, sender=kube.Sender.of(job[0]))

    async def _write(self, job: tuple[str, str], record: LastEviction) -> None:
        """A refusal is only logged. A tenant can cause one, as by filling the annotations, and nothing waits for it."""
        if (known := self._current(job)) is None:
            return
        try:
            await annotate_group(self._client, known.key, {LAST_EVICTION_ANNOTATION: record.encode()})
        except kube.KubeError as error:
            if error.transient:
                raise
            log.warning("cannot write the last eviction on %s: %s", known.full_title, error)
