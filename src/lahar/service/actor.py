"""The driver that acts: it hands each decision to its writer. Until it leads it only keeps the books."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import Any

from lahar.cluster import Queue
from lahar.framework.policy import Share
from lahar.objects import Node, Object, Pod, Queue as QueueObject, Unreadable
from lahar.runtime.events import Events
from lahar.runtime.tasks import race
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.model.decisions import (
    Decision,
    Evict,
    JobStatus,
    Nominate,
    Pause,
    QueueStatus,
    Sleep,
    Start,
    Withdraw,
    WouldEvict,
)
from lahar.service.binding import WaitingRoom
from lahar.service.binding.binder import Binder
from lahar.service.binding.dry_runs import BindAdmission
from lahar.service.binding.foreign_binds import Trespass
from lahar.service.binding.preconditions import Premises
from lahar.service.controllers import Controllers
from lahar.service.decision_log import DecisionLog
from lahar.service.dependencies import Outboxes, Wiring
from lahar.service.driver import Driver, Surroundings
from lahar.service.evictor import Evictor
from lahar.service.metrics import ScheduleMeters
from lahar.service.settings import Controller
from lahar.service.status import Board, GroupBoard, PodBoard, QueueBoard
from lahar.service.status.updater import problem_of

log = logging.getLogger(__name__)


class Actor(Driver):
    def __init__(self, surroundings: Surroundings, outboxes: Outboxes) -> None:
        super().__init__(surroundings)
        settings, _, cluster, client, meters, _ = surroundings
        self._events = events = Events(client, outboxes.events)
        self._untold: dict[tuple[type[Object], str], Unreadable] = {}
        self._log = DecisionLog(cluster)
        self._figures = ScheduleMeters(cluster, self._share_of, counts_groups=Controller.QUEUE in settings.controllers)
        self._trespass = Trespass(cluster, events, meters.registry)
        wiring = Wiring(client, events, cluster, self._inbox)
        self._admission = BindAdmission(client)
        self._binder = Binder(wiring, outboxes.binds, meters, self._trespass, self._admission)
        self._waiting_room = WaitingRoom(wiring, bind=self._binder.start)
        self._evictor = Evictor(wiring, outboxes.claims, meters.registry)
        self._controllers = Controllers(client, events, settings)
        self._pods = PodBoard(client, outboxes, events)
        self._groups = GroupBoard(client, outboxes, events)
        self._queues = QueueBoard(client, outboxes, events)
        boards: list[Board[Any, Any]] = [self._groups, self._queues, self._pods]
        self._boards = {board.kind: board for board in boards}

    async def run(self) -> None:
        await race(super().run(), self._admission.run())

    async def lead(self, *, may_lag: bool) -> None:
        """`may_lag` says that another leader has written since the cluster was listed."""
        await self._admission.looked()
        if may_lag:
            await asyncio.gather(*(watch.catch_up() for watch in self._watches.values()))
        self._inbox.post(self._take_over)  # Behind all that the watches have brought.
        await self._is_leading.wait()
        await race(self._evictor.run(), self._waiting_room.run(), self._controllers.run())

    def viewpoint(self) -> Scheduler | None:
        return self._scheduler if self._is_leading.is_set() else None

    def _take_over(self) -> None:
        log.info("scheduling")
        self._is_leading.set()
        self._evictor.take_over()
        # Only the leader has Volcano's series, so that a sum over all replicas counts nothing twice.
        self._meters.registry.register(self._figures)
        self._meters.registry.register(self._meters.latencies)
        self._meters.leader.set(1)

    def _share_of(self, queue: Queue) -> Share | None:
        return self._scheduler.share_of(queue)

    def _configure(self, configuration: Configuration) -> None:
        self._scheduler = self._new_scheduler(configuration)
        self._evictor.configure(configuration.evictions)

    def _apply(self, item: Object | Unreadable) -> None:
        if self._is_leading.is_set():
            if isinstance(item, Pod):
                self._inspect(item)
            self._evictor.observe(item)
        super()._apply(item)
        kind = item.kind if isinstance(item, Unreadable) else type(item)
        if isinstance(item, Unreadable) and kind in (Pod, Node, QueueObject):
            self._untold[kind, item.metadata.key] = item
        elif self._untold:
            self._untold.pop((kind, item.metadata.key), None)
        for writer in (self._waiting_room, self._controllers):
            writer.observe(kind, item)
        if board := self._boards.get(kind):
            board.observe(item)

    def _inspect(self, pod: Pod) -> None:
        if pod.spec.node_name:
            self._trespass.inspect(pod)
        elif pod.spec.scheduler_name in self._settings.scheduler_names and pod.metadata.key not in self._cluster.pods:
            self._meters.latencies.note_watched(pod.metadata)

    def _remove(self, kind: type[Object], key: str) -> None:
        super()._remove(kind, key)
        self._untold.pop((kind, key), None)
        for keeper in (self._binder, self._waiting_room, self._evictor, self._controllers, self._log, self._figures):
            keeper.forget(kind, key)
        if board := self._boards.get(kind):
            board.forget(key)

    def _cycle(self) -> Iterator[None]:
        began = time.time()
        if self._is_leading.is_set():
            yield from self._decide_and_hand_over(began)
            self._evictor.end_cycle(began)
            self._tell_the_unreadable()
        else:
            self._scheduler.stand_by(self._cluster, began)
            self._next_cycle = inf
        for board in self._boards.values():
            yield from board.reconcile()

    def _tell_the_unreadable(self) -> None:
        """Only as the leader: an Event that a standby had kept could be weeks out of date when it is sent."""
        while self._untold:
            _, item = self._untold.popitem()
            self._events.warn(item.kind.api, item.metadata, problem_of(item), once=True)

    def _decide_and_hand_over(self, now: float) -> Iterator[None]:
        scheduler, mismatches = self._scheduler, self._scheduler.work.audit_mismatches
        seconds: defaultdict[str | None, float] = defaultdict(float)
        resumed = time.perf_counter()
        for decision in scheduler.cycle(self._cluster, now):
            seconds[scheduler.step] += time.perf_counter() - resumed
            if not isinstance(decision, Pause):
                self._hand_over(decision)
            yield
            resumed = time.perf_counter()
        self._meters.audit_mismatches.inc(scheduler.work.audit_mismatches - mismatches)
        if len(seconds) > 1:  # Otherwise no action had anything to do.
            self._meters.latencies.note_cycle(seconds)
            log.debug("a cycle took %.1f ms", 1000 * sum(seconds.values()))

    def _hand_over(self, decision: Decision) -> None:
        self._log.record(decision)
        self._figures.record(decision)
        match decision:
            case Start():
                self._meters.latencies.note_start(decision)
                self._pods.stop_explaining(decision)
                self._waiting_room.start(Premises(self._cluster, decision))
            case Evict() | WouldEvict() | Withdraw() | Nominate():
                self._evictor.take(decision)
            case JobStatus():
                self._groups.show(decision)
                self._pods.explain(decision)
            case QueueStatus():
                self._queues.show(decision)
            case Sleep(until):
                self._next_cycle = until
