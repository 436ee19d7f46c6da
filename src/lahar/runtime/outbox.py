"""Writes on their way to the API server: one for each key, the newest, tried until it lands or is withdrawn."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from lahar import kube
from lahar.runtime.tasks import race, wait_at_most

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[None]]
"""One that raises a `KubeError` is tried again."""

LONGEST_YIELD = 10.0
"""Seconds for which a write that is due gives way to a more important outbox."""

_RETRIES = kube.Patience(first_pause=1, longest_pause=120)


@dataclass(slots=True)
class _Entry:
    write: Write
    attempts: int = 0
    timer: asyncio.TimerHandle | None = None

    def will_start_within(self, seconds: float) -> bool:
        is_soon = self.timer is None or self.timer.when() <= asyncio.get_running_loop().time() + seconds
        return is_soon and not self.attempts


class Outbox:
    """A key says what is written, in words that complete "cannot write ..."."""

    def __init__(self, workers: int, yields_to: "Outbox | None" = None) -> None:
        self._workers = workers
        self._yields_to = yields_to
        self._entries: dict[str, _Entry] = {}
        self._due_since: OrderedDict[str, float] = OrderedDict()
        self._in_flight = 0
        self._calls = asyncio.Semaphore(0)
        """Each write that falls due calls one worker, and the others sleep on."""
        self._is_idle = asyncio.Event()
        self._is_empty = asyncio.Event()
        self._signal()

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, key: str, write: Write, hold: float = 0) -> None:
        """Sends `write` in `hold` seconds, or sooner if the write that it replaces was to go sooner."""
        if (waiting := self._entries.get(key)) and waiting.will_start_within(hold):
            waiting.write = write
            return
        self.withdraw(key)
        self._entries[key] = _Entry(write)
        self._schedule(key, hold)

    def withdraw(self, key: str) -> None:
        """A write in flight may still land, but is not tried again."""
        if entry := self._entries.pop(key, None):
            if entry.timer:
                entry.timer.cancel()
            self._due_since.pop(key, None)
            self._signal()

    async def emptied(self) -> None:
        await self._is_empty.wait()

    async def run(self) -> None:
        await race(*(self._work() for _ in range(self._workers)))

    def _schedule(self, key: str, hold: float) -> None:
        if hold:
            self._entries[key].timer = asyncio.get_running_loop().call_later(hold, self._schedule, key, 0)
        else:
            self._due_since[key] = time.monotonic()
            self._calls.release()
        self._signal()

    async def _work(self) -> None:
        while True:
            await self._calls.acquire()
            await self._give_way()
            if self._due_since:  # It may have been withdrawn.
                await self._send(self._due_since.popitem(last=False)[0])

    async def _give_way(self) -> None:
        if self._yields_to is not None and self._due_since and not self._yields_to._is_idle.is_set():
            longest_due = next(iter(self._due_since.values()))
            await wait_at_most(longest_due + LONGEST_YIELD - time.monotonic(), self._yields_to._is_idle)

    async def _send(self, key: str) -> None:
        entry = self._entries[key]
        entry.attempts += 1
        self._in_flight += 1
        self._signal()
        try:
            await entry.write()
        except kube.KubeError as error:
            if self._entries.get(key) is entry:
                self._retry(key, entry, error)
        else:
            if self._entries.get(key) is entry:
                del self._entries[key]
        self._in_flight -= 1
        self._signal()

    def _retry(self, key: str, entry: _Entry, error: kube.KubeError) -> None:
        # An object that has moved on is no trouble: the watch is about to bring a newer write, or withdraw this one.
        if not kube.has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            log.warning("cannot write %s, and will try again: %s", key, error)
        self._schedule(key, _RETRIES.pause(entry.attempts))

    def _signal(self) -> None:
        _switch(self._is_idle, not self._due_since and not self._in_flight)
        _switch(self._is_empty, not self._entries)


def _switch(event: asyncio.Event, on: bool) -> None:
    if on:
        event.set()
    else:
        event.clear()
