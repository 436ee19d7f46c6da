"""Sends the requests that make pods leave, and the server-side dry runs that come before them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from math import ceil

from lahar import kube
from lahar.eviction_queue import Entry, EvictionQueue, Lane
from lahar.kube.slots import Slots, current_priority
from lahar.objects import Metadata, Pod, PodDisruptionBudget
from lahar.objects.disruption_budget import Budgets
from lahar.objects.meta import find_condition
from lahar.runtime.eviction_executor.results import ACCEPTED, LEFT_BY_ITSELF, WITHDRAWN, Result

MOST_IN_FLIGHT = 32
"""Evictions get half of the client's connections, so that binds go on beside a large preemption."""

MUST_FOLLOW_FACTOR = 4
"""A pod gets this many times the usual attempts if giving up would leave its job half evicted."""


class EvictionSender:
    """Takes one entry to the API server, for as long as the queue wants it and a few attempts allow."""

    def __init__(self, client: kube.Client, queue: EvictionQueue) -> None:
        self.max_grace: float | None = None
        self._client = client
        self._queue = queue
        self._slots = Slots(MOST_IN_FLIGHT)

    async def send(self, entry: Entry) -> Result:
        attempt = self._evict if meets_budgets(entry) else self._delete
        with kube.at_priority(kube.REST_OF_GANG if entry.must_follow else current_priority.get()):
            result, may_have_landed = await self._with_retries(entry, attempt)
        if (result.is_failure or may_have_landed) and result is not ACCEPTED and await self._is_leaving(entry):
            return ACCEPTED if may_have_landed else LEFT_BY_ITSELF
        return result

    async def dry_run(self, entries: Sequence[Entry]) -> dict[Entry, Result]:
        """Sends a server-side dry run of each request that would make these pods leave, and returns the failures.

        Once one has had no proper answer, those not yet sent are left out, as each might take as long.
        """
        failures: dict[Entry, Result] = {}
        has_hung = False

        async def attempt(entry: Entry) -> Result:
            return WITHDRAWN if has_hung else await self._send_dry_run(entry)

        async def check(entry: Entry) -> None:
            nonlocal has_hung
            result, _ = await self._with_retries(entry, attempt)
            has_hung |= result.is_transient
            if result.is_failure and (result.is_transient or not await self._is_leaving(entry)):
                failures[entry] = result

        await asyncio.gather(*map(check, entries))
        return failures

    async def _with_retries(self, entry: Entry, attempt: Callable[[Entry], Awaitable[Result]]) -> tuple[Result, bool]:
        """Returns the result, and whether an attempt that seemed to fail may have been carried out."""
        policy = self._client.retry_policy
        attempts = policy.attempts * (MUST_FOLLOW_FACTOR if entry.must_follow else 1)
        failures, may_have_landed = 0, False
        while True:
            try:
                async with self._slots.acquire(entry.request.pod.namespace):
                    result = await attempt(entry) if self._queue.wants(entry) else WITHDRAWN
                return result, may_have_landed
            except kube.KubeError as error:
                failures += 1
                may_have_landed |= error.transient and not kube.has_status(error, HTTPStatus.TOO_MANY_REQUESTS)
                may_repeat = error.transient if entry.must_follow else error.is_worth_repeating
                if not may_repeat or failures >= attempts:
                    return Result.of(error), may_have_landed
                await asyncio.sleep(policy.pause(failures, error.retry_after))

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

    async def _send_dry_run(self, entry: Entry) -> Result:
        client, request = self._client, entry.request
        if meets_budgets(entry):
            await kube.evict_pod(client, request.pod, self._grace(entry), dry_run=True)
        else:
            await kube.delete_pod(client, request.pod, self._grace(entry), dry_run=True)
            await kube.announce_preemption(client, request.pod, request.message, dry_run=True)
        return ACCEPTED

    async def _is_leaving(self, entry: Entry) -> bool:
        """Reads the pod, because a wrong UID may be answered with 409, 422 or a budget's 429."""
        with suppress(kube.KubeError):
            return await kube.is_leaving(self._client, entry.request.pod)
        return False

    def _grace(self, entry: Entry) -> int:
        own = entry.request.grace_seconds
        # Zero would remove the pod, and free its room, while its processes still run.
        return own if self.max_grace is None else min(own, max(1, ceil(self.max_grace)))


def meets_budgets(entry: Entry) -> bool:
    """Says whether the pod goes through the Eviction API, which honours disruption budgets. The others are deleted."""
    return entry.unit.lane is not Lane.PREEMPTION and not entry.unit.is_under_way


async def check_budgets(client: kube.Client, pods: Sequence[Metadata]) -> None:
    """Raises a `BudgetError` unless these pods, of one namespace, could all be evicted now.

    A server-side dry run cannot tell: a budget that allows one disruption passes every pod of a job, each on its own.
    """
    listed = await kube.list_all(client, PodDisruptionBudget, pods[0].namespace)
    if not listed:
        return
    found = await asyncio.gather(*(kube.get(client, Pod.api, pod, Pod) for pod in pods))
    budgets = Budgets(each for each in listed if isinstance(each, PodDisruptionBudget))
    healthy = [pod for pod in found if pod and _is_healthy(pod)]
    for budget, covered in budgets.over(healthy):
        name, allowed, needed = budget.metadata.name, budget.status.disruptions_allowed, len(covered)
        if needed > allowed:
            raise kube.BudgetError(f"the disruption budget {name} lets {allowed} of its job's {needed} pods go")


def _is_healthy(pod: Pod) -> bool:
    """Says whether evicting the pod would count against a disruption budget."""
    ready = find_condition(pod.status.conditions, "Ready")
    return ready is not None and ready.status == "True" and not pod.metadata.deletion_timestamp
