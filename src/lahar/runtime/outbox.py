"""Writes on their way to the API server: one for each key, the newest, tried until it lands or is withdrawn."""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from lahar import kube
from lahar.kube.slots import SlotQueue
from lahar.runtime.tasks import wait_at_most

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[None]]
"""One that raises a `KubeError` is tried again."""

LONGEST_YIELD = 10.0
"""Seconds for which a write that is due gives way to a more important outbox."""

_RETRIES = kube.RetryPolicy(first_pause=1, longest_pause=120)
_NO_NAMESPACE = kube.Sender()


@dataclass(slots=True, eq=False)
class _Entry:
    key: str
    write: Write
    sender: kube.Sender
    attempts: int = 0
    timer: asyncio.TimerHandle | None = None

    def will_start_within(self, seconds: float) -> bool:
        is_soon = self.timer is None or self.timer.when() <= asyncio.get_running_loop().time() + seconds
        return is_soon and not self.attempts


class Outbox:
    """A key says what is written, in words that complete "cannot write ...".

    Senders share the `workers` by the rules of `kube/slots.py`, so one whose writes hang holds up no other.
    """

    def __init__(self, workers: int, yields_to: "Outbox | None" = None) -> None:
        self._yields_to = yields_to
        self._entries: dict[str, _Entry] = {}
        self._by_namespace = Counter[str]()
        self._due_since: OrderedDict[_Entry, float] = OrderedDict()
        self._slots = SlotQueue[_Entry](workers, self._signal)
        self._has_news = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._is_empty = asyncio.Event()
        self._signal()

    def __len__(self) -> int:
        return len(self._entries)

    def count(self, namespace: str) -> int:
        """How many of the writes are for this namespace."""
        return self._by_namespace[namespace]

    def put(self, key: str, write: Write, hold: float = 0, *, sender: kube.Sender = _NO_NAMESPACE) -> None:
        """Sends `write` in `hold` seconds, or sooner if the write that it replaces was to go sooner."""
        if (waiting := self._entries.get(key)) and waiting.will_start_within(hold):
            waiting.write = write
            return
        self.withdraw(key)
        self._entries[key] = entry = _Entry(key, write, sender)
        self._by_namespace[sender.namespace] += 1
        self._schedule(entry, hold)

    def withdraw(self, key: str) -> None:
        """A write in flight may still land, but is not tried again."""
        if (entry := self._entries.pop(key, None)) is None:
            return
        self._by_namespace[namespace := entry.sender.namespace] -= 1
        if not self._by_namespace[namespace]:
            del self._by_namespace[namespace]
        if entry.timer:
            entry.timer.cancel()
        if self._due_since.pop(entry, None) is not None:
            self._slots.remove(entry)
        _switch(self._is_empty, not self._entries)

    async def emptied(self) -> None:
        await self._is_empty.wait()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._has_news.wait()
                await self._give_way()
                self._has_news.clear()
                while entry := self._slots.pop():
                    del self._due_since[entry]
                    tasks.create_task(self._send(entry))

    def _schedule(self, entry: _Entry, hold: float) -> None:
        self._is_empty.clear()
        if hold:
            entry.timer = asyncio.get_running_loop().call_later(hold, self._schedule, entry, 0)
        else:
            self._due_since[entry] = time.monotonic()
            self._slots.add(entry, entry.sender)

    async def _give_way(self) -> None:
        if self._yields_to is not None and self._due_since and not self._yields_to._is_idle.is_set():
            longest_due = next(iter(self._due_since.values()))
            await wait_at_most(longest_due + LONGEST_YIELD - time.monotonic(), self._yields_to._is_idle)

    async def _send(self, entry: _Entry) -> None:
        entry.attempts += 1
        try:
            if self._is_current(entry):  # It may have been withdrawn before its task began.
                await entry.write()
        except kube.KubeError as error:
            if self._is_current(entry):
                self._retry(entry, error)
        else:
            if self._is_current(entry):
                self.withdraw(entry.key)
        finally:
            self._slots.remove(entry)

    def _is_current(self, entry: _Entry) -> bool:
        return self._entries.get(entry.key) is entry

    def _retry(self, entry: _Entry, error: kube.KubeError) -> None:
        """After its pause, the write goes to the back of the line."""
        # An object that has moved on is no trouble: the watch is about to bring a newer write, or withdraw this one.
        if not kube.has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            log.warning("cannot write %s, and will try again: %s", entry.key, error)
        self._schedule(entry, _RETRIES.pause(entry.attempts))

    def _signal(self) -> None:
        self._has_news.set()
        _switch(self._is_idle, self._slots.is_idle)
        _switch(self._is_empty, not self._entries)


def _switch(event: asyncio.Event, on: bool) -> None:
    if on:
        event.set()
    else:
        event.clear()
