"""The annotation that a PodGroup bears while its job goes whole, so that the next process can finish."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from weakref import WeakValueDictionary

from lahar import kube
from lahar.eviction_queue import WholeJob
from lahar.objects import Metadata, PodGroup
from lahar.objects.volcano import EVICTING_ANNOTATION
from lahar.runtime.work_queue import WorkQueue

INHERITED_SECONDS = 6.0
"""How long another process's mark stands: its first delete may still be on the way."""


class Marks:
    def __init__(self, client: kube.Client, queue: WorkQueue, ask_for_cycle: Callable[[], None]) -> None:
        self._ask_for_cycle = ask_for_cycle
        self._client = client
        self._queue = queue
        self._marked: set[str] = set()
        self._holders: Counter[str] = Counter()
        self._kept_until: dict[str, float] = {}
        # One write at a time, or a removal could land after the mark that follows it.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def observe(self, group: Metadata) -> None:
        if EVICTING_ANNOTATION in group.annotations and group.key not in self._marked:
            self._marked.add(group.key)
            self._kept_until[group.key] = time.time() + INHERITED_SECONDS
            asyncio.get_running_loop().call_later(INHERITED_SECONDS + 0.1, self._ask_for_cycle)

    @asynccontextmanager
    async def holding(self, job: WholeJob, *, is_written: bool) -> AsyncIterator[None]:
        self._queue.withdraw(_removal(job.key))
        self._marked.add(job.key)
        self._holders[job.key] += 1
        try:
            if not is_written:
                await self._write(job.key, job.mark)
            yield
        finally:
            self._holders[job.key] -= 1
            if not self._holders[job.key]:
                del self._holders[job.key]

    def keep(self, job: WholeJob, until: float) -> None:
        self._kept_until[job.key] = until

    def remove_unheld(self, cycle_began: float, jobs_under_way: Callable[[], set[str]]) -> None:
        """For the end of a cycle: by then the core has asked for the rest of any job that a crash cut short."""
        self._kept_until = {key: until for key, until in self._kept_until.items() if until > cycle_began}
        if unheld := self._marked - self._holders.keys() - self._kept_until.keys():
            for key in unheld - jobs_under_way():
                self._marked.remove(key)
                self._queue.put(_removal(key), partial(self._write, key, None), sender=kube.Sender.of(key))

    async def _write(self, key: str, mark: str | None) -> None:
        """A PodGroup that is gone needs no mark. To fail on it would make its pods safe from eviction."""
        namespace, _, name = key.partition("/")
        changes = {"metadata": {"annotations": {EVICTING_ANNOTATION: mark}}}
        async with self._locks.setdefault(key, asyncio.Lock()):
            try:
                await kube.patch(self._client, PodGroup.api, Metadata(name, namespace), changes)
            except kube.KubeError as error:
                if not kube.has_status(error, HTTPStatus.NOT_FOUND):
                    raise


def _removal(key: str) -> str:
    return f"the end of the eviction of {key}"
