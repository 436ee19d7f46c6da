"""The one way by which news reaches the cluster's state, which must not change while a cycle is under way."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator

from lahar import kube
from lahar.cluster import Cluster
from lahar.cluster.events import Event
from lahar.objects import Object, Pod, PodGroup, Unreadable
from lahar.runtime.tasks import wait_at_most
from lahar.service.cache import ObjectCache


class Inbox:
    """Keeps news in the order of its arrival, until the driver delivers it between two cycles."""

    def __init__(self, cluster: Cluster, cache: ObjectCache) -> None:
        self.delivered = 0
        """This counts the deliveries. While it stays the same, nothing outside has changed the cluster."""
        self.has_arrivals = False
        """This says whether a new job, or a new pod that needs a node, is among the news that waits."""
        self.on_arrival: Callable[[], None] = lambda: None
        self._cluster = cluster
        self._cache = cache
        self._waiting: deque[kube.Update | Event | Callable[[], None]] = deque()
        self._has_news = asyncio.Event()

    def post(self, news: kube.Update | Event) -> None:
        """Posts a watch's update for the object cache, or an event for the cluster."""
        self._waiting.append(news)
        if not self.has_arrivals and isinstance(news, kube.Changed) and self._is_arrival(news.object):
            self.has_arrivals = True
            self.on_arrival()
        self.wake()

    def call_between_cycles(self, callback: Callable[[], None]) -> None:
        """Posts a step that an event cannot express, because it must read or change the caller's own state too."""
        self._waiting.append(callback)
        self.wake()

    def wake(self) -> None:
        """Asks for a cycle, even if nothing has been posted."""
        self._has_news.set()

    @property
    def has_news(self) -> bool:
        return self._has_news.is_set()

    async def wait(self, until: float) -> None:
        """Waits for news, or until that time. It never returns without letting other tasks run."""
        await asyncio.sleep(0)
        await wait_at_most(until - time.time(), self._has_news)

    def deliver(self) -> Iterator[None]:
        """Delivers what has been posted so far, one a step. The rest waits, or a busy cluster would get no cycle."""
        self._has_news.clear()
        self.has_arrivals = False
        for _ in range(len(self._waiting)):
            self.delivered += 1
            news = self._waiting.popleft()
            if isinstance(news, kube.Update):
                self._cache.apply(news)
            elif isinstance(news, Event):
                self._cluster.apply(news)
            else:
                news()
            yield

    def _is_arrival(self, item: Object | Unreadable) -> bool:
        if isinstance(item, Pod):
            return not item.spec.node_name and item.metadata.key not in self._cluster.pods
        return isinstance(item, PodGroup) and item.metadata.key not in self._cluster.jobs
