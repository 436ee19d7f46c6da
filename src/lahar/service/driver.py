"""The loop around the core: take in what has changed, and run a cycle. A subclass says what becomes of decisions."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import aclosing
from functools import partial
from math import inf

from lahar import kube
from lahar.cluster import Cluster
from lahar.objects import KINDS, Object, Unreadable
from lahar.runtime.tasks import in_turns, race
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.decisions import Decision, Sleep
from lahar.service.inbox import Inbox
from lahar.service.loads import Loads
from lahar.service.metrics import Meters

log = logging.getLogger(__name__)


class Driver(ABC):
    def __init__(self, configuration: Configuration, cluster: Cluster, client: kube.Client, meters: Meters) -> None:
        self._cluster = cluster
        self._client = client
        self._meters = meters
        self._inbox = Inbox()
        self._unlisted = set(KINDS)
        self._next_cycle = inf
        self._inbox.post(partial(self._configure, configuration))

    async def run(self) -> None:
        await race(self._decide(), *map(self._follow, KINDS))

    def reconfigure(self, configuration: Configuration) -> None:
        self._inbox.post(partial(self._configure, configuration))
        self._inbox.post(partial(log.info, "reloaded the configuration"))

    def report_loads(self, loads: Loads) -> None:
        self._inbox.post(partial(self._cluster.report_loads, loads))

    @abstractmethod
    def _take(self, decision: Decision) -> None: ...

    def _configure(self, configuration: Configuration) -> None:
        self._scheduler = Scheduler(configuration, zone=None)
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
                    self._has_read_cluster()

    def _has_read_cluster(self) -> None:  # noqa: B027
        pass

    def _apply(self, item: Object | Unreadable) -> None:
        if isinstance(item, Unreadable):
            log.warning("%s %s cannot be read: %s", item.kind.api.kind, item.metadata.key, item.problem)
        self._cluster.apply(item)

    def _remove(self, kind: type[Object], key: str) -> None:
        self._cluster.remove(kind, key)

    def _cycle(self) -> Iterator[None]:
        mismatches = self._scheduler.work.audit_mismatches
        for decision in self._scheduler.cycle(self._cluster, time.time()):
            if isinstance(decision, Sleep):
                self._next_cycle = decision.until
            else:
                self._take(decision)
            yield
        self._meters.audit_mismatches.inc(self._scheduler.work.audit_mismatches - mismatches)
