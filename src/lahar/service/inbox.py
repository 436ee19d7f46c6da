"""What has happened in the world, kept from the cluster's state until no cycle is under way."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator

from lahar.runtime.tasks import wait_at_most


class Inbox:
    def __init__(self) -> None:
        self.applied = 0
        """Counts the changes that have been made."""
        self._changes: deque[Callable[[], None]] = deque()
        self._has_changes = asyncio.Event()

    def post(self, change: Callable[[], None]) -> None:
        self._changes.append(change)
        self.wake()

    def wake(self) -> None:
        self._has_changes.set()

    @property
    def has_news(self) -> bool:
        return self._has_changes.is_set()

    async def wait(self, until: float) -> None:
        """For a change, or that time. It never returns without letting other tasks run."""
        await asyncio.sleep(0)
        await wait_at_most(until - time.time(), self._has_changes)

    def apply(self) -> Iterator[None]:
        """Makes the changes posted so far, one a step. Later ones wait, or a busy cluster would never get its cycle."""
        self._has_changes.clear()
        for _ in range(len(self._changes)):
            self.applied += 1
            yield self._changes.popleft()()
