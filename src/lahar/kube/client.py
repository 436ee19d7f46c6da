"""HTTP to the API server: one request or one stream of lines, authenticated, limited and retried."""

import asyncio
import logging
import random
import re
import time
from asyncio.sslproto import SSLProtocol
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from math import inf
from pathlib import Path
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from lahar.kube.credentials import Credentials, Login, load_credentials, log_in, trust_anyone
from lahar.kube.errors import KubeError, NoAnswerError, NotWantedError, ThrottledError, one_line, read_refusal
from lahar.kube.fence import Fence, FencedBody
from lahar.kube.slots import Slots

log = logging.getLogger(__name__)

_LONGEST_RETRY_AFTER = 60
_MOST_DOUBLINGS = 20

T = TypeVar("T")

MOST_IN_FLIGHT = 64
"""Requests beyond this many wait for a slot. Watches need none, so a backlog of writes cannot delay them."""

REQUEST_LEVEL = logging.DEBUG - 5
"""Each request is logged at this level."""

_KEPT_OPEN_SECONDS = 55
"""Idle connections stay open this long, because a handshake costs as much as many binds. Load balancers commonly drop
one that has been idle for a minute.
"""

_JSON = "application/json"
_NAMESPACE = re.compile(r"/namespaces/([^/?]+)/")

# Each connection has a buffer of this size. At the usual 256 kB those that come and go scatter the heap.
SSLProtocol.max_size = 2**15


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    """The client's timeouts, and its back-off between attempts. All times are in seconds."""

    attempts: int = 6
    first_pause: float = 0.1
    longest_pause: float = 5
    connect_timeout: float = 5
    answer_timeout: float = 35
    """This is over the 30 s that the server may wait for a webhook, so that we get its answer, which names it."""
    watch_length: int = 30
    """The server ends each watch after this long, so one that is silent for much longer has a dead connection."""

    def pause(self, failures: int, retry_after: int = 0) -> float:
        """Returns the wait after this many failures in a row. It is jittered, so that retries do not come together."""
        backoff = min(self.first_pause * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), self.longest_pause)
        return min(retry_after, _LONGEST_RETRY_AFTER) + backoff * random.uniform(0.5, 1)


_DEFAULT_RETRY_POLICY = RetryPolicy()


class Throttle:
    """Limits requests to `rate` a second, after a first `burst` that may go at once."""

    def __init__(self, rate: float = inf, burst: int = 1) -> None:
        self._interval = 1 / rate
        self._credit = burst * self._interval
        self._paid_until = -inf

    async def wait(self) -> None:
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now) + self._interval
        if (debt := self._paid_until - self._credit - now) > 0:
            await asyncio.sleep(debt)


