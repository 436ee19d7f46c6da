"""A limit on requests: so many a second, after a burst."""

import asyncio
import time
from math import inf


class Throttle:
    def __init__(self, rate: float = inf, burst: int = 1) -> None:
        self._interval = 1 / rate
        self._credit = burst * self._interval
        self._paid_until = -inf

    async def wait(self) -> None:
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now) + self._interval
        if (debt := self._paid_until - self._credit - now) > 0:
            await asyncio.sleep(debt)
