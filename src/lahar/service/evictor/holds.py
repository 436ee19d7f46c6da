"""Writes the hold on a job that its time limit has ended, so that it stays ended whichever process leads."""

import logging
from functools import partial

from lahar import kube
from lahar.cluster import Cluster
from lahar.cluster.events import JobHeld
from lahar.lru import LRU
from lahar.objects.podgroups import AnyGroup, job_key
from lahar.objects.volcano import HOLD_ANNOTATION, HOLD_REASON_ANNOTATION, is_held
from lahar.runtime.eviction_executor import UnpreparedError
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import Change
from lahar.service.evictor.annotating import annotate_group

log = logging.getLogger(__name__)

_REMEMBERED = 10_000


class Holds:
    """Annotates a PodGroup before its pods go, and again if its owner's controller deletes it and makes it anew."""

    def __init__(self, client: kube.Client, cluster: Cluster, work_queue: WorkQueue) -> None:
        self._client, self._cluster, self._work_queue = client, cluster, work_queue
        self._deleted: LRU[tuple[str, str], str] = LRU(_REMEMBERED)
        """This has the reason for each group that was deleted while held, by its key and its owner's UID."""

    async def confirm(self, key: str, why: str) -> None:
        """Returns once the job's group shows a hold, or is known to refuse one. Raises a `KubeError` otherwise."""
        job = self._cluster.jobs.get(key)
        if not (job and job.source) or job.spec.hold is not None:
            return
        try:
            await self._write(key, why)
        except kube.KubeError as error:
            if error.transient:
                raise UnpreparedError(f"cannot hold {job.full_title}: {error}", "cannot hold its job") from error
            # A tenant can make the write fail, as by filling the annotations, and must not outlive its limit by that.
            text = "cannot write the hold on %s, so it lasts only as long as this process: %s"
            log.warning(text, job.full_title, error)

    def on_group(self, change: Change[AnyGroup]) -> None:
        """Volcano's controller answers a deleted pod by restarting its job, which deletes the group too."""
        key = job_key(change.kind, change.key)
        old, new = (each.metadata if each else None for each in (change.old, change.new))
        if old and not (new and new.uid == old.uid):
            job = self._cluster.jobs.get(key)
            why = old.annotations.get(HOLD_REASON_ANNOTATION) if is_held(old) else job and job.decided_hold
            if why and old.controller:
                self._deleted.put((key, old.controller.uid), why)
        if new and not (old and old.uid == new.uid):
            job = self._cluster.jobs.get(key)
            remembered = self._deleted.pop((key, new.controller.uid), None) if new.controller else None
            if (why := remembered or (job and job.decided_hold)) and not is_held(new):
                self._cluster.apply(JobHeld(key, why))
                write = partial(self._write, key, why)
                self._work_queue.put(f"the hold on {key}", write, sender=kube.Sender.of(key))

    async def _write(self, key: str, why: str) -> None:
        await annotate_group(self._client, key, {HOLD_ANNOTATION: "true", HOLD_REASON_ANNOTATION: why})
