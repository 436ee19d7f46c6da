"""Finds out, for the status page, whether Lahar's picture of the cluster has ceased to follow the API server.

A watch that breaks says so itself. But one to a server that hangs looks like a quiet one for most of a minute. So while
somebody looks at the page, the server is also asked for its version every few seconds.
"""

import asyncio
import time
from datetime import UTC, datetime
from http import HTTPStatus
from math import inf
from typing import NamedTuple

from lahar import kube
from lahar.service.cache import ObjectCache

PATIENCE = 5.0
"""A server that takes so many seconds to tell its version counts as lost."""
_BETWEEN_QUESTIONS = 1.5
_RECENT = 10.0
_MOST_NAMED = 3


class Outage(NamedTuple):
    """Changes to the cluster have gone unseen for a while."""

    lost: str
    problem: str
    since: float

    def __str__(self) -> str:
        since = f"{datetime.fromtimestamp(self.since, UTC):%Y-%m-%d %H:%M:%S} UTC"
        return f"Lahar has lost {self.lost}, so changes since {since} may be missing ({self.problem:.300})."


class Outages:
    """Tells of the outage that is under way. It sends nothing unless it is asked."""

    def __init__(self, client: kube.Client, cache: ObjectCache) -> None:
        self._client, self._cache = client, cache
        self._asking: asyncio.Task[None] | None = None
        self._problem, self._answered_at = "", 0.0
        self._known_at = -inf

    async def look(self) -> Outage | None:
        """Returns what is known, and asks the server again. It waits for the answer only if nothing recent is known."""
        age = time.monotonic() - self._known_at
        if (self._asking is None or self._asking.done()) and age > _BETWEEN_QUESTIONS:
            self._asking = asyncio.create_task(self._ask())
        if self._asking and age > _RECENT:
            await asyncio.shield(self._asking)
        watches = self._cache.watches
        broken = {kind.api.plural: watch for kind, watch in watches.items() if watch.problem}
        if self._problem:
            heard_at = min((watch.heard_at for watch in watches.values()), default=0)
            return Outage("the API server", self._problem, min(max(self._answered_at, heard_at), time.time()))
        if not broken:
            return None
        first = min(broken.values(), key=lambda watch: watch.heard_at)
        lost = "the API server" + (f"'s news of {', '.join(sorted(broken))}" if len(broken) <= _MOST_NAMED else "")
        return Outage(lost, first.problem, min(first.heard_at, time.time()))

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _ask(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE):
                # The copy has a throttle of its own, so a backlog of writes is not taken for an outage.
                await self._client.independent_copy().request_once("GET", "/version")
            self._problem, self._answered_at = "", time.time()
        except TimeoutError:
            self._problem = f"no answer in {PATIENCE:g} s"
        except kube.KubeError as error:
            # A server that forbids the question is there all the same.
            self._problem = "" if kube.has_status(error, HTTPStatus.FORBIDDEN) else str(error)
        self._known_at = time.monotonic()
