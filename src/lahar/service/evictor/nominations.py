"""`nominatedNodeName`, by which a claimant keeps its room across a restart."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from lahar import kube
from lahar.objects import Metadata, Pod
from lahar.runtime.eviction_executor import UnpreparedError
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import Placement

_GONE_OR_REPLACED = (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(slots=True)
class _Nomination:
    pod: Metadata
    wanted: str = ""
    written: str | None = None
    # One write at a time, or an older one could land last.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Nominations:
    def __init__(self, client: kube.Client, queue: WorkQueue) -> None:
        self._client = client
        self._queue = queue
        self._by_pod: dict[str, _Nomination] = {}

    def decide(self, placements: Iterable[Placement]) -> None:
        for pod, node in placements:
            nomination = self._by_pod.get(pod.key)
            if nomination is None or nomination.pod.uid != pod.uid:
                nomination = self._by_pod[pod.key] = _Nomination(pod.metadata)
            # Someone else may have changed the field, so even a repeated decision is written.
            nomination.wanted, nomination.written = node, None
            write = partial(self._write_unless_gone, nomination)
            self._queue.put(f"the nomination of {pod.key}", write, sender=kube.Sender(pod.namespace))

    def forget(self, key: str) -> None:
        self._by_pod.pop(key, None)

    async def confirm(self, pods: Iterable[Metadata]) -> None:
        """Returns once each pod shows the latest decision about it. Raises a `KubeError` if one cannot."""
        await asyncio.gather(*map(self._confirm, pods))

    async def _confirm(self, pod: Metadata) -> None:
        nomination = self._by_pod.get(pod.key)
        if nomination is None or nomination.pod.uid != pod.uid:
            raise UnpreparedError(f"its claimant {pod.key} is gone", "its claimant is gone")
        try:
            await self._write(nomination)
        except kube.KubeError as error:
            summary = "cannot nominate its claimant"
            raise UnpreparedError(f"{summary} {pod.key}: {error}", summary) from error

    async def _write_unless_gone(self, nomination: _Nomination) -> None:
        try:
            await self._write(nomination)
        except kube.KubeError as error:
            if not kube.has_status(error, *_GONE_OR_REPLACED):
                raise

    async def _write(self, nomination: _Nomination) -> None:
        async with nomination.lock:
            if (node := nomination.wanted) != nomination.written:
                changes = {"metadata": {"uid": nomination.pod.uid}, "status": {"nominatedNodeName": node or None}}
                await kube.patch(self._client, Pod.api, nomination.pod, changes, status=True)
                nomination.written = node
