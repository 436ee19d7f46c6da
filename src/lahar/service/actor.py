"""The driver that acts: it hands each decision to its writer."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from lahar import kube
from lahar.cluster import Cluster
from lahar.objects import Object, Pod, Unreadable
from lahar.runtime.events import Events
from lahar.runtime.tasks import race
from lahar.scheduler import Configuration
from lahar.scheduler.decisions import Decision, Evict, JobStatus, Nominate, QueueStatus, Start, Withdraw, WouldEvict
from lahar.service.binder import Binder
from lahar.service.controllers import Controllers
from lahar.service.driver import Driver
from lahar.service.evicting import Evictor
from lahar.service.journal import Journal
from lahar.service.metrics import Meters
from lahar.service.outboxes import Outboxes
from lahar.service.settings import Settings
from lahar.service.status import Board, GroupBoard, PodBoard, QueueBoard
from lahar.service.volumes import Volumes


class Actor(Driver):
    def __init__(
        self,
        configuration: Configuration,
        cluster: Cluster,
        client: kube.Client,
        meters: Meters,
        outboxes: Outboxes,
        settings: Settings,
    ) -> None:
        super().__init__(configuration, cluster, client, meters)
        events = Events(client, outboxes.events)
        self._is_ready = asyncio.Event()
        self._journal = Journal(cluster)
        self._binder = Binder(client, outboxes.binds, events, self._inbox, cluster, meters)
        self._volumes = Volumes(client, events, self._inbox, cluster, bind=self._binder.start)
        self._evictor = Evictor(client, outboxes.claims, events, self._inbox, cluster, meters.registry)
        self._controllers = Controllers(client, events, settings)
        self._pods = PodBoard(client, outboxes, events)
        self._groups = GroupBoard(client, outboxes, events)
        self._queues = QueueBoard(client, outboxes, events)
        boards: list[Board[Any, Any]] = [self._groups, self._queues, self._pods]
        self._boards = {board.kind: board for board in boards}

    async def run(self) -> None:
        await race(super().run(), self._act())

    async def _act(self) -> None:
        await self._is_ready.wait()
        await race(self._evictor.run(), self._volumes.run(), self._controllers.run())

    def _has_read_cluster(self) -> None:
        self._is_ready.set()

    def _configure(self, configuration: Configuration) -> None:
        super()._configure(configuration)
        self._evictor.configure(configuration.evictions)

    def _apply(self, item: Object | Unreadable) -> None:
        super()._apply(item)
        for writer in (self._binder, self._volumes, self._evictor, self._controllers):
            writer.observe(item)
        if board := self._boards.get(item.kind if isinstance(item, Unreadable) else type(item)):
            board.observe(item)

    def _remove(self, kind: type[Object], key: str) -> None:
        super()._remove(kind, key)
        for writer in (self._binder, self._volumes, self._controllers, self._journal):
            writer.forget(kind, key)
        if board := self._boards.get(kind):
            board.forget(key)
        if kind is Pod:
            self._evictor.forget_pod(key)

    def _cycle(self) -> Iterator[None]:
        began = time.time()
        yield from super()._cycle()
        self._evictor.end_cycle(began)
        for board in self._boards.values():
            yield from board.reconcile()

    def _take(self, decision: Decision) -> None:
        self._journal.record(decision)
        match decision:
            case Start():
                self._pods.stop_explaining(decision)
                self._volumes.start(decision)
            case Evict() | WouldEvict() | Withdraw() | Nominate():
                self._evictor.take(decision)
            case JobStatus():
                self._groups.show(decision)
                self._pods.explain(decision)
            case QueueStatus():
                self._queues.show(decision)
