"""The driver that acts on its decisions."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from math import inf

from lahar.cluster import Queue
from lahar.framework.policy import Share
from lahar.kube.election import Election
from lahar.objects import Object, Pod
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
    Warn,
    Withdraw,
    WouldEvict,
)
from lahar.service.binding import BindAdmission, Binder, ClaimBinder, DeviceBinder, ForeignBinds, Preconditions
from lahar.service.cache import Change
from lahar.service.decision_log import DecisionLog
from lahar.service.dependencies import Dependencies, WorkQueues, WriterDependencies
from lahar.service.driver import Driver
from lahar.service.evictor import Evictor
from lahar.service.history import HistoryStore
from lahar.service.metrics import ScheduleMetrics, UsageMetrics
from lahar.service.pausing import with_pauses
from lahar.service.settings import ControllerName
from lahar.service.status import GroupStatusUpdater, PodStatusUpdater, QueueStatusUpdater, UnreadableObjects

log = logging.getLogger(__name__)

_LONGEST_WAIT_FOR_NEWS = 1.0
"""A cycle that has run for so many seconds leaves its remaining preemptors to the next, if news is waiting."""
_LONGEST_WAIT_FOR_ARRIVALS = 0.1
"""It does so after this many if a job is new."""


class Actor(Driver):
    """Runs cycles, and hands each decision to the part that writes it.

    Until it leads, it decides nothing and only keeps the cluster's state up to date, so that it can take over at once.
    """

    def __init__(self, dependencies: Dependencies, work_queues: WorkQueues, events: Events) -> None:
        super().__init__(dependencies)
        settings, _, cluster, client, cache, metrics, _ = dependencies
        self._no_job_is_new = work_queues.no_job_is_new
        self._inbox.on_arrival = self._no_job_is_new.clear
        self._log = DecisionLog(cluster, cache)
        counts_groups = ControllerName.QUEUE in settings.controllers
        self._schedule_metrics = ScheduleMetrics(cluster, cache, self._share_of, counts_groups=counts_groups)

        writing = WriterDependencies(client, events, cache, cluster, self._inbox)
        self._foreign_binds = ForeignBinds(cluster, events, metrics.registry)
        self._admission = BindAdmission(client)
        self._devices = DeviceBinder(writing, work_queues.claims, metrics.registry)
        self._binder = Binder(writing, work_queues.binds, metrics, self._foreign_binds, self._admission, self._devices)
        self._claim_binder = ClaimBinder(writing, self._devices, bind=self._binder.start)
        self._evictor = Evictor(
            writing, work_queues.checkpoints, metrics.registry, self._schedule_metrics.queue_counts.note_eviction
        )
        self.history_store = HistoryStore(writing, settings.history_namespace, self.between_cycles, metrics.registry)

        self._pod_status = PodStatusUpdater(client, cache, work_queues, events)
        self._group_status = GroupStatusUpdater(client, cache, work_queues, events)
        self._queue_status = QueueStatusUpdater(client, cache, work_queues, events)
        self._unreadable = UnreadableObjects(cache, events)

    async def run(self) -> None:
        await race(super().run(), self._admission.run())

    async def take_over(self, election: Election | None) -> None:
        """Returns once it schedules."""
        await asyncio.gather(self._admission.listed(), self._catch_up(election))
        self._inbox.call_between_cycles(self._begin_leading)  # This comes after all that the watches have brought.
        await self._is_leading.wait()

    async def _catch_up(self, election: Election | None) -> None:
        if election and election.has_stood_by:  # Another leader may have written since the cluster was listed.
            await self._cache.catch_up()
        await self.history_store.take_over(election)

    async def lead(self) -> None:
        """Runs the parts that only a leader has."""
        await race(self._evictor.run(), self._claim_binder.run(), self.history_store.run())

    def viewpoint(self) -> Scheduler | None:
        return self._scheduler if self._is_leading.is_set() else None

    def _begin_leading(self) -> None:
        log.info("scheduling")
        self._is_leading.set()
        self._evictor.take_over()
        self._devices.take_over()
        self._binder.cards.take_over()
        # Only the leader has Volcano's series, so that a sum over all replicas counts nothing twice.
        self._metrics.registry.register(self._schedule_metrics)
        self._metrics.registry.register(UsageMetrics(self._cluster.history.usage))
        self._metrics.registry.register(self._metrics.latencies)
        self._metrics.leader.set(1)

    def _share_of(self, queue: Queue) -> Share | None:
        return self._scheduler.share_of(queue)

    def _configure(self, configuration: Configuration) -> None:
        self._scheduler = self._new_scheduler(configuration)
        self._evictor.configure(configuration.evictions)

    def _on_change(self, change: Change[Object]) -> None:
        if self._is_leading.is_set() and isinstance(change.new, Pod):
            self._inspect(change.new)
        super()._on_change(change)

    def _inspect(self, pod: Pod) -> None:
        """Notes what only the cluster's old record can show: that the pod is new, or that another has bound it."""
        if pod.spec.node_name:
            self._foreign_binds.inspect(pod)
        elif pod.spec.scheduler_name in self._settings.scheduler_names and pod.metadata.key not in self._cluster.pods:
            self._metrics.latencies.note_watched(pod.metadata)

    def _cycle(self) -> Iterator[None]:
        began = time.time()
        if self._is_leading.is_set():
            yield from self._decide_and_hand_over(began)
            self._evictor.end_cycle(began)
            self._devices.end_cycle()
            self._binder.cards.end_cycle()
            self.history_store.end_cycle()
            self._unreadable.warn()
        else:
            self._scheduler.stand_by(self._cluster, began)
            self._next_cycle = inf
        for updater in (self._group_status, self._queue_status, self._pod_status):
            yield from updater.reconcile(is_hurried=lambda: self._inbox.has_arrivals)
        if not self._inbox.has_arrivals:
            self._no_job_is_new.set()

    def _decide_and_hand_over(self, now: float) -> Iterator[None]:
        scheduler, mismatches = self._scheduler, self._scheduler.work.audit_mismatches
        seconds: defaultdict[str | None, float] = defaultdict(float)
        began = resumed = time.perf_counter()
        for decision in with_pauses(scheduler.cycle(self._cluster, now), scheduler.work):
            seconds[scheduler.step] += time.perf_counter() - resumed
            if not isinstance(decision, Pause):
                self._hand_over(decision)
            yield
            resumed = time.perf_counter()
            if self._has_kept_somebody_waiting(resumed - began):
                scheduler.hurry()
        self._metrics.audit_mismatches.inc(scheduler.work.audit_mismatches - mismatches)
        if len(seconds) > 1:  # Otherwise no action had anything to do.
            self._metrics.latencies.note_cycle(seconds)
            log.debug("a cycle took %.1f ms", 1000 * sum(seconds.values()))

    def _has_kept_somebody_waiting(self, seconds: float) -> bool:
        """A new job counts while it is in this cycle too, since its turn may come after hundreds of preemptors'."""
        if not self._no_job_is_new.is_set():
            return seconds > _LONGEST_WAIT_FOR_ARRIVALS
        return self._inbox.has_news and seconds > _LONGEST_WAIT_FOR_NEWS

    def _hand_over(self, decision: Decision) -> None:
        self._log.record(decision)
        self._schedule_metrics.record(decision)
        match decision:
            case Start():
                self._metrics.latencies.note_start(decision)
                self._pod_status.stop_explaining(decision)
                self._claim_binder.start(Preconditions(self._cluster, decision))
            case Evict() | WouldEvict() | Withdraw() | Nominate() | Warn():
                self._evictor.take(decision)
            case JobStatus():
                self._group_status.show(decision)
                self._pod_status.explain(decision)
            case QueueStatus():
                self._queue_status.show(decision)
            case Sleep(until):
                self._next_cycle = until
                if self._settings.endpoints.metrics:
                    self._schedule_metrics.end_cycle(self._scheduler.inspect(self._cluster))
