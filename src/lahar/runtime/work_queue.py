"""A work queue in the manner of client-go's, through which writes reach the API server.

Work is filed under a key, and only the newest work for each key is kept. It is tried, with growing pauses, until it
succeeds or is withdrawn.
"""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from lahar import kube
from lahar.kube.slots import SlotQueue
from lahar.runtime.tasks import wait_at_most

log = logging.getLogger(__name__)

Work = Callable[[], Awaitable[None]]
"""Work that raises a `KubeError` is tried again. Any other error is a bug, and ends the queue's `run`."""

LONGEST_YIELD = 10.0
"""Work that is due gives way to a more important queue for at most this many seconds."""
LONGEST_PAUSE = 0.25
"""While a queue is asked to go slowly, it fills its workers only once in this many seconds."""

_RETRIES = kube.RetryPolicy(first_pause=1, longest_pause=120)
_NO_NAMESPACE = kube.Sender()


@dataclass(slots=True, eq=False)
class _Item:
    """The newest work for one key."""

    key: str
    work: Work
    sender: kube.Sender
    attempts: int = 0
    timer: asyncio.TimerHandle | None = None
    deferred_delay: float | None = None
    """In a serial queue, this is set while earlier work for the key is under way. The delay begins when that ends."""

    def will_start_within(self, seconds: float) -> bool:
        if self.deferred_delay is not None:
            return self.deferred_delay <= seconds
        is_soon = self.timer is None or self.timer.when() <= asyncio.get_running_loop().time() + seconds
        return is_soon and not self.attempts


class WorkQueue:
    """Work that waits for one of a fixed number of workers.

    A key says what is written, in words that complete the log's "cannot write ...". Senders share the workers by the
    rules of `kube/slots.py`, so a namespace whose requests hang delays no other. The work's requests are sent at its
    sender's priority.
    """

    def __init__(
        self,
        workers: int,
        yields_to: Sequence["WorkQueue"] = (),
        *,
        is_serial: bool = False,
        slow_unless: asyncio.Event | None = None,
    ) -> None:
        """Makes a queue that starts no work while one of `yields_to` is busy, up to `LONGEST_YIELD`.

        While the event `slow_unless` is clear, the queue goes slowly.

        A serial queue never runs two pieces of work for one key at once. A controller needs that, because it reads
        and then writes. A single write does not, and should not have to wait for an older one that hangs.
        """
        self._yields_to, self._slow_unless = yields_to, slow_unless
        self._is_serial = is_serial
        self._items: dict[str, _Item] = {}
        self._locked_keys: set[str] = set()
        """In a serial queue, these are the keys whose work is under way."""
        self._by_namespace = Counter[str]()
        self._due_since: OrderedDict[_Item, float] = OrderedDict()
        self._slots = SlotQueue[_Item](workers, self._signal)
        self._has_news = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._is_empty = asyncio.Event()
        self._signal()

    def __len__(self) -> int:
        return len(self._items)

    def count(self, namespace: str) -> int:
        """Returns how many of the keys have work for this namespace."""
        return self._by_namespace[namespace]

    def put(self, key: str, work: Work, delay: float = 0, *, sender: kube.Sender = _NO_NAMESPACE) -> None:
        """Starts `work` in `delay` seconds, or sooner if the work that it replaces was to start sooner."""
        if (waiting := self._items.get(key)) and waiting.will_start_within(delay):
            waiting.work = work
            return
        self.withdraw(key)
        self._items[key] = item = _Item(key, work, sender)
        self._by_namespace[sender.namespace] += 1
        self._is_empty.clear()
        if key in self._locked_keys:
            item.deferred_delay = delay
        else:
            self._schedule(item, delay)

    def withdraw(self, key: str) -> None:
        """Drops the key's work. If that is under way it may still take effect, but it is not tried again."""
        if (item := self._items.pop(key, None)) is None:
            return
        namespace = item.sender.namespace
        self._by_namespace[namespace] -= 1
        if not self._by_namespace[namespace]:
            del self._by_namespace[namespace]
        if item.timer:
            item.timer.cancel()
        if self._due_since.pop(item, None) is not None:
            self._slots.remove(item)
        _switch(self._is_empty, not self._items)

    async def emptied(self) -> None:
        """Returns once no work is left."""
        while self._items:  # Replacing the only item sets the event for a moment.
            await self._is_empty.wait()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._has_news.wait()
                await self._give_way()
                self._has_news.clear()
                while item := self._slots.pop():
                    del self._due_since[item]
                    tasks.create_task(self._attempt(item))

    def _schedule(self, item: _Item, delay: float) -> None:
        if delay:
            item.timer = asyncio.get_running_loop().call_later(delay, self._schedule, item, 0)
        else:
            self._due_since[item] = time.monotonic()
            self._slots.add(item, item.sender)

    async def _give_way(self) -> None:
        if self._due_since and self._slow_unless and not self._slow_unless.is_set():
            await wait_at_most(LONGEST_PAUSE, self._slow_unless)
        for other in self._yields_to:
            if self._due_since and not other._is_idle.is_set():
                longest_due = next(iter(self._due_since.values()))
                await wait_at_most(longest_due + LONGEST_YIELD - time.monotonic(), other._is_idle)

    async def _attempt(self, item: _Item) -> None:
        if not self._is_current(item):  # It was withdrawn before its task began.
            self._slots.remove(item)
            return
        item.attempts += 1
        if self._is_serial:
            self._locked_keys.add(item.key)
        try:
            with kube.at_priority(item.sender.priority):
                await item.work()
        except kube.KubeError as error:
            if self._is_current(item):
                self._retry(item, error)
        else:
            if self._is_current(item):
                self.withdraw(item.key)
        finally:
            self._slots.remove(item)
            if self._is_serial:
                self._unlock(item.key)

    def _unlock(self, key: str) -> None:
        self._locked_keys.remove(key)
        if (item := self._items.get(key)) and item.deferred_delay is not None:
            delay, item.deferred_delay = item.deferred_delay, None
            self._schedule(item, delay)

    def _is_current(self, item: _Item) -> bool:
        return self._items.get(item.key) is item

    def _retry(self, item: _Item, error: kube.KubeError) -> None:
        """Sends the item to the back of the line, after a pause."""
        # An object that has moved on is no trouble: the watch is about to bring newer work, or to withdraw this.
        if not kube.has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            log.warning("cannot write %s, and will try again: %s", item.key, error)
        self._schedule(item, _RETRIES.pause(item.attempts))

    def _signal(self) -> None:
        self._has_news.set()
        _switch(self._is_idle, self._slots.is_idle)
        _switch(self._is_empty, not self._items)


def _switch(event: asyncio.Event, on: bool) -> None:
    if on:
        event.set()
    else:
        event.clear()
