"""Follows a kind as one endless stream: each object, then each change, through dropped connections and restarts."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from http import HTTPStatus
from math import inf
from urllib.parse import urlencode

import msgspec

from lahar.kube.client import Client, RetryPolicy
from lahar.kube.decoding import decode
from lahar.kube.errors import KubeError, Status, has_status
from lahar.kube.listing import is_absent, pages, read_object
from lahar.kube.verbs import collection_path
from lahar.objects import Object, Unreadable

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02


class Changed(msgspec.Struct, frozen=True):
    """An object was added or modified."""

    object: Object | Unreadable


class Deleted(msgspec.Struct, frozen=True):
    """An object has gone."""

    kind: type[Object]
    key: str


class Listed(msgspec.Struct, frozen=True):
    """A listing is complete: the updates so far add up to every object of the kind."""

    kind: type[Object]
    refusal: HTTPStatus | None = None
    """This is set if the cluster lacks the kind or forbids reading it, in which case no object of it is known."""


Update = Changed | Deleted | Listed


class _Event(msgspec.Struct):
    """One line of a watch."""

    type: str
    object: msgspec.Raw  # What it holds depends on the type.


class _BackOff:
    """Slows a loop whose rounds end soon after they begin, so that we never hammer a server in trouble."""

    def __init__(self, retry_policy: RetryPolicy) -> None:
        self._retry_policy = retry_policy
        self._false_starts = 0
        self._began = time.monotonic()

    async def next_round(self) -> None:
        if time.monotonic() - self._began > self._retry_policy.longest_pause:
            self._false_starts = 0
        else:
            self._false_starts += 1
            await asyncio.sleep(self._retry_policy.pause(self._false_starts))
        self._began = time.monotonic()


class Watch:
    """Lists and watches one kind. It remembers only keys, so that a new listing can tell which objects have gone."""

    def __init__(self, client: Client, kind: type[Object], fields: str = "", namespace: str = "") -> None:
        """`fields` is a field selector. Without a namespace, it follows them all."""
        self._is_set_up = False
        self.is_listing = True
        """While this is true, updates do not come in the order in which the objects were written."""
        self.problem = ""
        """This says why the watch broke, until it has been resumed. Changes go unseen meanwhile."""
        self.heard_at = inf
        """The watch was last known to work at this Unix time. It is infinite if there is nothing to watch."""
        self._refusal: HTTPStatus | None = None
        self._api = kind.api
        self._client = client
        self._kind = kind
        self._fields = fields
        self._namespace = namespace
        self._version = ""
        self._keys: set[str] = set()

    async def updates(self) -> AsyncGenerator[Update, None]:
        """Lists the kind and then watches it, and does both again whenever changes may have been missed.

        If the first listing fails or the first watch is forbidden, that is raised: the set-up is wrong.
        Later failures are logged and outlasted.
        """
        back_off = _BackOff(self._client.retry_policy)
        while True:
            try:
                async for update in self._listing():
                    yield update
                async with aclosing(self._changes()) as changes:
                    async for change in changes:
                        yield change
            except KubeError as error:
                if is_absent(self._kind, error):
                    for update in self._absence(error):
                        yield update
                    await asyncio.sleep(self._client.retry_policy.watch_length)
                elif self._is_set_up:
                    self.problem = str(error)
                    log.warning("lost track of %s, and will list them again: %s", self._kind.api.plural, error)
                else:
                    raise
            await back_off.next_round()

    async def catch_up(self) -> None:
        """Returns once `updates` has yielded all that had happened by the call, even if its connection is dead."""
        back_off = _BackOff(self._client.retry_policy)
        while True:
            try:
                latest = await self._latest_version()
                break
            except KubeError as error:
                if is_absent(self._kind, error):
                    return
                log.warning("cannot tell whether the watch of %s lags: %s", self._kind.api.plural, error)
                await back_off.next_round()
        while self.is_listing or int(self._version) < latest:
            await asyncio.sleep(_POLL_SECONDS)

    async def _latest_version(self) -> int:
        """Returns the version of the kind's latest change, which it finds by a brief second watch.

        A list's version will not do: it is the whole store's, and possibly no event of this kind will ever bear it.
        """
        latest = 0
        async with aclosing(self._client.lines(self._path(seconds=1))) as lines:
            async for line in lines:
                if (event := _event_in(line)).type != "BOOKMARK":
                    latest = int(decode(event.object, Object).metadata.resource_version)
        return latest

    async def _listing(self) -> AsyncIterator[Update]:
        """Yields each object as its page arrives, so that no copy of the cluster piles up, and then what has gone."""
        vanished: set[str] = set()
        self.is_listing = True
        async for page in pages(self._client, self._kind, self._namespace, self._fields):
            if page.is_first:
                vanished = self._keys.copy()
            self._version, self._api = page.resource_version, page.api
            for found in page.objects:
                if vanished:
                    vanished.discard(found.metadata.key)
                yield self._changed(found)
        for key in sorted(vanished):
            yield self._deleted(key)
        yield Listed(self._kind)
        self.is_listing, self._refusal = False, None

    def _absence(self, error: KubeError) -> Iterator[Update]:
        """Yields the updates for a kind that is absent. There are none if that is already known."""
        refusal = HTTPStatus.FORBIDDEN if has_status(error, HTTPStatus.FORBIDDEN) else HTTPStatus.NOT_FOUND
        if self._keys or refusal != self._refusal:
            self._refusal = refusal
            yield from map(self._deleted, sorted(self._keys))
            yield Listed(self._kind, refusal)
        self._is_set_up, self.is_listing, self._version = True, False, "0"
        self.problem, self.heard_at = "", inf

    async def _changes(self) -> AsyncGenerator[Changed | Deleted, None]:
        """Yields each change, and resumes a watch that breaks.

        It ends only by raising, when the server will not go on from here. Most often it has forgotten our version.
        """
        back_off = _BackOff(self._client.retry_policy)
        while True:
            try:
                path = self._path(self._client.retry_policy.watch_length)
                async with aclosing(self._client.lines(path, self._note_working)) as lines:
                    async for line in lines:
                        if change := self._read(_event_in(line)):
                            yield change
            except KubeError as error:
                if not has_status(error, HTTPStatus.FORBIDDEN):
                    self._is_set_up = True
                if not error.transient:
                    raise
                self.problem = str(error)
                log.warning("the watch of %s broke, and will be resumed: %s", self._kind.api.plural, error)
            self._is_set_up = True
            await back_off.next_round()

    def _note_working(self) -> None:
        self.problem, self.heard_at = "", time.time()

    def _path(self, seconds: int) -> str:
        query = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        } | ({"fieldSelector": self._fields} if self._fields else {})
        return f"{collection_path(self._api, self._namespace)}?{urlencode(query)}"

    def _read(self, event: _Event) -> Changed | Deleted | None:
        if event.type in ("ADDED", "MODIFIED"):
            changed = read_object(event.object, self._kind)
            self._version = changed.metadata.resource_version
            return self._changed(changed)
        metadata = decode(event.object, Object).metadata
        self._version = metadata.resource_version
        return self._deleted(metadata.key) if event.type == "DELETED" else None  # A bookmark only moves us on.

    def _changed(self, found: Object | Unreadable) -> Changed:
        self._keys.add(found.metadata.key)
        return Changed(found)

    def _deleted(self, key: str) -> Deleted:
        self._keys.discard(key)
        return Deleted(self._kind, key)


def follow(client: Client, kind: type[Object], fields: str = "") -> AsyncGenerator[Update, None]:
    return Watch(client, kind, fields).updates()


def _event_in(line: bytes) -> _Event:
    event = decode(line, _Event)
    if event.type == "ERROR":  # This is how a 410 arrives: inside an answer that began with 200.
        raise KubeError(decode(event.object, Status).message)
    return event
