"""Keeps what is written before an eviction, so that the next process can go on where this one stopped.

- `nominatedNodeName` on the preemptor's pods keeps their room.
- An annotation, the mark, on a PodGroup whose job goes whole says that its remaining pods must follow.
- An annotation on the root queue has the count behind the hourly budget.
"""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from math import ceil
from weakref import WeakValueDictionary

from lahar import kube
from lahar.cluster.evictions import HOUR, EvictionCount, encode_count
from lahar.eviction_queue import Request, WholeJob
from lahar.objects import Metadata, Pod, Queue
from lahar.objects.podgroups import OTHER_GROUP_KINDS, group_behind
from lahar.objects.volcano import EVICTING_ANNOTATION, ROOT_QUEUE
from lahar.runtime.eviction_executor import Outcome, Result, UnpreparedError
from lahar.runtime.eviction_executor.results import LEFT_BY_ITSELF
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import Placement
from lahar.service.evictor.annotating import annotate_group

log = logging.getLogger(__name__)

_GONE_OR_REPLACED = (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)

INHERITED_SECONDS = 6.0
"""Another process's mark stands for this long, because its first delete may still be on the way."""

_WHAT = "the hourly count of evictions"


@dataclass(slots=True)
class _Nomination:
    """The node that one pod should show, and the node that was last written."""

    pod: Metadata
    wanted: str = ""
    written: str | None = None
    # One write at a time, or an older one could land last.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Nominations:
    """Writes `nominatedNodeName`, in the background or, before an eviction, at once."""

    def __init__(self, client: kube.Client, work_queue: WorkQueue, priority_of: Callable[[str], int]) -> None:
        """`priority_of` gives a pod's priority by its key."""
        self._priority_of = priority_of
        self._client = client
        self._work_queue = work_queue
        self._by_pod: dict[str, _Nomination] = {}

    def decide(self, placements: Iterable[Placement]) -> None:
        for pod, node in placements:
            nomination = self._by_pod.get(pod.key)
            if nomination is None or nomination.pod.uid != pod.uid:
                nomination = self._by_pod[pod.key] = _Nomination(pod.metadata)
            # Someone else may have changed the field, so even a repeated decision is written.
            nomination.wanted, nomination.written = node, None
            write = partial(self._write_unless_gone, nomination)
            sender = kube.Sender(pod.namespace, priority=self._priority_of(pod.key))
            self._work_queue.put(f"the nomination of {pod.key}", write, sender=sender)

    def forget(self, key: str) -> None:
        self._by_pod.pop(key, None)

    async def confirm(self, pods: Iterable[Metadata]) -> None:
        """Returns once each pod shows the latest decision about it. Raises a `KubeError` if one cannot."""
        await asyncio.gather(*map(self._confirm, pods))

    async def _confirm(self, pod: Metadata) -> None:
        nomination = self._by_pod.get(pod.key)
        if nomination is None or nomination.pod.uid != pod.uid:
            raise UnpreparedError(f"its preemptor {pod.key} is gone", "its preemptor is gone")
        try:
            await self._write(nomination)
        except kube.KubeError as error:
            summary = "cannot nominate its preemptor"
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


class Marks:
    """Puts the mark on a PodGroup while its job goes whole, and removes it afterwards."""

    def __init__(self, client: kube.Client, work_queue: WorkQueue, ask_for_cycle: Callable[[], None]) -> None:
        self._ask_for_cycle = ask_for_cycle
        self._client = client
        self._work_queue = work_queue
        self._marked: set[str] = set()
        self._users: Counter[str] = Counter()
        self._kept_until: dict[str, float] = {}
        # One write at a time, or a removal could land after the mark that follows it.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def observe(self, key: str, group: Metadata) -> None:
        """Notes a mark that another process has written, so that it is removed in the end."""
        if EVICTING_ANNOTATION in group.annotations and key not in self._marked:
            self._marked.add(key)
            self._kept_until[key] = time.time() + INHERITED_SECONDS
            asyncio.get_running_loop().call_later(INHERITED_SECONDS + 0.1, self._ask_for_cycle)

    @asynccontextmanager
    async def marking(self, job: WholeJob, *, is_written: bool) -> AsyncIterator[None]:
        """Keeps the job marked while the context is open."""
        self._work_queue.withdraw(_removal(job.key))
        self._marked.add(job.key)
        self._users[job.key] += 1
        try:
            if not is_written:
                await self._write(job.key, job.mark)
            yield
        finally:
            self._users[job.key] -= 1
            if not self._users[job.key]:
                del self._users[job.key]

    def keep(self, job: WholeJob, until: float) -> None:
        self._kept_until[job.key] = until

    def remove_unused(self, cycle_began: float, jobs_under_way: Callable[[], set[str]]) -> None:
        """Removes the marks that no eviction needs any more.

        Call it at the end of a cycle: by then the core has asked for the rest of any job that a crash cut short.
        """
        self._kept_until = {key: until for key, until in self._kept_until.items() if until > cycle_began}
        if unused := self._marked - self._users.keys() - self._kept_until.keys():
            for key in unused - jobs_under_way():
                self._marked.remove(key)
                self._work_queue.put(_removal(key), partial(self._write, key, None), sender=kube.Sender.of(key))

    async def _write(self, key: str, mark: str | None) -> None:
        """Writes or removes the mark.

        On a kind of PodGroup that is not Volcano's, a refusal is only logged. Lahar may lack the right to write there,
        and to fail would make the job's pods unevictable.
        """
        async with self._locks.setdefault(key, asyncio.Lock()):
            try:
                await annotate_group(self._client, key, {EVICTING_ANNOTATION: mark})
            except kube.KubeError as error:
                if error.transient or group_behind(key)[0] not in OTHER_GROUP_KINDS:
                    raise
                log.warning("cannot write on %s whether it is being evicted whole: %s", key, error)


def _removal(key: str) -> str:
    return f"the end of the eviction of {key}"


class StoredBudget:
    """Writes the hourly count to the root queue, ahead of the evictions that it counts."""

    def __init__(self, client: kube.Client, work_queue: WorkQueue, earlier: EvictionCount) -> None:
        self._client = client
        self._work_queue = work_queue
        self._earlier = earlier
        self._limit: int | None = None
        self._charged: OrderedDict[str, int] = OrderedDict()
        """This has the minute of each pod by its UID, oldest first. So a pod that is asked for twice counts once."""
        self._is_stored = True
        # One write at a time, or an older count could land last.
        self._lock = asyncio.Lock()

    def configure(self, limit: int | None) -> None:
        self._limit = limit
        if self._earlier.is_final:
            self._settle_problem()
            self._store_soon()

    def take_over(self) -> None:
        """Adopts the stored count.

        A minute in the future is taken for this one, so a wrong clock costs an hour at most.
        """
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
        """Replaces a count that cannot be read by the whole budget, since that much may have been spent."""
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
            self._work_queue.put(_WHAT, self._store)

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
    """Returns the time at which this minute ends, so that no eviction is forgotten before its hour is over."""
    return ceil(time.time() / 60) * 60
