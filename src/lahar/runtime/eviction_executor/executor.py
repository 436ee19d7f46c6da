"""Pops the eviction queue, and sees each unit through in a task of its own, so that none waits for another."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Protocol

from prometheus_client import CollectorRegistry, Gauge

from lahar import kube
from lahar.eviction_queue import Entry, EvictionQueue, Lane, Request, Unit, WholeJob
from lahar.runtime.eviction_executor.courier import Courier, meets_budgets
from lahar.runtime.eviction_executor.disruption_budgets import check_budgets
from lahar.runtime.eviction_executor.results import HELD_BACK, WITHDRAWN, NoUseError, Outcome, Result
from lahar.runtime.tasks import wait_at_most


class Producer(Protocol):
    """Where one of these raises a `KubeError`, the pods that it concerns stay, and are given back."""

    async def prepare(self, unit: Unit) -> None:
        """Whatever must be written before the unit's first pod goes."""

    def marking(self, job: WholeJob, unit: Unit) -> AbstractAsyncContextManager[None]:
        """Open from before the job's first pod goes until after its last."""

    def give_back(self, entry: Entry, result: Result) -> None:
        """The pod stays, although it is still wanted gone."""


class Recorder(Protocol):
    """A `Journal`, or what passes the news on to one."""

    def record(self, action: str, request: Request, result: Result) -> None: ...


class Executor:
    def __init__(self, client: kube.Client, producer: Producer, journal: Recorder, registry: CollectorRegistry) -> None:
        self._client = client
        self._producer = producer
        self._journal = journal
        self._queue = EvictionQueue()
        self._courier = Courier(client, self._queue)
        self._unsettled: set[Entry] = set()
        """Popped, and so reported by their task even if they are withdrawn."""
        self._has_news = asyncio.Event()
        length = Gauge("lahar_eviction_queue_length", "Pods not yet accepted.", ["lane"], registry=registry)
        for lane in Lane:
            length.labels(lane.name.lower()).set_function(partial(self._length_of, lane))

    def configure(self, rates: Mapping[Lane, float], max_grace: float | None) -> None:
        for lane, rate in rates.items():
            self._queue.set_rate(lane, rate)
        self._courier.max_grace = max_grace
        self._has_news.set()

    def add(self, unit: Unit) -> None:
        self._queue.add([unit])
        self._has_news.set()

    def replace(self, producer: str, units: Sequence[Unit]) -> None:
        """Withdraws whatever else the producer has asked for."""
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
                    tasks.create_task(self._carry_out(entries))
                await wait_at_most(self._queue.next_due - time.monotonic(), self._has_news)

    async def _carry_out(self, entries: list[Entry]) -> None:
        try:
            await self._producer.prepare(entries[0].unit)
        except NoUseError as error:
            for entry in entries:
                self._hold_back(entry, Result(Outcome.WITHDRAWN, str(error)))
            return
        except kube.KubeError as error:
            self._settle(entries, Result.of(error))
            return
        if entries[0].unit.is_dry_run:
            for entry in entries:
                self._settle([entry], Result(Outcome.REPORTED) if self._queue.wants(entry) else WITHDRAWN)
            return
        if len(entries) > 1 and not entries[0].must_follow and await self._is_held_back(entries):
            return
        jobs: defaultdict[WholeJob, list[Entry]] = defaultdict(list)
        async with asyncio.TaskGroup() as tasks:
            for entry in entries:
                if entry.request.whole_job:
                    jobs[entry.request.whole_job].append(entry)
                else:
                    tasks.create_task(self._send(entry))
            for job, members in jobs.items():
                tasks.create_task(self._send_whole(job, members))

    async def _is_held_back(self, entries: list[Entry]) -> bool:
        """If a pod resists again, the others would go for nothing, time after time."""
        doubtful = [entry for entry in entries if entry.request.is_doubtful]
        results = dict(zip(doubtful, await asyncio.gather(*map(self._courier.rehearse, doubtful)), strict=True))
        if not any(result.is_setback for result in results.values()):
            return False
        for entry in entries:
            if entry in results and results[entry].is_setback:
                self._settle([entry], results[entry])
            else:
                self._hold_back(entry, HELD_BACK)
        return True

    def _hold_back(self, entry: Entry, result: Result) -> None:
        is_wanted = self._queue.wants(entry)
        self._settle([entry], result)
        if is_wanted:
            self._producer.give_back(entry, result)

    async def _send(self, entry: Entry) -> None:
        self._settle([entry], await self._deliver(entry))

    async def _deliver(self, entry: Entry) -> Result:
        try:
            return await self._courier.send(entry)
        except asyncio.CancelledError:  # The request may land all the same, and nobody else knows why it was sent.
            self._journal.record(entry.unit.producer, entry.request, Result(Outcome.INTERRUPTED))
            raise

    async def _send_whole(self, job: WholeJob, entries: list[Entry]) -> None:
        try:
            if len(entries) > 1 and meets_budgets(entries[0]) and (setback := await self._rehearse(entries)):
                self._settle(entries, setback)
            elif not any(map(self._queue.wants, entries)):
                self._settle(entries, WITHDRAWN)
            else:
                async with self._producer.marking(job, entries[0].unit):
                    await asyncio.gather(*map(self._send, await self._lead(entries)))
        except kube.KubeError as error:
            self._settle(entries, Result.of(error))

    async def _rehearse(self, entries: list[Entry]) -> Result | None:
        await check_budgets(self._client, [entry.request.pod for entry in entries])
        results = await asyncio.gather(*map(self._courier.rehearse, entries))
        return next((result for result in results if result.is_setback), None)

    async def _lead(self, entries: list[Entry]) -> list[Entry]:
        """Sends one pod ahead, so that a job which cannot begin to go stays whole. Returns those that follow it."""
        rest = deque(entries)
        while rest and not rest[0].must_follow:
            result = await self._deliver(first := rest.popleft())
            self._settle([first], result)
            if result.is_setback:
                self._settle(rest, result._replace(why=f"{first.request.pod.key}, of its job, stays: {result.why}"))
                return []
        return [*rest]

    def _settle(self, entries: Iterable[Entry], result: Result) -> None:
        for entry in entries:
            self._unsettled.remove(entry)
            told = WITHDRAWN if result.is_setback and not self._queue.wants(entry) else result
            if told.outcome is Outcome.ACCEPTED:
                self._queue.accept(entry)
            else:
                self._queue.drop(entry)
            self._journal.record(entry.unit.producer, entry.request, told)
            if told.is_setback:
                self._producer.give_back(entry, told)

    def _length_of(self, lane: Lane) -> int:
        return sum(entry.unit.lane is lane for entry in self._queue.entries())
