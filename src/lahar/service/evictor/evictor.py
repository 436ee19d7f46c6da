"""Carries out the core's evictions. The cluster already counts the victims as leaving, so only a setback goes back."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from prometheus_client import CollectorRegistry

from lahar.cluster.reason import counted
from lahar.eviction_queue import Entry, Lane, Unit, WholeJob
from lahar.objects import Object, Pod, PodGroup, Unreadable
from lahar.runtime.eviction_executor import Executor, Journal, Outcome, Result
from lahar.runtime.notice import Notice
from lahar.runtime.outbox import Outbox
from lahar.scheduler.config.settings import Evictions
from lahar.scheduler.decisions import Evict, Nominate, Withdraw, WouldEvict
from lahar.service.evictor.marks import Marks
from lahar.service.evictor.nominations import Nominations
from lahar.service.evictor.units import unit_of
from lahar.service.rehearsals import rehearse_claim
from lahar.service.wiring import Wiring

# A refusal outlasts the usual time between two shuffles, so that the next one tries another pod.
SPARED_SECONDS = {Outcome.REFUSED: 360, Outcome.FAILED: 30, Outcome.WITHDRAWN: 0}


class Evictor:
    def __init__(self, wiring: Wiring, outbox: Outbox, registry: CollectorRegistry) -> None:
        self._client, self._events, self._cluster, self._inbox = wiring
        self._nominations = Nominations(self._client, outbox)
        self._marks = Marks(self._client, outbox, self._inbox.wake)
        self._journal = Journal(self._events, registry)
        self._executor = Executor(self._client, self, self._journal, registry)

    async def run(self) -> None:
        await self._executor.run()

    def configure(self, settings: Evictions) -> None:
        rates = {Lane.CLAIM: settings.claim_rate, Lane.SLOW: settings.shuffle_rate}
        self._executor.configure(rates, settings.max_grace)

    def observe(self, item: Object | Unreadable) -> None:
        match item:
            case PodGroup():
                self._marks.observe(item.metadata)
            case Pod() if item.status.has_finished:
                # Its room is free already, and deleting it would take its logs and its result.
                self._executor.withdraw([item.metadata.uid])

    def forget(self, kind: type[Object], key: str) -> None:
        if kind is Pod:
            self._nominations.forget(key)

    def take(self, decision: Evict | WouldEvict | Withdraw | Nominate) -> None:
        match decision:
            case Evict():
                self._nominations.decide(decision.nominations)
                self._executor.add(unit_of(decision, self._cluster))
            case WouldEvict(eviction):
                self._report(eviction)
            case Withdraw(pods):
                self._executor.withdraw(pod.uid for pod in pods)
            case Nominate(placements):
                self._nominations.decide(placements)

    def end_cycle(self, began: float) -> None:
        self._marks.remove_unheld(began, self._executor.jobs_under_way)

    def _report(self, eviction: Evict) -> None:
        requests = unit_of(eviction, self._cluster).requests
        for request in requests:
            self._journal.record(eviction.action, request, Result(Outcome.REPORTED))
        if (job := self._cluster.jobs.get(eviction.claimant or "")) and job.group:
            names = ", ".join(request.pod.key for request in requests)
            text = f"{eviction.action} is set to report, and would evict {counted(len(requests), 'pod')}: {names}"
            self._events.tell(PodGroup.api, job.group.metadata, Notice.cut_to_fit("WouldEvict", text), once=True)

    # What the executor asks of a producer.

    async def prepare(self, unit: Unit) -> None:
        await self._nominations.confirm(unit.claimants)
        await rehearse_claim(self._client, self._cluster, self._inbox, unit.claimants)

    @asynccontextmanager
    async def marking(self, job: WholeJob, unit: Unit) -> AsyncIterator[None]:
        try:
            async with self._marks.holding(job, is_written=unit.is_under_way):
                yield
        finally:
            self._inbox.wake()  # The mark is removed at the end of a cycle.

    def give_back(self, entry: Entry, result: Result) -> None:
        request, until = entry.request, time.time() + SPARED_SECONDS[result.outcome]
        if entry.must_follow and request.whole_job:
            self._marks.keep(request.whole_job, until)  # By the mark, the core knows to ask for this pod again.
        self._inbox.post(partial(self._cluster.spare, request.pod.key, request.pod.uid, result.why, until))
