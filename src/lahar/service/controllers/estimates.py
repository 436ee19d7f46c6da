"""Copies a Volcano Job's `runningEstimate` to its PodGroup, which Volcano's controller does not.

An estimate cannot be changed, so each Job is read once and none is watched.
"""

import logging
from http import HTTPStatus

from lahar import kube
from lahar.objects import Metadata, Object, PodGroup, Unreadable
from lahar.objects.owners import VolcanoJob
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.service.controllers.controller import Chores, is_refusal, read

log = logging.getLogger(__name__)


class Estimates:
    def __init__(self, client: kube.Client) -> None:
        self._client = client
        self._without: dict[str, Metadata] = {}
        """The groups of Volcano Jobs that state no run time."""
        self._chores = Chores("the run time of PodGroup", self._tend, workers=4)
        self._has_warned = False

    def observe(self, kind: type[Object], item: Object | Unreadable) -> None:
        if kind is not PodGroup:
            return
        known = self._without.pop(item.metadata.key, None)
        if isinstance(item, PodGroup) and _may_have_estimate(item):
            self._without[item.metadata.key] = item.metadata
            if known is None or known.uid != item.metadata.uid:
                self._chores.add(item.metadata.key)

    def forget(self, kind: type[Object], key: str) -> None:
        if kind is PodGroup:
            self._without.pop(key, None)

    async def run(self) -> None:
        await self._chores.run(self._check_all)

    def _check_all(self) -> None:
        for key in self._without:
            self._chores.add(key)

    async def _tend(self, key: str) -> None:
        try:
            await self._copy(key)
        except kube.KubeError as error:
            if not (is_refusal(error) or kube.has_status(error, HTTPStatus.NOT_FOUND)):
                raise
            if is_refusal(error) and not self._has_warned:
                self._has_warned = True
                log.warning("cannot pass on the runningEstimate of Volcano Jobs: %s", error)

    async def _copy(self, key: str) -> None:
        if not ((group := self._without.get(key)) and (owner := group.controller)):
            return
        job = await read(self._client, VolcanoJob, Metadata(owner.name, group.namespace))
        if job and job.metadata.uid == owner.uid and job.spec.running_estimate and key in self._without:
            stated = {"uid": group.uid, "annotations": {RUNTIME_ANNOTATION: job.spec.running_estimate}}
            await kube.patch(self._client, PodGroup.api, group, {"metadata": stated})


def _may_have_estimate(group: PodGroup) -> bool:
    owner, api = group.metadata.controller, VolcanoJob.api
    return (
        owner is not None
        and (owner.api_version, owner.kind) == (api.api_version, api.kind)
        and RUNTIME_ANNOTATION not in group.metadata.annotations
        and group.status.phase != Phase.COMPLETED
    )
