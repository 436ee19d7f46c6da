"""Writes the count behind the hourly budget to the root queue, ahead of the evictions that it counts."""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from math import ceil

from lahar import kube
from lahar.cluster.eviction_count import HOUR, EvictionCount, encode_count
from lahar.eviction_queue import Request
from lahar.objects import Metadata, Queue
from lahar.objects.volcano import ROOT_QUEUE
from lahar.runtime.eviction_executor import Outcome, Result, UnpreparedError
from lahar.runtime.eviction_executor.results import LEFT_BY_ITSELF
from lahar.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

_WHAT = "the hourly count of evictions"


class StoredBudget:
    def __init__(self, client: kube.Client, queue: WorkQueue, earlier: EvictionCount) -> None:
        self._client = client
        self._queue = queue
        self._earlier = earlier
        self._limit: int | None = None
        self._charged: OrderedDict[str, int] = OrderedDict()
        """The minute of each pod, by its UID, oldest first. So a pod that is asked for twice counts once."""
        self._is_stored = True
        # One write at a time, or an older count could land last.
        self._lock = asyncio.Lock()

    def configure(self, limit: int | None) -> None:
        self._limit = limit
        if self._earlier.is_final:
            self._settle_problem()
            self._store_soon()

    def take_over(self) -> None:
        """A minute that has yet to come is taken for this one, so that a wrong clock costs an hour at most."""
        earlier, this_minute, pods = self._earlier, _this_minute(), Counter[int]()
        for minute, count in earlier.pods.items():
            pods[min(minute, this_minute)] += count
        self._is_stored = pods == earlier.pods
        earlier.pods, earlier.is_final = pods, True
        self.configure(self._limit)

    async def charge(self, requests: Sequence[Request]) -> None:
        """Returns once the stored count has these pods, or at once if there is no budget."""
        for request in requests:
            self._add(request.pod.uid)
        try:
            await self._store()
        except kube.KubeError as error:
            summary = f"cannot write {_WHAT}"
            raise UnpreparedError(f"{summary} to the queue {ROOT_QUEUE}: {error}", summary) from error

    def settle(self, request: Request, result: Result) -> None:
        """Takes back the charge for a pod that is known to stay, and adds one for a pod that went without any."""
        uid = request.pod.uid
        may_have_gone = result.is_transient or result is LEFT_BY_ITSELF or result.outcome is Outcome.INTERRUPTED
        if result.outcome is Outcome.ACCEPTED and uid not in self._charged:
            self._add(uid)
            self._store_soon()
        elif result.outcome is not Outcome.ACCEPTED and uid in self._charged and not may_have_gone:
            del self._charged[uid]
            self._is_stored = False
            self._store_soon()

    def _add(self, uid: str) -> None:
        self._charged[uid] = minute = _this_minute()
        self._charged.move_to_end(uid)
        while next(iter(self._charged.values())) < minute - HOUR:
            self._charged.popitem(last=False)
        self._is_stored = False

    def _settle_problem(self) -> None:
        """A count that cannot be read may have been of the whole budget, and so is replaced by one that is."""
        earlier = self._earlier
        if earlier.problem and self._limit is not None:
            log.warning(
                "cannot read the annotation %s of the queue %s, so the hourly budget counts as spent from now: %s",
                earlier.annotation,
                ROOT_QUEUE,
                earlier.problem,
            )
            earlier.pods, earlier.problem, self._is_stored = {_this_minute(): self._limit}, None, False

    def _store_soon(self) -> None:
        if self._limit is not None and not self._is_stored:
            self._queue.put(_WHAT, self._store)

    async def _store(self) -> None:
        async with self._lock:
            if self._limit is None or self._is_stored:
                return
            oldest, pods = time.time() - HOUR, Counter(self._charged.values()) + Counter(self._earlier.pods)
            text = encode_count({minute: count for minute, count in pods.items() if minute > oldest})
            changes = {"metadata": {"annotations": {self._earlier.annotation: text}}}
            self._is_stored = True  # Whatever is charged during the write sets this back, and waits for the next.
            try:
                await kube.patch(self._client, Queue.api, Metadata(ROOT_QUEUE), changes)
            except kube.KubeError:
                self._is_stored = False
                raise


def _this_minute() -> int:
    """The time at which it ends, so that no eviction is forgotten before its hour is over."""
    return ceil(time.time() / 60) * 60