class Client:
    """A connection to one API server. A request waits for a slot and the throttle, and a write must pass the fence."""

    def __init__(self, http: aiohttp.ClientSession, login: Login, slots: Slots, retry_policy: RetryPolicy) -> None:
        self.retry_policy = retry_policy
        self.fence = Fence()
        self.throttle = Throttle()
        self._http = http
        self._login = login
        self._slots = slots
        self._request_timeout = self._timeout(silence=retry_policy.answer_timeout)
        self._watch_timeout = self._timeout(silence=retry_policy.watch_length * 1.5)

    @property
    def namespace(self) -> str:
        """Returns the namespace that kubectl would use if it were given none."""
        return self._login.credentials.namespace

    def independent_copy(self) -> "Client":
        """Returns a client with the same credentials and slots, but with a fence and a throttle of its own."""
        return Client(self._http, self._login, self._slots, self.retry_policy)

    async def request(
        self, method: str, path: str, document: object = None, content_type: str = _JSON, *, job: str = ""
    ) -> bytes:
        """Sends a request until it succeeds or the retry policy gives up, and returns the answer's body.

        A write whose answer was lost is sent again, and so may conflict with itself.
        """
        return await self._retry(
            method, path, partial(self.request_once, method, path, document, content_type, job=job)
        )

    async def request_once(
        self,
        method: str,
        path: str,
        document: object = None,
        content_type: str = _JSON,
        *,
        job: str = "",
        is_wanted: Callable[[], bool] | None = None,
    ) -> bytes:
        """Sends a request without retries, for a caller who may change its mind between attempts.

        `is_wanted` is asked last of all, as the wait for a slot can be long. A request that names its `job` is not
        delayed by those of another job in the same namespace.
        """
        body = None if document is None else msgspec.json.encode(document)
        async with self._slots.acquire(namespace_of(path), job):
            await self.throttle.wait()
            if is_wanted and not is_wanted():
                raise NotWantedError("it is no longer wanted")
            if method != "GET":
                self.fence.check()
            try:
                with self._network_errors():
                    async with await self._open(method, path, self._request_timeout, body, content_type) as answer:
                        return await answer.read()
            except ThrottledError:
                self._slots.narrow()
                raise

    async def lines(self, path: str, on_open: Callable[[], None] = lambda: None) -> AsyncGenerator[bytes, None]:
        """Yields the lines of a watch, of any length. aiohttp's own reader gives up long before the largest object."""
        async with await self._retry("GET", path, partial(self._open, "GET", path, self._watch_timeout)) as answer:
            on_open()
            unfinished: list[bytes] = []
            with self._network_errors():
                async for chunk in answer.content.iter_any():
                    *endings, rest = chunk.split(b"\n")
                    for ending in endings:
                        yield b"".join((*unfinished, ending))
                        unfinished.clear()
                    unfinished.append(rest)

    async def _retry(self, method: str, path: str, attempt: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while True:
            try:
                with self._network_errors():
                    return await attempt()
            except KubeError as error:
                failures += 1
                if not error.is_worth_repeating or failures >= self.retry_policy.attempts:
                    raise
                pause = self.retry_policy.pause(failures, error.retry_after)
                log.info("%s %s: %s; trying again in %.1f s", method, path, error, pause)
            await asyncio.sleep(pause)

    async def _open(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        body: bytes | None = None,
        content_type: str = _JSON,
    ) -> aiohttp.ClientResponse:
        """Returns a successful answer, with its body yet to be read. After a 401 it reloads the credentials once."""

        async def send(credentials: Credentials) -> aiohttp.ClientResponse:
            return await self._http.request(
                method,
                URL(credentials.server + path, encoded=True),
                data=body and FencedBody(body, self.fence),
                headers=[("Content-Type", content_type), *credentials.headers],
                timeout=timeout,
                allow_redirects=False,
                ssl=credentials.tls,
                server_hostname=credentials.tls_server_name,
                proxy=credentials.proxy,
                middlewares=(_delete_once,) if method == "DELETE" else (),
            )

        credentials = self._login.credentials
        answer = await send(credentials)
        if answer.status == HTTPStatus.UNAUTHORIZED:
            answer.release()
            answer = await send(await self._login.replace(credentials))
        log.log(REQUEST_LEVEL, "%s %s: %d", method, path, answer.status)
        if answer.status < HTTPStatus.MULTIPLE_CHOICES and answer.headers.get("Content-Type", "").startswith(_JSON):
            return answer
        async with answer:
            raise await self._failure(answer)

    async def _failure(self, answer: aiohttp.ClientResponse) -> KubeError:
        if answer.status < HTTPStatus.MULTIPLE_CHOICES:
            return KubeError(f"{self._login.credentials.server} is no API server: it sends {answer.content_type}")
        body = await answer.read()
        return read_refusal(answer.status, answer.reason or "", body, answer.headers.get("Retry-After", ""))

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        """Turns any failure of the connection into a `NoAnswerError`."""
        try:
            yield
        except (aiohttp.ClientError, OSError) as cause:
            why = one_line(str(cause)) or type(cause).__name__
            raise NoAnswerError(f"no answer from {self._login.credentials.server}: {why}") from cause

    def _timeout(self, silence: float) -> aiohttp.ClientTimeout:
        return aiohttp.ClientTimeout(total=None, sock_connect=self.retry_policy.connect_timeout, sock_read=silence)


def namespace_of(path: str) -> str:
    """Returns the namespace that an API path leads into, or an empty text."""
    found = _NAMESPACE.search(path)
    return found[1] if found else ""


async def _delete_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Stops aiohttp from sending a DELETE again after these errors. Its 404 would hide that the first one landed."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


@asynccontextmanager
async def connect(
    kubeconfig: Path | None = None,
    master: str | None = None,
    retry_policy: RetryPolicy = _DEFAULT_RETRY_POLICY,
    *,
    insecure: bool = False,
    context: str | None = None,
) -> AsyncIterator[Client]:
    """Opens a client for the cluster that `load_credentials` finds. Nothing is sent until it is used."""

    def load() -> Credentials:
        credentials = load_credentials(kubeconfig, master, context)
        if insecure:
            trust_anyone(credentials.tls)
        return credentials

    async with (
        log_in(load) as login,
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEPT_OPEN_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept": _JSON, "User-Agent": "lahar"},  # The user agent becomes each field's manager.
        ) as http,
    ):
        yield Client(http, login, Slots(MOST_IN_FLIGHT), retry_policy)
