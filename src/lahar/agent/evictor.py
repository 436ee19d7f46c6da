"""Carries out a judge's eviction orders through the eviction queue, within the budget of the whole cluster.

The plugins in a dry run have a judge and an evictor of their own, with a separate queue and budget. So they meet the
same limits as the others, and take nothing from them.
"""

import asyncio
import json
import random
import time
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

import msgspec
from prometheus_client import CollectorRegistry

from lahar import kube
from lahar.eviction_queue import Entry, EvictionUnit, Lane, Request, WholeJob
from lahar.kube.election import LEASE
from lahar.objects import Metadata, Object, decode
from lahar.objects.duration import Duration
from lahar.pressure.judge import EvictionOrder, Judge, Verdict
from lahar.runtime.eviction_executor import Executor, NoUseError, Outcome, Result
from lahar.runtime.eviction_executor.results import LEFT_BY_ITSELF, WITHDRAWN
from lahar.runtime.eviction_executor.sender import check_budgets

BUDGET_ANNOTATION = "lahar.sh/evictions"

_ATTEMPTS = 3

BUDGET_PAUSE = 60
"""Agents that cannot draw on the cluster's budget try again at random times, spread over this many seconds."""
REPLACED_AFTER = 60
"""For this many seconds, a dry run counts a pod that it has reported against the pod's disruption budget."""
RECHECKED, RECHECK_SECONDS = 8, 2
"""Before a pod goes in place of those whose eviction failed, this many of them are tried again, for this long."""


class SpentError(kube.KubeError):
    """The cluster's budget allows no eviction before the time `until`."""

    def __init__(self, message: str, until: float) -> None:
        super().__init__(message)
        self.until = until


class ClusterBudget:
    """Limits how many evictions that are not urgent all agents together may make in a window of time.

    An annotation on a Lease lists the recent ones. An agent evicts only once it has added its own to the list, by
    compare-and-swap.
    """

    def __init__(self, client: kube.Client, lease: Metadata, limit: int, window: float) -> None:
        self._client = client
        self._lease = lease
        self._limit = limit
        self._window = window

    async def spend(self, uid: str) -> None:
        """Enters the pod in the budget, or raises a `KubeError`. A pod that is entered again still counts once."""
        await kube.retry_conflicts(partial(self._add_to_lease, uid), _ATTEMPTS)

    async def _add_to_lease(self, uid: str) -> None:
        found, now = await kube.get(self._client, LEASE, self._lease, Object), time.time()
        listed = self._read(found.metadata) if found else {}
        others = {pod: when for pod, when in listed.items() if pod != uid and when > now - self._window}
        if len(others) >= self._limit:
            message = f"the cluster's budget of {self._limit} in {Duration(self._window)} is spent"
            raise SpentError(message, until=min([now, *others.values()]) + self._window)
        metadata: dict[str, object] = {"annotations": {BUDGET_ANNOTATION: json.dumps(others | {uid: round(now, 3)})}}
        if found:
            metadata["resourceVersion"] = found.metadata.resource_version
            await kube.patch(self._client, LEASE, self._lease, {"metadata": metadata})
        else:
            metadata |= {"name": self._lease.name, "namespace": self._lease.namespace}
            await kube.create(self._client, LEASE, {"metadata": metadata})

    def _read(self, lease: Metadata) -> dict[str, float]:
        try:
            return decode(lease.annotations.get(BUDGET_ANNOTATION, "{}").encode(), dict[str, float])
        except msgspec.DecodeError as error:
            raise kube.KubeError(
                f"the annotation {BUDGET_ANNOTATION} of the Lease {lease.key} is broken: remove it"
            ) from error


