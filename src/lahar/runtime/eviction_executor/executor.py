"""Pops the eviction queue, and sees each unit through in a task of its own, so that none waits for another.

A unit is of use only if all of it goes. So whatever could stop one of its pods comes before the first is evicted: the
producer's preparations, a server-side dry run of every request, and the marks on the jobs that go whole.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from prometheus_client import CollectorRegistry, Gauge

from lahar import kube
from lahar.eviction_queue import Entry, EvictionQueue, EvictionUnit, Lane, Request, WholeJob
from lahar.runtime.eviction_executor.results import ANOTHER_POD_STAYS, WITHDRAWN, Outcome, Result
from lahar.runtime.eviction_executor.sender import EvictionSender, check_budgets, meets_budgets
from lahar.runtime.tasks import wait_at_most


class Producer(Protocol):
    """Whoever asks for evictions.

    If one of its methods raises a `KubeError`, the pods concerned stay, and are given back.
    """

    async def prepare(self, unit: EvictionUnit) -> None:
        """Writes or checks whatever must be settled before the unit's first pod goes."""

    def marking(self, job: WholeJob, unit: EvictionUnit) -> AbstractAsyncContextManager[None]:
        """Returns a context that is open from before the job's first pod goes until after its last."""

    def give_back(self, entry: Entry, result: Result) -> None:
        """Takes back a pod that stays, although it is still wanted gone."""


class Recorder(Protocol):
    """A `Journal`, or something that passes results on to one."""

    def record(self, action: str, request: Request, result: Result) -> None: ...


