"""`/metrics` over plain HTTP. It is served on the event loop, so a gauge may read any state without a lock."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, Self

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

log = logging.getLogger(__name__)

_HIGHEST_PORT = 65535


class ListenError(Exception):
    """The address makes no sense, or cannot be had."""


class Address(NamedTuple):
    host: str | None
    """None for every interface."""
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isdecimal() and int(port) <= _HIGHEST_PORT):
            raise ListenError(f"{text!r} is no address to listen on: write host:port, or :port for every interface")
        return cls(host.strip("[]") or None, int(port))


@asynccontextmanager
async def serving_metrics(registry: CollectorRegistry, address: Address) -> AsyncIterator[None]:
    application = web.Application()
    application.router.add_get("/metrics", make_aiohttp_handler(registry))
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        site = web.TCPSite(runner, *address)
        try:
            await site.start()
        except (OSError, UnicodeError) as error:
            raise ListenError(f"cannot serve metrics on {site.name}: {error}") from error
        log.info("serving %s/metrics", site.name)
        yield
    finally:
        await runner.cleanup()
