"""Copies a Volcano Job's `runningEstimate` to its PodGroup, which Volcano's controller does not.

An estimate cannot be changed, so each Job is read once and none is watched.
"""

import logging
from functools import partial
from http import HTTPStatus

from lahar import kube
from lahar.objects import Metadata, PodGroup, Unreadable
from lahar.objects.owners import VolcanoJob, is_volcano_job
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import Change, ObjectCache
from lahar.service.controllers.requests import is_refusal, read

log = logging.getLogger(__name__)


class EstimateController:
    """Copies the estimate to each PodGroup of a Volcano Job that states no run time."""

    def __init__(self, client: kube.Client, cache: ObjectCache) -> None:
        self._client = client
        self._cache = cache
        self._groups = cache.store(PodGroup)
        self._work_queue = WorkQueue(workers=4, is_serial=True)
        self._has_warned = False

    async def run(self) -> None:
        for key, group in self._groups.items():
            if _may_have_estimate(group):
                self._enqueue(key)
        self._cache.subscribe(PodGroup, self._on_group)
        await self._work_queue.run()

    def _on_group(self, change: Change[PodGroup]) -> None:
        old, new = change.old, change.new
        if new and _may_have_estimate(new):
            was_seen = old and _may_have_estimate(old) and old.metadata.uid == new.metadata.uid
            if not was_seen:
                self._enqueue(change.key)

    def _enqueue(self, key: str) -> None:
        work = partial(self._reconcile, key)
        self._work_queue.put(f"the run time of PodGroup {key}", work, sender=kube.Sender.of(key))

    async def _reconcile(self, key: str) -> None:
        try:
            await self._copy(key)
        except kube.KubeError as error:
            if not (is_refusal(error) or kube.has_status(error, HTTPStatus.NOT_FOUND)):
                raise
            if is_refusal(error) and not self._has_warned:
                self._has_warned = True
                log.warning("cannot pass on the runningEstimate of Volcano Jobs: %s", error)

    async def _copy(self, key: str) -> None:
        if not _may_have_estimate(self._groups.get(key)):
            return
        group = self._groups[key].metadata
        owner = group.controller
        assert owner
        job = await read(self._client, VolcanoJob, Metadata(owner.name, group.namespace))
        if not (job and job.metadata.uid == owner.uid and job.spec.running_estimate):
            return
        if _may_have_estimate(self._groups.get(key)):  # Someone may have stated a run time meanwhile.
            stated = {"uid": group.uid, "annotations": {RUNTIME_ANNOTATION: job.spec.running_estimate}}
            await kube.patch(self._client, PodGroup.api, group, {"metadata": stated})


def _may_have_estimate(group: PodGroup | Unreadable | None) -> bool:
    if not isinstance(group, PodGroup):
        return False
    owner = group.metadata.controller
    return (
        owner is not None
        and is_volcano_job(owner)
        and RUNTIME_ANNOTATION not in group.metadata.annotations
        and group.status.phase != Phase.COMPLETED
    )
