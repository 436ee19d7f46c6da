"""The loop around the core: take in what has changed, and run a cycle."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from math import inf
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter

from lahar.cluster.events import LoadsMeasured, NominationOverruled, ObjectDeleted
from lahar.framework.wrapper import PluginFailed
from lahar.objects import Object, Pod, Unreadable
from lahar.objects.devices import DEVICE_KINDS, NEEDED_TO_ALLOCATE, ResourceClaim
from lahar.objects.podgroups import OTHER_GROUP_KINDS
from lahar.runtime.tasks import in_turns, race
from lahar.scheduler import Configuration, Scheduler
from lahar.service.cache import Change
from lahar.service.configuration_changes import changes_between
from lahar.service.dependencies import Dependencies
from lahar.service.inbox import Inbox
from lahar.service.loads import Loads, poll_loads

if TYPE_CHECKING:
    from lahar.service.shadow.plan import ShadowPlan

log = logging.getLogger(__name__)


_QUIET_SECONDS = 60


class PluginFailures:
    """Tells the operator of plugins that raise, without flooding the log."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._count = Counter("lahar_plugin_failures", "Calls of a plugin that raised.", ["plugin"], registry=registry)
        self._logged_at: dict[tuple[str, str], float] = {}

    def note(self, failure: PluginFailed, error: Exception) -> None:
        self._count.labels(failure.plugin).inc()
        where, now = (failure.plugin, failure.hook), time.monotonic()
        if now >= self._logged_at.get(where, -inf) + _QUIET_SECONDS:
            self._logged_at[where] = now
            log.error("%s", failure, exc_info=error)


class Driver(ABC):
    """Keeps the cluster's state up to date, and says when a cycle is due.

    A subclass says what becomes of the decisions: `Actor` carries them out, and `Shadow` only compares them.
    """

    def __init__(self, dependencies: Dependencies) -> None:
        self.has_read_cluster = asyncio.Event()
        self.between_cycles = asyncio.Lock()
        """While another task holds this, no event and no cycle changes the cluster."""
        self._settings, self._source, self._cluster, self._client, self._cache, self._metrics, self._health = (
            dependencies
        )
        self._is_leading = asyncio.Event()
        self._inbox = Inbox(self._cluster, self._cache)
        self._plugin_failures = PluginFailures(self._metrics.registry)
        self._next_cycle = inf
        self._refusals: dict[type[Object], HTTPStatus] = {}
        self._cluster.devices.awaits_claims = True
        # The driver subscribes first, so every other subscriber finds that the cluster has heard of a change already.
        for kind in self._settings.kinds:
            self._cache.subscribe(kind, self._on_change)

    async def run(self) -> None:
        self._health.unready = "reading the cluster"
        self._configure(self._source.current.configuration)
        await race(self._decide(), self._follow_configuration(), self._cache.run(self._inbox.post))

    @abstractmethod
    def viewpoint(self) -> "Scheduler | ShadowPlan | None":
        """Returns what knows why jobs wait: the scheduler that acts, a shadow's latest plan, or None on a standby."""

    @abstractmethod
    def _configure(self, configuration: Configuration) -> None: ...

    @abstractmethod
    def _cycle(self) -> Iterator[None]:
        """Runs after each batch of changes and at `_next_cycle`, which it sets. Other tasks run between its steps."""

    def _on_change(self, change: Change[Object]) -> None:
        """Tells the cluster. A subclass that compares an object with the cluster's old record does that first."""
        if (item := change.new) is None:
            self._cluster.apply(ObjectDeleted(change.kind, change.key))
            return
        if isinstance(item, Unreadable):
            log.warning("%s %s cannot be read: %s", item.kind.api.kind, item.metadata.key, item.problem)
        if self._cluster.nominations and not self._is_leading.is_set() and isinstance(item, Pod):
            self._cluster.apply(NominationOverruled(item.metadata.key, item.metadata.uid))
        self._cluster.apply(item)

    def _new_scheduler(self, configuration: Configuration) -> Scheduler:
        return Scheduler(configuration, zone=None, on_plugin_failure=self._plugin_failures.note)

    async def _decide(self) -> None:
        while True:
            self._health.beat()
            await self._inbox.wait(until=min(self._next_cycle, time.time() + self._health.period))
            async with self.between_cycles:
                has_news = self._inbox.has_news
                await in_turns(self._inbox.deliver())
                if not self._cache.is_synced.is_set():
                    continue
                if self._refusals != self._cache.refusals:
                    self._note_refusals()
                if not self.has_read_cluster.is_set():
                    log.info("read the cluster")
                    self._health.unready = None
                    self.has_read_cluster.set()
                if has_news or self._next_cycle <= time.time():
                    await in_turns(self._cycle())

    def _note_refusals(self) -> None:
        """Tells the cluster, and the operator in one line, if devices or a kind of PodGroup cannot be read."""
        before, self._refusals = self._refusals, dict(self._cache.refusals)
        for kind in OTHER_GROUP_KINDS:
            if self._refusals.get(kind) is HTTPStatus.FORBIDDEN and before.get(kind) is not HTTPStatus.FORBIDDEN:
                group = kind.api.api_version.partition("/")[0]
                log.info("pods that name a PodGroup of %s will wait: Lahar may not list and watch those", group)
        if all(before.get(kind) == self._refusals.get(kind) for kind in DEVICE_KINDS):
            return
        forbidden = [kind for kind in DEVICE_KINDS if self._refusals.get(kind) is HTTPStatus.FORBIDDEN]
        problem = (
            f"Lahar may not list and watch {', '.join(kind.api.plural for kind in forbidden)}" if forbidden else ""
        )
        is_blind = any(kind in self._refusals for kind in NEEDED_TO_ALLOCATE)
        if is_blind:
            problem = problem or f"the cluster does not serve {ResourceClaim.api.api_version}"
            log.log(logging.WARNING if forbidden else logging.INFO, "pods with resource claims will wait: %s", problem)
        elif forbidden:
            log.warning("%s, and allocates devices without them", problem)
        elif any(kind in before for kind in NEEDED_TO_ALLOCATE):
            log.info("resource claims can be allocated from now on")
        self._cluster.devices.note_unseen(problem if is_blind else "")

    async def _follow_configuration(self) -> None:
        """Follows the configuration file, and polls the source of node load that it names."""
        metrics = self._source.current.configuration.metrics
        async with asyncio.TaskGroup() as tasks:
            polling = tasks.create_task(poll_loads(metrics, self._client, self._report_loads))
            content = self._source.current.content
            async for configuration in self._source.changes():
                before, content = content, self._source.current.content
                self._inbox.call_between_cycles(partial(self._reload, configuration, changes_between(before, content)))
                if vars(configuration.metrics) != vars(metrics):
                    metrics = configuration.metrics
                    polling.cancel()
                    self._report_loads({})
                    polling = tasks.create_task(poll_loads(metrics, self._client, self._report_loads))

    def _reload(self, configuration: Configuration, changes: list[str]) -> None:
        self._configure(configuration)
        facts = {"event": "reload", "changes": changes}
        log.info("reloaded the configuration: %s", "; ".join(changes) or "nothing has changed", extra={"facts": facts})

    def _report_loads(self, loads: Loads) -> None:
        self._inbox.post(LoadsMeasured(loads))
