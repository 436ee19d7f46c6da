"""Small HTTP servers: where one listens, how it is started, and `/metrics` as one of them."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple, Self

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest

log = logging.getLogger(__name__)

_HIGHEST_PORT = 65535


class ListenError(Exception):
    """An endpoint cannot be served: its address makes no sense or cannot be had, or its token cannot be read."""


class Address(NamedTuple):
    """The host and port on which an endpoint listens."""

    host: str | None
    """This is None for every interface."""
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isdecimal() and int(port) <= _HIGHEST_PORT):
            raise ListenError(f"{text!r} is no address to listen on: write host:port, or :port for every interface")
        return cls(host.strip("[]") or None, int(port))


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
    """Serves the routes while the context is open. The log and errors name the server by its first route."""
    async with running(routes) as runner:
        site = web.TCPSite(runner, *address, ssl_context=tls)
        try:
            await site.start()
        except (OSError, UnicodeError) as error:
            raise ListenError(f"cannot serve {routes[0].path[1:] or 'the page'} on {site.name}: {error}") from error
        log.info("serving %s%s", site.name, routes[0].path)
        yield


class _Readings(NamedTuple):
    """Metrics that have been collected already, in the form of a registry."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def serving_metrics(
    registry: CollectorRegistry, address: Address, token_file: Path | None = None
) -> AbstractAsyncContextManager[None]:
    """Serves `/metrics`. With a `token_file`, it answers only requests that bear the token in that file."""
    if token_file:
        _read_token(token_file)

    async def answer(request: web.Request) -> web.Response:
        if token_file:
            _check_token(request, token_file)
        # The values are read on the event loop, so no state needs a lock. Formatting takes far longer, and is not.
        page = await asyncio.to_thread(generate_latest, _Readings(list(registry.collect())))
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    return serving([web.get("/metrics", answer)], address)


def _check_token(request: web.Request, file: Path) -> None:
    """The file is read for each request, so that a new token takes effect without a restart."""
    try:
        token = _read_token(file)
    except ListenError as error:
        raise web.HTTPServiceUnavailable(text=str(error)) from error
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if not (scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given.strip(), token)):
        raise web.HTTPUnauthorized(
            text="send the token of --metrics-token-file as a bearer token", headers={"WWW-Authenticate": "Bearer"}
        )


def _read_token(file: Path) -> str:
    try:
        token = file.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ListenError(f"--metrics-token-file: {error}") from error
    if not (token and token.isascii() and token.isprintable()):
        raise ListenError(f"--metrics-token-file: {file} must hold one line of ASCII text")
    return token
