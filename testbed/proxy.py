"""A loopback proxy in front of the API server, which fails as networks and servers do when a test tells it to.

Patterns are regular expressions, searched in a request's method and target: `POST /api/v1/namespaces/a/pods/b/binding`.
"""

import asyncio
import math
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import AnyStr

import aiohttp
from aiohttp import web
from yarl import URL

from testbed.background import in_background
from testbed.control_plane import LOOPBACK, ControlPlane
from testbed.waiting import eventually

ALWAYS = math.inf

DELETES = "^DELETE [^?]*$"
"""A pattern that leaves out dry runs."""

_GATE_POLL = 0.02
_REQUEST_HEADERS = ("Accept", "Authorization", "Content-Type", "User-Agent")
_ANSWER_HEADERS = ("Content-Type", "Retry-After")


@dataclass(frozen=True)
class Answer:
    """The proxy answers in the server's place."""

    status: int
    retry_after: int | None = None


@dataclass(frozen=True)
class Delay:
    """The request reaches the server late, even if the client has given up by then."""

    seconds: float


class Gate:
    """The request reaches the server once the test has opened the gate."""

    def __init__(self) -> None:
        self.is_open = False

    def open(self) -> None:
        self.is_open = True


class Drop:
    """The connection breaks before the request reaches the server."""


class LoseAnswer:
    """The server carries the request out, and then the connection breaks."""


Fault = Answer | Delay | Gate | Drop | LoseAnswer


@dataclass
class _Rule:
    """A fault, and the requests that are still to meet it."""

    fault: Fault
    pattern: str
    times: float


def proxy(plane: ControlPlane) -> AbstractContextManager["Proxy"]:
    return in_background(_serving(plane))


class Proxy:
    """Passes requests on, notes each, and injects the faults that a test has asked for."""

    url: str
    """To be given as `master`, or as a kubeconfig's server. Tokens pass through; client certificates cannot."""

    def __init__(self, server: str, upstream: aiohttp.ClientSession) -> None:
        self.requests: list[str] = []
        self.paths: dict[str, str] = {}
        """Each key is replaced by its value in the path of a request, so that a CRD can stand in for a newer API."""
        self.texts: dict[bytes, bytes] = {}
        """Each key is replaced by its value in an answer, so that a field can stand in for a newer one."""
        self._server = server
        self._upstream = upstream
        self._loop = asyncio.get_running_loop()
        self._rules: list[_Rule] = []
        self._answering: dict[asyncio.Transport, str] = {}
        self._silenced: set[asyncio.Transport] = set()

    def inject(self, fault: Fault, pattern: str = "", times: float = 1) -> None:
        """The next `times` requests that match meet this fault. Earlier injections are used up first."""
        self._rules.append(_Rule(fault, pattern, times))

    def heal(self) -> None:
        self._rules = []

    def count(self, pattern: str = "") -> int:
        return sum(1 for request in self.requests if re.search(pattern, request))

    def wait_until_answered(self, pattern: str) -> None:
        """Returns when no request that matches is under way."""
        eventually(lambda: not self._connections(pattern))

    def drop_watches(self, pattern: str = "") -> None:
        """Breaks every connection on which a request that matches is under way."""
        for connection in self._connections(pattern):
            self._loop.call_soon_threadsafe(connection.abort)

    def silence_watches(self, pattern: str = "") -> None:
        """Leaves the matching connections open, but lets them carry no further byte."""
        self._silenced.update(self._connections(pattern))

    def _connections(self, pattern: str) -> list[asyncio.Transport]:
        return [connection for connection, request in self._answering.copy().items() if re.search(pattern, request)]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.transport
        body = await request.content.read()
        self._answering[connection] = f"{request.method} {request.raw_path}"
        try:
            match fault := self._record(self._answering[connection]):
                case Answer():
                    return _refusal(fault)
                case Delay(seconds):
                    await asyncio.sleep(seconds)
                case Gate():
                    while not fault.is_open:
                        await asyncio.sleep(_GATE_POLL)
            if not isinstance(fault, Drop):
                with suppress(aiohttp.ClientError, ConnectionError):  # A break on one side is passed on to the other.
                    async with self._forward(request, body) as answer:
                        if not isinstance(fault, LoseAnswer):
                            return await self._relay(answer, request)
            connection.abort()
            return web.Response()
        finally:
            self._answering.pop(connection, None)

    def _record(self, request: str) -> Fault | None:
        rule = next((rule for rule in self._rules if rule.times and re.search(rule.pattern, request)), None)
        self.requests.append(request)
        if rule is None:
            return None
        rule.times -= 1
        return rule.fault

    def _forward(self, request: web.BaseRequest, body: bytes):
        url = URL(self._server + _replaced(request.raw_path, self.paths), encoded=True)
        headers = _only(_REQUEST_HEADERS, request.headers)
        return self._upstream.request(request.method, url, data=body or None, headers=headers)

    async def _relay(self, answer: aiohttp.ClientResponse, request: web.BaseRequest) -> web.StreamResponse:
        relayed = web.StreamResponse(status=answer.status, headers=_only(_ANSWER_HEADERS, answer.headers))
        await relayed.prepare(request)
        # A text to replace could span two chunks, but never two lines.
        async for chunk in answer.content if self.texts else answer.content.iter_any():
            await self._hang_if_silenced(request)
            await relayed.write(_replaced(chunk, self.texts))
        await self._hang_if_silenced(request)
        return relayed

    async def _hang_if_silenced(self, request: web.BaseRequest) -> None:
        if request.transport in self._silenced:
            await asyncio.Event().wait()


@asynccontextmanager
async def _serving(plane: ControlPlane) -> AsyncIterator[Proxy]:
    identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identity.load_cert_chain(plane.certificate, plane.key)
    connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=plane.certificate))
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as upstream:
        front = Proxy(plane.url, upstream)
        runner = web.ServerRunner(web.Server(front.handle, access_log=None), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=identity).start()
        front.url = f"https://{LOOPBACK}:{runner.addresses[0][1]}"
        try:
            yield front
        finally:
            await runner.cleanup()


def _refusal(fault: Answer) -> web.Response:
    reason = HTTPStatus(fault.status).phrase.replace(" ", "")
    status = {"kind": "Status", "code": fault.status, "reason": reason, "message": "injected by the proxy"}
    headers = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
    return web.json_response(status, status=fault.status, headers=headers)


def _replaced(text: AnyStr, replacements: dict[AnyStr, AnyStr]) -> AnyStr:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _only(names: tuple[str, ...], headers) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}