class Evictor:
    """Queues the orders of one judge, and tells the judge how each of them ended."""

    def __init__(
        self,
        client: kube.Client,
        node: str,
        judge: Judge,
        budget: ClusterBudget,
        record: Callable[[str, Request, Result], None],
        registry: CollectorRegistry,
    ) -> None:
        self.judge = judge
        self._client = client
        self._node = node
        self._budget = budget
        self._record = record
        self._orders: dict[tuple[str, str], EvictionOrder] = {}
        """The orders whose outcome the executor may still report, by plugin and UID."""
        self._producers: Collection[str] = ()
        self._reported: list[tuple[Metadata, float]] = []
        """The pods that a dry run would have evicted, and when."""
        self._answered: set[str] = set()
        """The pods in flight whose dry-run request succeeded. If they fail after that, an outage is not the likely
        cause.
        """
        self._executor = Executor(client, self, self, registry)
        self._executor.configure({Lane.SLOW: 1 / judge.settings.node_interval}, max_grace=None)

    async def run(self) -> None:
        await self._executor.run()

    def carry_out(self, verdict: Verdict) -> None:
        """Makes the queue match the verdict. An earlier order that the verdict does not repeat is withdrawn."""
        for order in verdict.given_up:
            self._record(order.cause.plugin, self._request(order), WITHDRAWN)
        earlier, self._producers = self._producers, dict.fromkeys(order.cause.plugin for order in verdict.orders)
        self._orders |= {(order.cause.plugin, order.pod.uid): order for order in verdict.orders}
        for plugin in dict.fromkeys((*earlier, *self._producers)):
            self._executor.replace(plugin, [self._unit(each) for each in verdict.orders if each.cause.plugin == plugin])

    def forget_all_but(self, uids: Collection[str]) -> None:
        self._orders = {key: order for key, order in self._orders.items() if order.pod.uid in uids}
        self._answered.intersection_update(uids)

    def _unit(self, order: EvictionOrder) -> EvictionUnit:
        lane = Lane.PRESSURE if order.is_urgent else Lane.SLOW
        return EvictionUnit(order.cause.plugin, lane, (self._request(order),), is_dry_run=self.judge.is_dry_run)

    def _request(self, order: EvictionOrder) -> Request:
        return Request(order.pod.metadata, self._node, order.why, order.grace_seconds, facts=order.facts)

    # The executor calls the next four methods: this object is both its journal and its producer.

    def record(self, action: str, request: Request, result: Result) -> None:
        """Reports how an eviction ended, and passes that on to the judge."""
        self._record(action, request, result)
        if result.outcome is Outcome.REPORTED:
            self._reported.append((request.pod, time.monotonic()))
        if (order := self._orders.get((action, request.pod.uid))) is None:
            return
        if result.outcome in (Outcome.ACCEPTED, Outcome.REPORTED) or result is LEFT_BY_ITSELF:
            self.judge.evicted(order, time.time())
        elif not result.is_failure or (result.is_transient and self.judge.is_dry_run):
            self.judge.dropped(order)
        elif result.is_transient and order.pod.uid not in self._answered:
            self.judge.failed(order, time.time())
        else:
            self.judge.refused(order, time.time())
        self._answered.discard(order.pod.uid)

    async def prepare(self, unit: EvictionUnit) -> None:
        """Checks that the pod can be evicted, and draws on the cluster's budget unless that is urgent."""
        [request] = unit.requests
        if unit.is_dry_run:  # A dry run's account may not use the Eviction API, so it reads the budgets itself.
            self._reported = [(pod, when) for pod, when in self._reported if time.monotonic() - when < REPLACED_AFTER]
            neighbours = [pod for pod, _ in self._reported if pod.namespace == request.pod.namespace]
            await check_budgets(self._client, [request.pod, *neighbours])
        else:
            await self._dry_run_eviction(request, unit.lane)
        if unit.lane is Lane.SLOW:
            try:
                await self._budget.spend(request.pod.uid)
            except SpentError as error:
                self._pause(error.until)
                raise NoUseError(str(error)) from error
            except kube.KubeError as error:
                self._pause(time.time())
                raise NoUseError(f"the cluster's budget cannot be drawn on: {error}") from error

    def marking(self, job: WholeJob, unit: EvictionUnit) -> AbstractAsyncContextManager[None]:
        """Does nothing, since the agent never evicts a job whole."""
        return nullcontext()

    def give_back(self, entry: Entry, result: Result) -> None:
        """Does nothing, since `record` has told the judge already."""

    async def _dry_run_eviction(self, request: Request, lane: Lane) -> None:
        """Asks the API server once whether it would evict the pod.

        In this way a pod that is bound to stay takes little time, and none of the cluster's budget.
        """
        try:
            await kube.evict_pod(self._client, request.pod, request.grace_seconds, dry_run=True)
        except kube.KubeError as error:
            if error.transient or lane is Lane.SLOW:
                raise
            return  # The executor meets the same refusal, and finds out whether the pod has left by itself.
        self._answered.add(request.pod.uid)
        self.judge.unanswered.pop(request.pod.uid, None)
        # An outage fails each pod in turn. Without this check, whichever was next when it ended would be evicted.
        earlier = [order for order, _ in self.judge.unanswered.values()][:RECHECKED]
        if any(await asyncio.gather(*map(self._could_go_now, earlier))):
            self.judge.unanswered.clear()
            raise NoUseError("a pod that should go before it can be evicted again")

    async def _could_go_now(self, order: EvictionOrder) -> bool:
        try:
            async with asyncio.timeout(RECHECK_SECONDS):
                await kube.evict_pod(self._client, order.pod.metadata, order.grace_seconds, dry_run=True)
        except (kube.KubeError, TimeoutError):
            return False
        return True

    def _pause(self, until: float) -> None:
        self.judge.paused_until = until + random.uniform(0, BUDGET_PAUSE)
