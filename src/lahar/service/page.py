"""Serves the status page. It is made only when someone asks, and then for at most a tenth of the time.

All viewers share one copy, which is compressed once. A viewer who has that copy already is told so, and gets no body.
"""

import asyncio
import gzip
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from ipaddress import ip_address
from math import inf

from aiohttp import web

from lahar.runtime.endpoint import ListenError, serving
from lahar.runtime.tasks import TURN_SECONDS
from lahar.service.dependencies import Dependencies
from lahar.service.driver import Driver
from lahar.service.outage import Outage, Outages

log = logging.getLogger(__name__)

_SHORTEST_REST = 1.0
_RESTS_PER_PAGE = 9
_RESTS_BEFORE_A_WARNING = 3
_LONGEST_READING = 0.03
"""After so many seconds of reading the cluster, a cycle that is due gets its turn."""


@asynccontextmanager
async def serving_page(driver: Driver, dependencies: Dependencies) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if where := dependencies.settings.endpoints.page:
            outages = Outages(dependencies.client, dependencies.cache)
            stack.callback(outages.close)
            routes = [web.get("/", _PageHandler(driver, dependencies, outages, where.address.host).answer)]
            try:
                await stack.enter_async_context(serving(routes, where.address))
            except ListenError as error:
                if where.is_asked_for:
                    raise
                log.warning("%s; going on without it, and --page-address names another place", error)
        yield


class _PageHandler:
    """Answers requests for the page, from a copy while that is fresh."""

    def __init__(self, driver: Driver, dependencies: Dependencies, outages: Outages, host: str | None) -> None:
        self._driver = driver
        self._dependencies = dependencies
        self._names = {"localhost", (host or "localhost").lower()}
        self._making = asyncio.Lock()
        self._outages = outages
        self._outage: Outage | None = None
        """The copy warns of this outage."""
        self._compressed = b""
        self._seconds = 0.0
        """The event loop has spent so long on the copy."""
        self._headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Vary": "Accept-Encoding"}
        self._made_at = -inf

    async def answer(self, request: web.Request) -> web.Response:
        if not self._is_meant_for_us(request):
            raise web.HTTPMisdirectedRequest(text="Ask for this page at localhost, or at an IP address.\n")
        if not self._driver.has_read_cluster.is_set():
            raise web.HTTPServiceUnavailable(text="Lahar is still reading the cluster.\n", headers={"Refresh": "2"})
        async with self._making:
            outage = await self._outages.look()
            if self._made_at + self._rest(outage) <= time.monotonic():
                await self._make(outage)
        headers, body = self._headers.copy(), self._compressed
        if request.headers.get("If-None-Match") == headers["ETag"]:
            raise web.HTTPNotModified(headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            headers["Content-Encoding"] = "gzip"
        else:
            body = await asyncio.to_thread(gzip.decompress, body)
        return web.Response(body=body, content_type="text/html", charset="utf-8", headers=headers)

    def _rest(self, outage: Outage | None) -> float:
        """The start or end of an outage is shown sooner, but one that comes and goes must not keep the loop busy."""
        if bool(outage) != bool(self._outage):
            return _RESTS_BEFORE_A_WARNING * self._seconds
        return max(_SHORTEST_REST, _RESTS_PER_PAGE * self._seconds)

    def _is_meant_for_us(self, request: web.Request) -> bool:
        """Checks the host, since any site can point its own name at loopback and then read what the browser fetches."""
        try:
            host = request.url.host or ""
            return host in self._names or bool(ip_address(host))
        except ValueError:
            return False

    async def _make(self, outage: Outage | None) -> None:
        # The import takes as long as many cycles, so it is made off the event loop, and only once somebody looks.
        await asyncio.to_thread(import_module, "lahar.service.status_page")
        from lahar.service.status_page import LIVE_POLICY, StatusPage

        self._seconds = 0
        async with self._driver.between_cycles:
            page = StatusPage(self._dependencies, self._driver.viewpoint())
            await self._work_on(page.survey())
            reading = page.read()
            is_read = await self._work_on(reading, _LONGEST_READING)
        while not is_read:
            async with self._driver.between_cycles:
                is_read = await self._work_on(reading, _LONGEST_READING)
        await self._work_on(page.draw(outage))
        self._compressed, self._outage = await asyncio.to_thread(gzip.compress, page.html, 3), outage
        self._headers["Content-Security-Policy"] = f"{LIVE_POLICY}; frame-ancestors 'none'"
        self._headers["ETag"] = f'W/"{time.time_ns()}"'
        self._made_at = time.monotonic()

    async def _work_on(self, steps: Iterator[None], most: float = inf) -> bool:
        """Takes steps for at most so many seconds, and returns whether they are all done. Other tasks get turns."""
        until, is_done = self._seconds + most, False
        while not is_done and self._seconds < until:
            began = time.monotonic()
            is_done = all(time.monotonic() < began + TURN_SECONDS for _ in steps)
            self._seconds += time.monotonic() - began
            await asyncio.sleep(0)
        return is_done
