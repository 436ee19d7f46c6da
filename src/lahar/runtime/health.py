"""Serves `/healthz` and `/readyz` from a thread of their own, so that they can tell when the event loop is stuck."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from ssl import SSLContext
from threading import Thread

from aiohttp import web

from lahar.runtime.endpoint import Address, serving


class Health:
    """Says what a daemon's main loop reports of itself: that it still comes round, and why it is not ready."""

    def __init__(self, timeout: float) -> None:
        self.unready: str | None = "starting"
        self.period = timeout / 4
        """An idle loop should beat this often."""
        self._timeout = timeout
        self._last_beat = time.monotonic()

    def beat(self) -> None:
        self._last_beat = time.monotonic()

    @property
    def unhealthy(self) -> str | None:
        silence = time.monotonic() - self._last_beat
        return f"the loop has not come round for {silence:.0f} s" if silence > self._timeout else None


@asynccontextmanager
async def serving_health(health: Health, address: Address, tls: SSLContext | None) -> AsyncIterator[None]:
    async def healthz(request: web.Request) -> web.Response:
        return _verdict(health.unhealthy)

    async def readyz(request: web.Request) -> web.Response:
        return _verdict(health.unhealthy or health.unready)

    server = serving([web.get("/healthz", healthz), web.get("/readyz", readyz)], address, tls)
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    Thread(target=loop.run_forever, name="health", daemon=True).start()
    try:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(stack.enter_async_context(server), loop))
        yield
    finally:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(stack.aclose(), loop))
        loop.call_soon_threadsafe(loop.stop)


def _verdict(problem: str | None) -> web.Response:
    return web.Response(status=503 if problem else 200, text=problem or "ok")