class Executor:
    """Owns an eviction queue, and carries out each unit when it falls due."""

    def __init__(
        self,
        client: kube.Client,
        producer: Producer,
        journal: Recorder,
        registry: CollectorRegistry,
        charge: Callable[[Sequence[Request]], Awaitable[None]] | None = None,
        priority_of: Callable[[EvictionUnit], int] = lambda unit: 0,
    ) -> None:
        """`charge` is called last before a unit's first pod goes. If it raises a `KubeError`, they all stay.

        `priority_of` gives the priority of all the requests that are sent for a unit.
        """
        self._priority_of = priority_of
        self._client = client
        self._charge = charge
        self._producer = producer
        self._journal = journal
        self._queue = EvictionQueue()
        self._sender = EvictionSender(client, self._queue)
        self._unsettled: set[Entry] = set()
        """These entries have been popped, so their task reports them even if they are withdrawn."""
        self._budget_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._has_news = asyncio.Event()
        length = Gauge(
            "lahar_eviction_queue_length", "Victims whose eviction is not yet accepted.", ["lane"], registry=registry
        )
        for lane in Lane:
            length.labels(lane.label).set_function(partial(self._length_of, lane))

    def configure(self, rates: Mapping[Lane, float], max_grace: float | None) -> None:
        for lane, rate in rates.items():
            self._queue.set_rate(lane, rate)
        self._sender.max_grace = max_grace
        self._has_news.set()

    def add(self, unit: EvictionUnit) -> None:
        self._queue.add([unit])
        self._has_news.set()

    def replace(self, producer: str, units: Sequence[EvictionUnit]) -> None:
        """Queues these units, and withdraws whatever else the producer has asked for."""
        earlier = {entry.uid for entry in self._queue.entries() if entry.unit.producer == producer}
        self.withdraw(earlier - {request.pod.uid for unit in units for request in unit.requests})
        if units:
            self._queue.add(units, replacing=producer)
            self._has_news.set()

    def withdraw(self, uids: Iterable[str]) -> None:
        for entry in self._queue.withdraw(uids):
            if entry not in self._unsettled:
                self._journal.record(entry.unit.producer, entry.request, WITHDRAWN)

    def jobs_under_way(self) -> set[str]:
        return {job.key for entry in self._queue.entries() if entry.must_follow and (job := entry.request.whole_job)}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._has_news.clear()
                for entries in self._queue.pop(time.monotonic()):
                    self._unsettled.update(entries)
                    with kube.at_priority(self._priority_of(entries[0].unit)):
                        tasks.create_task(self._carry_out(entries))
                await wait_at_most(self._queue.next_due - time.monotonic(), self._has_news)

    async def _carry_out(self, entries: list[Entry]) -> None:
        unit = entries[0].unit
        try:
            await self._producer.prepare(unit)
            if unit.is_dry_run:
                for entry in entries:
                    self._settle([entry], Result(Outcome.REPORTED) if self._queue.wants(entry) else WITHDRAWN)
                return
            async with self._turn_at_budgets(entries[0]), AsyncExitStack() as marks:
                if failures := await self._dry_run(entries) or await self._mark(entries, marks):
                    for entry in entries:
                        self._give_up([entry], failures.get(entry, ANOTHER_POD_STAYS))
                    return
                wanted = [entry.request for entry in entries if self._queue.wants(entry)]
                if self._charge and wanted and not unit.is_under_way:
                    await self._charge(wanted)
                await self._send_all(entries)
        except kube.KubeError as error:
            self._give_up(entries, Result.of(error))

    def _turn_at_budgets(self, entry: Entry) -> AbstractAsyncContextManager[None]:
        """A namespace's slow evictions go one unit at a time, or two could both count on what a budget has left."""
        if entry.unit.lane is Lane.SLOW and meets_budgets(entry):
            return self._budget_locks.setdefault(entry.request.pod.namespace, asyncio.Lock())
        return nullcontext()

    async def _dry_run(self, entries: list[Entry]) -> dict[Entry, Result]:
        """Sends server-side dry runs, and returns the failures that the entries would meet."""
        if entries[0].unit.is_under_way:
            return {}
        if not meets_budgets(entries[0]):
            # Even one pod gets a dry run, or it could be told of a preemption that is then refused.
            return await self._sender.dry_run(entries)
        # Nobody waits for the room of these, so only the pods of a job that goes whole depend on each other.
        for members in _parts(entries):
            if len(members) > 1:
                await check_budgets(self._client, [entry.request.pod for entry in members])
                if failures := await self._sender.dry_run(members):
                    return dict.fromkeys(members, next(iter(failures.values())))
        return {}

    async def _mark(self, entries: list[Entry], marks: AsyncExitStack) -> dict[Entry, Result]:
        """Marks the jobs that go whole, and returns the entries whose job could not be marked."""

        async def mark(members: list[Entry]) -> None:
            try:
                if (job := members[0].request.whole_job) and any(map(self._queue.wants, members)):
                    await marks.enter_async_context(self._producer.marking(job, members[0].unit))
            except kube.KubeError as error:
                failures.update(dict.fromkeys(members, Result.of(error)))

        failures: dict[Entry, Result] = {}
        await asyncio.gather(*map(mark, _parts(entries)))
        return failures

    async def _send_all(self, entries: list[Entry]) -> None:
        """Evicts the pods.

        A webhook may pass a dry run and refuse the real request, so pods that have resisted before go first.
        """
        parts = _parts(sorted(entries, key=lambda entry: not entry.request.is_doubtful))
        ahead = [part for part in parts if part[0].request.is_doubtful and not part[0].must_follow]
        rest = parts[len(ahead) :]
        if all(await asyncio.gather(*map(self._send_part, ahead))):
            await asyncio.gather(*map(self._send_part, rest))
        else:
            self._give_up([entry for part in rest for entry in part], ANOTHER_POD_STAYS)

    async def _send_part(self, entries: list[Entry]) -> bool:
        """Sends one pod first, so that a job which cannot begin to go stays whole. Says whether all went well."""
        rest = deque(entries)
        while rest and not rest[0].must_follow:
            result = await self._send(first := rest.popleft())
            if result.is_failure:
                self._settle(rest, result._replace(why=f"{first.request.pod.key}, of its job, stays: {result.why}"))
                return False
        return not any(result.is_failure for result in await asyncio.gather(*map(self._send, rest)))

    async def _send(self, entry: Entry) -> Result:
        try:
            result = await self._sender.send(entry)
        except asyncio.CancelledError:  # The request may land all the same, and nobody else knows why it was sent.
            self._journal.record(entry.unit.producer, entry.request, Result(Outcome.INTERRUPTED))
            raise
        self._settle([entry], result)
        return result

    def _give_up(self, entries: Iterable[Entry], result: Result) -> None:
        """Ends the entries. The producer gets back each pod that it still wants gone, even one that is not at fault."""
        for entry in entries:
            is_wanted = self._queue.wants(entry)
            self._settle([entry], result)
            if is_wanted and not result.is_failure:
                self._producer.give_back(entry, result)

    def _settle(self, entries: Iterable[Entry], result: Result) -> None:
        for entry in entries:
            self._unsettled.remove(entry)
            told = WITHDRAWN if result.is_failure and not self._queue.wants(entry) else result
            if told.outcome is Outcome.ACCEPTED:
                self._queue.accept(entry)
            else:
                self._queue.drop(entry)
            self._journal.record(entry.unit.producer, entry.request, told)
            if told.is_failure:
                self._producer.give_back(entry, told)

    def _length_of(self, lane: Lane) -> int:
        return sum(entry.unit.lane is lane for entry in self._queue.entries())


def _parts(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Groups the entries of each job that goes whole, and leaves each other entry on its own."""
    parts: defaultdict[WholeJob | Entry, list[Entry]] = defaultdict(list)
    for entry in entries:
        parts[entry.request.whole_job or entry].append(entry)
    return [*parts.values()]
