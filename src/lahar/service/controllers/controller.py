"""How the controllers keep going when requests fail."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from http import HTTPStatus
from itertools import count
from typing import TypeVar

import msgspec

from lahar import kube
from lahar.objects import Object
from lahar.objects.meta import Metadata
from lahar.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)


T = TypeVar("T")
Kind = TypeVar("Kind", bound=Object)

RETRIES = kube.RetryPolicy(first_pause=0.5, longest_pause=60)


class Chores:
    """Calls `tend` for each key that is added: never twice at once, and again after a `KubeError`."""

    def __init__(self, what: str, tend: Callable[[str], Awaitable[None]], workers: int) -> None:
        self._what = what
        self._tend = tend
        self._workers = workers
        self._queue: WorkQueue | None = None
        self._under_way: dict[str, float | None] = {}
        """For each key, how soon after this call the next is wanted."""

    @property
    def is_running(self) -> bool:
        return self._queue is not None

    def add(self, key: str, hold: float = 0) -> None:
        """Does nothing unless they run."""
        if key in self._under_way:
            wanted = self._under_way[key]
            self._under_way[key] = hold if wanted is None else min(hold, wanted)
        elif self._queue is not None:
            self._queue.put(f"{self._what} {key}", partial(self._do, key), hold, sender=kube.Sender.of(key))

    async def run(self, begin: Callable[[], None] = lambda: None) -> None:
        """`begin` adds the keys that are due from the start."""
        self._queue = WorkQueue(self._workers)
        try:
            begin()
            await self._queue.run()
        finally:
            self._queue = None

    async def _do(self, key: str) -> None:
        self._under_way[key] = None
        try:
            await self._tend(key)
        finally:
            if (hold := self._under_way.pop(key)) is not None:
                self.add(key, hold)


def is_refusal(error: kube.KubeError) -> bool:
    """Whether the server objects to the request itself, and neither a fault nor a race is to blame."""
    is_race = kube.has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
    return isinstance(error, kube.ApiError) and not error.transient and not is_race


async def read(client: kube.Client, kind: type[Kind], metadata: Metadata) -> Kind | None:
    """None if it has gone, or makes no sense."""
    try:
        return await kube.get(client, kind.api, metadata, kind)
    except msgspec.ValidationError:
        return None


async def outlast_faults(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries until it succeeds or is refused. An attempt that met a newer version of its object is repeated too."""
    failures = 0
    while True:
        try:
            return await attempt()
        except kube.KubeError as error:
            if error.transient:
                log.warning("cannot %s, and will try again: %s", what, error)
            elif not kube.has_status(error, HTTPStatus.CONFLICT):
                raise
            failures += 1
            await asyncio.sleep(RETRIES.pause(failures, error.retry_after))


async def follow_once_possible(client: kube.Client, kind: type[Object]) -> AsyncGenerator[kube.Update, None]:
    """For a kind that scheduling can do without: its CRD, or the right to watch it, may come later or never."""
    told = ""
    for failures in count(1):
        try:
            async with aclosing(kube.follow(client, kind)) as updates:
                async for update in updates:
                    yield update
        except kube.KubeError as error:
            if told != (told := str(error)):
                level = logging.INFO if kube.has_status(error, HTTPStatus.NOT_FOUND) else logging.WARNING
                log.log(level, "cannot watch %s, and will keep trying: %s", kind.api.plural, error)
        await asyncio.sleep(RETRIES.pause(failures))
