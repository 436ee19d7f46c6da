"""Small HTTP servers, and `/metrics` as one of them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from ssl import SSLContext
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest

from lahar.runtime.address import Address, ListenError

log = logging.getLogger(__name__)


@asynccontextmanager
async def running(routes: Iterable[web.RouteDef]) -> AsyncIterator[web.AppRunner]:
    application = web.Application()
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serving(
    routes: Sequence[web.RouteDef], address: Address, tls: SSLContext | None = None
) -> AsyncIterator[None]:
    """It goes by the path of the first route."""
    async with running(routes) as runner:
        site = web.TCPSite(runner, *address, ssl_context=tls)
        try:
            await site.start()
        except (OSError, UnicodeError) as error:
            raise ListenError(f"cannot serve {routes[0].path[1:] or 'the page'} on {site.name}: {error}") from error
        log.info("serving %s%s", site.name, routes[0].path)
        yield


class _Readings(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def serving_metrics(registry: CollectorRegistry, address: Address) -> AbstractAsyncContextManager[None]:
    async def answer(request: web.Request) -> web.Response:
        # Read on the event loop, so that no state needs a lock, and worded off it, since that takes far longer.
        page = await asyncio.to_thread(generate_latest, _Readings(list(registry.collect())))
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    return serving([web.get("/metrics", answer)], address)
