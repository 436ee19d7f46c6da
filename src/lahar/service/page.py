"""Serves the status page. It is made only when someone asks, and then for at most a fifth of the time."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from ipaddress import ip_address
from math import inf

from aiohttp import web

from lahar.runtime.endpoint import ListenError, serving
from lahar.runtime.tasks import in_turns
from lahar.service.dependencies import Dependencies
from lahar.service.driver import Driver

log = logging.getLogger(__name__)

_SHORTEST_REST = 1.0
_RESTS_PER_PAGE = 4


@asynccontextmanager
async def serving_page(driver: Driver, dependencies: Dependencies) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if where := dependencies.settings.endpoints.page:
            routes = [web.get("/", _PageHandler(driver, dependencies, where.address.host).answer)]
            try:
                await stack.enter_async_context(serving(routes, where.address))
            except ListenError as error:
                if where.is_asked_for:
                    raise
                log.warning("%s; going on without it, and --page-address names another place", error)
        yield


class _PageHandler:
    """Answers requests for the page, from a copy while that is fresh."""

    def __init__(self, driver: Driver, dependencies: Dependencies, host: str | None) -> None:
        self._driver = driver
        self._dependencies = dependencies
        self._names = {"localhost", (host or "localhost").lower()}
        self._making = asyncio.Lock()
        self._body = b""
        self._headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        self._stale_at = -inf

    async def answer(self, request: web.Request) -> web.Response:
        if not self._is_meant_for_us(request):
            raise web.HTTPMisdirectedRequest(text="Ask for this page at localhost, or at an IP address.\n")
        if not self._driver.has_read_cluster.is_set():
            raise web.HTTPServiceUnavailable(text="Lahar is still reading the cluster.\n", headers={"Refresh": "2"})
        async with self._making:
            if self._stale_at <= time.monotonic():
                await self._make()
        response = web.Response(body=self._body, content_type="text/html", charset="utf-8", headers=self._headers)
        response.enable_compression()
        return response

    def _is_meant_for_us(self, request: web.Request) -> bool:
        """Checks the host, since any site can point its own name at loopback and then read what the browser fetches."""
        try:
            host = request.url.host or ""
            return host in self._names or bool(ip_address(host))
        except ValueError:
            return False

    async def _make(self) -> None:
        # The import takes as long as many cycles, so it is made off the event loop, and only once somebody looks.
        await asyncio.to_thread(import_module, "lahar.service.status_page")
        from lahar.service.status_page import POLICY, StatusPage

        began = time.monotonic()
        async with self._driver.between_cycles:
            page = StatusPage(self._dependencies, self._driver.viewpoint())
            await in_turns(page.read())
        await in_turns(page.draw())
        self._body, ended = bytes(page.html), time.monotonic()
        self._headers["Content-Security-Policy"] = f"{POLICY}; frame-ancestors 'none'"
        self._stale_at = ended + max(_SHORTEST_REST, _RESTS_PER_PAGE * (ended - began))
