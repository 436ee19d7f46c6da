"""A kind as one endless stream: a listing, then each change, through dropped connections and server restarts."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import urlencode

import msgspec

from lahar.kube.client import Client
from lahar.kube.errors import KubeError, Status
from lahar.kube.listing import Listing, list_all, read_object
from lahar.kube.paths import collection_path
from lahar.kube.patience import Patience
from lahar.objects import Metadata, Object, Unreadable, decode

log = logging.getLogger(__name__)


class Changed(msgspec.Struct, frozen=True):
    """An object was added or modified."""

    object: Object | Unreadable


class Deleted(msgspec.Struct, frozen=True):
    kind: type[Object]
    metadata: Metadata


Update = Listing | Changed | Deleted


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw  # What it holds depends on the type.


async def follow(client: Client, kind: type[Object]) -> AsyncGenerator[Update, None]:
    """Yields a `Listing`, then each change, and a new `Listing` whenever changes may have been missed.

    If the first listing fails, its error is raised: the set-up is wrong. Later failures are logged and outlasted.
    """
    listing = await list_all(client, kind)
    pace = _Pace(client.patience)
    while True:
        watch = _Watch(client, kind, listing.resource_version)
        yield listing
        del listing  # Not to keep a second copy of the cluster alive for as long as the watch lasts.
        try:
            async with aclosing(watch.changes()) as changes:
                async for change in changes:
                    yield change
        except KubeError as error:
            log.warning("lost the watch of %s, and will list them again: %s", kind.api.plural, error)
        listing = await _list_again(client, kind, pace)


class _Pace:
    """Slows a loop whose rounds end soon after they begin, so that we never hammer a server in trouble."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._false_starts = 0
        self._began = time.monotonic()

    async def next_round(self) -> None:
        if time.monotonic() - self._began > self._patience.longest_pause:
            self._false_starts = 0
        else:
            self._false_starts += 1
            await asyncio.sleep(self._patience.pause(self._false_starts))
        self._began = time.monotonic()


async def _list_again(client: Client, kind: type[Object], pace: _Pace) -> Listing:
    while True:
        await pace.next_round()
        try:
            return await list_all(client, kind)
        except KubeError as error:
            log.warning("cannot list %s: %s", kind.api.plural, error)


class _Watch:
    """The changes since one listing, over as many connections as it takes."""

    def __init__(self, client: Client, kind: type[Object], version: str) -> None:
        self._client = client
        self._kind = kind
        self._version = version

    async def changes(self) -> AsyncGenerator[Changed | Deleted, None]:
        """Ends only by raising, when the server will not go on from here: most often it has forgotten our version."""
        pace = _Pace(self._client.patience)
        while True:
            try:
                async with aclosing(self._client.lines(self._path())) as lines:
                    async for line in lines:
                        if change := self._read(decode(line, _Event)):
                            yield change
            except KubeError as error:
                if not error.transient:
                    raise
                log.warning("the watch of %s broke, and will be resumed: %s", self._kind.api.plural, error)
            await pace.next_round()

    def _path(self) -> str:
        query = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": self._client.patience.watch_length,
        }
        return f"{collection_path(self._kind.api)}?{urlencode(query)}"

    def _read(self, event: _Event) -> Changed | Deleted | None:
        if event.type == "ERROR":  # This is how a 410 arrives: inside an answer that began with 200.
            raise KubeError(decode(event.object, Status).message)
        if event.type in ("ADDED", "MODIFIED"):
            changed = read_object(event.object, self._kind)
            self._version = changed.metadata.resource_version
            return Changed(changed)
        metadata = decode(event.object, Object).metadata
        self._version = metadata.resource_version
        return Deleted(self._kind, metadata) if event.type == "DELETED" else None  # A bookmark only moves us on.
