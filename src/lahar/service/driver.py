"""The loop around the core: take in what has changed, run a cycle, hand each decision to its writer."""

import logging
import time
from collections.abc import Iterator
from contextlib import aclosing
from functools import partial
from math import inf
from typing import Any

from lahar import kube
from lahar.cluster import Cluster
from lahar.objects import KINDS, Object, Pod, Unreadable
from lahar.runtime.events import Events
from lahar.runtime.tasks import in_turns, race
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.decisions import (
    Decision,
    Evict,
    JobStatus,
    Nominate,
    QueueStatus,
    Sleep,
    Start,
    Withdraw,
    WouldEvict,
)
from lahar.service.binder import Binder
from lahar.service.evicting import Evictor
from lahar.service.inbox import Inbox
from lahar.service.loads import Loads
from lahar.service.metrics import Meters
from lahar.service.outboxes import Outboxes
from lahar.service.status import Board, GroupBoard, PodBoard, QueueBoard

log = logging.getLogger(__name__)


class Driver:
    def __init__(
        self, configuration: Configuration, cluster: Cluster, client: kube.Client, outboxes: Outboxes, meters: Meters
    ) -> None:
        self._cluster = cluster
        self._client = client
        self._meters = meters
        self._inbox = Inbox()
        self._unlisted = set(KINDS)
        self._next_cycle = inf
        events = Events(client, outboxes.events)
        self._binder = Binder(client, outboxes.binds, events, self._inbox, cluster)
        self._evictor = Evictor(client, outboxes.claims, events, self._inbox, cluster, meters.registry)
        self._pods = PodBoard(client, outboxes, events)
        self._groups = GroupBoard(client, outboxes, events)
        self._queues = QueueBoard(client, outboxes, events)
        boards: list[Board[Any, Any]] = [self._groups, self._queues, self._pods]
        self._boards = {board.kind: board for board in boards}
        self._configure(configuration)

    async def run(self) -> None:
        await race(self._decide(), self._evictor.run(), *map(self._follow, KINDS))

    def reconfigure(self, configuration: Configuration) -> None:
        self._inbox.post(partial(self._configure, configuration))
        self._inbox.post(partial(log.info, "reloaded the configuration"))

    def report_loads(self, loads: Loads) -> None:
        self._inbox.post(partial(self._cluster.report_loads, loads))

    def _configure(self, configuration: Configuration) -> None:
        self._scheduler = Scheduler(configuration, zone=None)
        self._evictor.configure(configuration.evictions)
        self._meters.configure(configuration.evictions)

    async def _follow(self, kind: type[Object]) -> None:
        async with aclosing(kube.follow(self._client, kind)) as updates:
            async for update in updates:
                self._inbox.post(partial(self._take_in, update))

    async def _decide(self) -> None:
        while True:
            await self._inbox.wait(until=self._next_cycle)
            await in_turns(self._inbox.apply())
            if not self._unlisted:
                await in_turns(self._cycle())

    def _take_in(self, update: kube.Update) -> None:
        match update:
            case kube.Changed(item):
                self._apply(item)
            case kube.Deleted(kind, key):
                self._remove(kind, key)
            case kube.Listed(kind) if kind in self._unlisted:
                self._unlisted.remove(kind)
                if not self._unlisted:
                    log.info("read the cluster: scheduling")

    def _apply(self, item: Object | Unreadable) -> None:
        kind = item.kind if isinstance(item, Unreadable) else type(item)
        if isinstance(item, Unreadable):
            log.warning("%s %s cannot be read: %s", kind.api.kind, item.metadata.key, item.problem)
        self._cluster.apply(item)
        self._evictor.observe(item)
        if board := self._boards.get(kind):
            board.observe(item)

    def _remove(self, kind: type[Object], key: str) -> None:
        self._cluster.remove(kind, key)
        if board := self._boards.get(kind):
            board.forget(key)
        if kind is Pod:
            self._binder.forget(key)
            self._evictor.forget_pod(key)

    def _cycle(self) -> Iterator[None]:
        now, mismatches = time.time(), self._scheduler.work.audit_mismatches
        for decision in self._scheduler.cycle(self._cluster, now):
            self._hand_over(decision)
            yield
        self._meters.audit_mismatches.inc(self._scheduler.work.audit_mismatches - mismatches)
        self._evictor.end_cycle(began=now)
        for board in self._boards.values():
            yield from board.reconcile()

    def _hand_over(self, decision: Decision) -> None:
        match decision:
            case Start():
                self._binder.start(decision)
                self._pods.stop_explaining(decision)
            case Evict() | WouldEvict() | Withdraw() | Nominate():
                self._evictor.take(decision)
            case JobStatus():
                self._groups.show(decision)
                self._pods.explain(decision)
            case QueueStatus():
                self._queues.show(decision)
            case Sleep(until):
                self._next_cycle = until
