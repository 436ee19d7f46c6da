"""The loop around the core: take in what has changed, and run a cycle. A subclass says what becomes of decisions."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import aclosing
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import CollectorRegistry, Counter

from lahar import kube
from lahar.cluster import Cluster
from lahar.cluster.events import LoadsMeasured, NominationOverruled, ObjectDeleted
from lahar.framework.containment import PluginFailed
from lahar.kube.watching import Watch
from lahar.objects import Object, Pod, Unreadable
from lahar.runtime.health import Health
from lahar.runtime.tasks import in_turns, race
from lahar.scheduler import Configuration, Scheduler
from lahar.service.configuration import ConfigurationSource
from lahar.service.inbox import Inbox
from lahar.service.loads import Loads, poll_loads
from lahar.service.metrics import Meters
from lahar.service.settings import Settings

if TYPE_CHECKING:
    from lahar.service.shadow.plan import Look

log = logging.getLogger(__name__)


_QUIET_SECONDS = 60


class PluginFailures:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._count = Counter("lahar_plugin_failures", "Calls of a plugin that raised.", ["plugin"], registry=registry)
        self._logged_at: dict[tuple[str, str], float] = {}

    def note(self, failure: PluginFailed, error: Exception) -> None:
        self._count.labels(failure.plugin).inc()
        where, now = (failure.plugin, failure.hook), time.monotonic()
        if now >= self._logged_at.get(where, -inf) + _QUIET_SECONDS:
            self._logged_at[where] = now
            log.error("%s", failure, exc_info=error)


class Surroundings(NamedTuple):
    settings: Settings
    source: ConfigurationSource
    cluster: Cluster
    client: kube.Client
    meters: Meters
    health: Health


class Driver(ABC):
    def __init__(self, surroundings: Surroundings) -> None:
        self.has_read_cluster = asyncio.Event()
        self.between_cycles = asyncio.Lock()
        """While another task holds this, no event and no cycle changes the cluster."""
        self._settings, self._source, self._cluster, self._client, self._meters, self._health = surroundings
        self._is_leading = asyncio.Event()
        self._inbox = Inbox()
        self._watches = {kind: Watch(self._client, kind) for kind in self._settings.kinds}
        self._unlisted = set(self._watches)
        self._plugin_failures = PluginFailures(self._meters.registry)
        self._next_cycle = inf

    async def run(self) -> None:
        self._health.unready = "reading the cluster"
        self._configure(self._source.current.configuration)
        await race(self._decide(), self._follow_configuration(), *map(self._follow, self._watches.values()))

    @abstractmethod
    def viewpoint(self) -> "Scheduler | Look | None":
        """What knows why jobs wait: the scheduler that acts, a dry run's latest look, or on a standby nothing."""

    @abstractmethod
    def _configure(self, configuration: Configuration) -> None: ...

    @abstractmethod
    def _cycle(self) -> Iterator[None]:
        """Runs after each batch of changes and at `_next_cycle`, which it sets. Other tasks run between its steps."""

    def _apply(self, item: Object | Unreadable) -> None:
        if isinstance(item, Unreadable):
            log.warning("%s %s cannot be read: %s", item.kind.api.kind, item.metadata.key, item.problem)
        if self._cluster.nominations and not self._is_leading.is_set() and isinstance(item, Pod):
            self._cluster.apply(NominationOverruled(item.metadata.key, item.metadata.uid))
        self._cluster.apply(item)

    def _remove(self, kind: type[Object], key: str) -> None:
        self._cluster.apply(ObjectDeleted(kind, key))

    def _new_scheduler(self, configuration: Configuration) -> Scheduler:
        return Scheduler(configuration, zone=None, on_plugin_failure=self._plugin_failures.note)

    async def _decide(self) -> None:
        while True:
            self._health.beat()
            await self._inbox.wait(until=min(self._next_cycle, time.time() + self._health.period))
            async with self.between_cycles:
                has_news = self._inbox.has_news
                await in_turns(self._inbox.apply())
                if not self._unlisted and (has_news or self._next_cycle <= time.time()):
                    await in_turns(self._cycle())

    async def _follow(self, watch: Watch) -> None:
        async with aclosing(watch.updates()) as updates:
            async for update in updates:
                self._inbox.post(partial(self._take_in, update))

    def _take_in(self, update: kube.Update) -> None:
        match update:
            case kube.Changed(item):
                self._apply(item)
            case kube.Deleted(kind, key):
                self._remove(kind, key)
            case kube.Listed(kind) if kind in self._unlisted:
                self._unlisted.remove(kind)
                if not self._unlisted:
                    log.info("read the cluster")
                    self._health.unready = None
                    self.has_read_cluster.set()

    async def _follow_configuration(self) -> None:
        """And the source of node load that it names."""
        metrics = self._source.current.configuration.metrics
        async with asyncio.TaskGroup() as tasks:
            polling = tasks.create_task(poll_loads(metrics, self._client, self._report_loads))
            async for configuration in self._source.changes():
                self._inbox.post(partial(self._configure, configuration))
                self._inbox.post(partial(log.info, "reloaded the configuration"))
                if vars(configuration.metrics) != vars(metrics):
                    metrics = configuration.metrics
                    polling.cancel()
                    self._report_loads({})
                    polling = tasks.create_task(poll_loads(metrics, self._client, self._report_loads))

    def _report_loads(self, loads: Loads) -> None:
        self._inbox.post(partial(self._cluster.apply, LoadsMeasured(loads)))
