"""The budget that all agents share for evictions that are not urgent.

A Lease lists the recent ones. An agent evicts only once it has added its own, by compare-and-swap.
"""

import json
import time
from functools import partial

import msgspec

from lahar import kube
from lahar.kube.election import LEASE
from lahar.objects import Metadata, Object, decode
from lahar.objects.duration import Duration

ANNOTATION = "lahar.sh/evictions"

_ATTEMPTS = 3


class SpentError(kube.KubeError):
    def __init__(self, message: str, until: float) -> None:
        super().__init__(message)
        self.until = until


class ClusterBudget:
    def __init__(self, client: kube.Client, lease: Metadata, limit: int, window: float) -> None:
        self._client = client
        self._lease = lease
        self._limit = limit
        self._window = window

    async def spend(self, uid: str) -> None:
        """Raises a `KubeError` unless this pod may go. One that is asked for again and again takes one place."""
        await kube.retry_conflicts(partial(self._swap, uid), _ATTEMPTS)

    async def _swap(self, uid: str) -> None:
        found, now = await kube.get(self._client, LEASE, self._lease, Object), time.time()
        listed = self._read(found.metadata) if found else {}
        others = {pod: when for pod, when in listed.items() if pod != uid and when > now - self._window}
        if len(others) >= self._limit:
            message = f"the cluster's budget of {self._limit} in {Duration(self._window)} is spent"
            raise SpentError(message, until=min([now, *others.values()]) + self._window)
        metadata: dict[str, object] = {"annotations": {ANNOTATION: json.dumps(others | {uid: round(now, 3)})}}
        if found:
            metadata["resourceVersion"] = found.metadata.resource_version
            await kube.patch(self._client, LEASE, self._lease, {"metadata": metadata})
        else:
            metadata |= {"name": self._lease.name, "namespace": self._lease.namespace}
            await kube.create(self._client, LEASE, {"metadata": metadata})

    def _read(self, lease: Metadata) -> dict[str, float]:
        try:
            return decode(lease.annotations.get(ANNOTATION, "{}").encode(), dict[str, float])
        except msgspec.DecodeError as error:
            raise kube.KubeError(
                f"the annotation {ANNOTATION} of the Lease {lease.key} is broken: remove it"
            ) from error
