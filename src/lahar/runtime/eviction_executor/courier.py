"""Takes one entry to the API server, for as long as the queue wants it and a few attempts allow."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from math import ceil

from lahar import kube
from lahar.eviction_queue import Entry, EvictionQueue, Lane
from lahar.kube.slots import Slots
from lahar.runtime.eviction_executor.results import ACCEPTED, LEFT_BY_ITSELF, WITHDRAWN, Result

MOST_IN_FLIGHT = 32
"""Half of the client's connections, so that binds go on beside a large preemption."""

PERSISTENCE = 4
"""How many times the usual number of attempts a pod gets if giving up would leave its job half evicted."""


class Courier:
    def __init__(self, client: kube.Client, queue: EvictionQueue) -> None:
        self.max_grace: float | None = None
        self._client = client
        self._queue = queue
        self._slots = Slots(MOST_IN_FLIGHT)

    async def send(self, entry: Entry) -> Result:
        result, may_have_landed = await self._persist(entry, self._evict if meets_budgets(entry) else self._delete)
        if (result.is_setback or may_have_landed) and result is not ACCEPTED and await self._is_leaving(entry):
            return ACCEPTED if may_have_landed else LEFT_BY_ITSELF
        return result

    async def rehearse(self, entries: Sequence[Entry]) -> dict[Entry, Result]:
        """Sends a dry run of each request that would make these pods leave, and returns the setbacks.

        Once one has had no proper answer, those not yet sent are left out, as each might take as long.
        """
        failures: dict[Entry, Result] = {}
        has_hung = False

        async def attempt(entry: Entry) -> Result:
            return WITHDRAWN if has_hung else await self._dry_run(entry)

        async def rehearse(entry: Entry) -> None:
            nonlocal has_hung
            result, _ = await self._persist(entry, attempt)
            has_hung |= result.is_transient
            if result.is_setback and (result.is_transient or not await self._is_leaving(entry)):
                failures[entry] = result

        await asyncio.gather(*map(rehearse, entries))
        return failures

    async def _persist(self, entry: Entry, attempt: Callable[[Entry], Awaitable[Result]]) -> tuple[Result, bool]:
        """Also says whether an attempt that seemed to fail may have been carried out."""
        patience = self._client.retry_policy
        attempts = patience.attempts * (PERSISTENCE if entry.must_follow else 1)
        failures, may_have_landed = 0, False
        while True:
            try:
                async with self._slots.acquire(kube.Sender(entry.request.pod.namespace)):
                    result = await attempt(entry) if self._queue.wants(entry) else WITHDRAWN
                return result, may_have_landed
            except kube.KubeError as error:
                failures += 1
                may_have_landed |= error.transient and not kube.has_status(error, HTTPStatus.TOO_MANY_REQUESTS)
                if not (error.transient if entry.must_follow else error.is_worth_repeating) or failures >= attempts:
                    return Result.of(error), may_have_landed
                await asyncio.sleep(patience.pause(failures, error.retry_after))

    async def _delete(self, entry: Entry) -> Result:
        try:
            await kube.announce_preemption(self._client, entry.request.pod, entry.request.message)
        except kube.KubeError as error:
            # The rest of a broken job must go, even if it cannot be told why.
            if error.is_worth_repeating or not entry.must_follow:
                raise
        if not self._queue.wants(entry):
            return WITHDRAWN
        await kube.delete_pod(self._client, entry.request.pod, self._grace(entry))
        return ACCEPTED

    async def _evict(self, entry: Entry) -> Result:
        try:
            await kube.evict_pod(self._client, entry.request.pod, self._grace(entry))
        except kube.KubeError as error:
            if entry.must_follow and not error.transient:  # The job is broken already: a refusal protects nothing.
                return await self._delete(entry)
            raise
        return ACCEPTED

    async def _dry_run(self, entry: Entry) -> Result:
        client, request = self._client, entry.request
        if meets_budgets(entry):
            await kube.evict_pod(client, request.pod, self._grace(entry), dry_run=True)
        else:
            await kube.delete_pod(client, request.pod, self._grace(entry), dry_run=True)
            await kube.announce_preemption(client, request.pod, request.message, dry_run=True)
        return ACCEPTED

    async def _is_leaving(self, entry: Entry) -> bool:
        """Only the pod can tell: a wrong UID may be answered with 409, 422 or a budget's 429."""
        with suppress(kube.KubeError):
            return await kube.is_leaving(self._client, entry.request.pod)
        return False

    def _grace(self, entry: Entry) -> int:
        own = entry.request.grace_seconds
        # Zero would remove the pod, and free its room, while its processes still run.
        return own if self.max_grace is None else min(own, max(1, ceil(self.max_grace)))


def meets_budgets(entry: Entry) -> bool:
    """Whether it goes through the Eviction API. The others are deleted."""
    return entry.unit.lane is not Lane.CLAIM and not entry.unit.is_under_way
