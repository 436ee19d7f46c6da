"""The object cache: one watch of each kind, shared by everything in the process that needs to hear of objects.

It is what client-go calls a shared informer, with two differences:

- It stores only the kinds that somebody has asked it to. Nobody asks for pods, since a copy of every running pod would
  be most of the process's memory. Each subscriber keeps the little that it needs of one.
- Its owner decides when an update is applied. The scheduler applies them between cycles, so that the cache and the
  cluster's state always show the same moment. A process without a scheduler applies them as they come.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from functools import partial
from http import HTTPStatus
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

from lahar import kube
from lahar.kube.watching import Watch
from lahar.objects import Object, Unreadable
from lahar.objects.podgroups import GROUP_KINDS, job_key
from lahar.runtime.tasks import race

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

_OPTIONAL_RETRIES = kube.RetryPolicy(first_pause=0.5, longest_pause=60)


class Change(NamedTuple, Generic[T]):
    """Says what a subscriber hears when an object has been created, modified or deleted."""

    kind: type[T]
    key: str
    new: T | Unreadable | None
    """This is None if the object has been deleted."""
    old: T | Unreadable | None
    """This is None if the object is new, and always for a kind that is not stored."""


class ObjectCache:
    """Watches some kinds, stores those that are asked for, and tells subscribers of every change."""

    def __init__(self, client: kube.Client, kinds: Iterable[type[Object]], namespace: str = "") -> None:
        self.is_synced = asyncio.Event()
        """This is set once the first list of every kind has been applied."""
        self.refusals: dict[type[Object], HTTPStatus] = {}
        """These are the kinds that the cluster lacks, or that we may not read, with the status that said so."""
        self._client = client
        self._watches = {kind: Watch(client, kind, namespace=namespace) for kind in kinds}
        self._unlisted = set(self._watches)
        self._stores: dict[type[Object], dict[str, Any]] = {}
        self._subscribers: defaultdict[type[Object], list[Callable[[Change[Any]], None]]] = defaultdict(list)
        self._deletion_subscribers: defaultdict[type[Object], list[Callable[[str], None]]] = defaultdict(list)

    def store(self, kind: type[T]) -> Mapping[str, T | Unreadable]:
        """Returns a live view of the kind's objects by key. The first call for a kind must come before `run`."""
        return self._stores.setdefault(kind, {})

    def subscribe(self, kind: type[T], on_change: Callable[[Change[T]], None]) -> None:
        """Calls `on_change` for every later change of the kind, when the store shows it already.

        Subscribers are called in the order in which they subscribed. One that comes late reads the past from `store`.
        """
        self._subscribers[kind].append(on_change)

    def subscribe_to_deletions(self, kind: type[Object], forget: Callable[[str], None]) -> None:
        """Calls `forget` with the key of each object of the kind that is deleted, after the other subscribers."""
        self._deletion_subscribers[kind].append(forget)

    def subscribe_to_deleted_jobs(self, forget: Callable[[str], None]) -> None:
        """Calls `forget` with the key of each job whose PodGroup, of any kind, is deleted."""

        def forget_job(kind: type[Object], key: str) -> None:
            forget(job_key(kind, key))

        for kind in GROUP_KINDS:
            self.subscribe_to_deletions(kind, partial(forget_job, kind))

    async def run(self, deliver: Callable[[kube.Update], None]) -> None:
        """Watches for ever. `deliver` is `apply` itself, or else passes each update on to it later, in order."""
        await race(*(_forward(watch.updates(), deliver) for watch in self._watches.values()))

    async def follow_optional(self, kind: type[Object]) -> None:
        """Watches one more kind, on which no cycle depends. So its updates are applied as they come."""
        await _forward(follow_once_possible(self._client, kind), self.apply)

    async def catch_up(self) -> None:
        """Returns once everything that had happened by the call has been delivered."""
        await asyncio.gather(*(watch.catch_up() for watch in self._watches.values()))

    @property
    def watches(self) -> Mapping[type[Object], Watch]:
        return self._watches

    def is_listing(self, kind: type[Object]) -> bool:
        """Says whether the kind is being listed, so that a later change may be delivered before an earlier one."""
        return self._watches[kind].is_listing

    def apply(self, update: kube.Update) -> None:
        match update:
            case kube.Changed(item):
                kind = item.kind if isinstance(item, Unreadable) else type(item)
                self._publish(kind, item.metadata.key, item)
            case kube.Deleted(kind, key):
                self._publish(kind, key, None)
                for forget in self._deletion_subscribers[kind]:
                    forget(key)
            case kube.Listed(kind, refusal):
                self.refusals.pop(kind, None)
                if refusal:
                    self.refusals[kind] = refusal
                self._unlisted.discard(kind)
                if not self._unlisted:
                    self.is_synced.set()

    def _publish(self, kind: type[Object], key: str, new: Object | Unreadable | None) -> None:
        old = None
        if (store := self._stores.get(kind)) is not None:
            old = store.get(key)
            if new is None:
                store.pop(key, None)
            else:
                store[key] = new
        change = Change(kind, key, new, old)
        for on_change in self._subscribers[kind]:
            on_change(change)


async def follow_once_possible(client: kube.Client, kind: type[Object]) -> AsyncGenerator[kube.Update, None]:
    """Follows a kind that scheduling can do without. Its CRD, or the right to watch it, may come later or never."""
    last_error = ""
    for failures in count(1):
        try:
            async with aclosing(kube.follow(client, kind)) as updates:
                async for update in updates:
                    yield update
        except kube.KubeError as error:
            if str(error) != last_error:
                last_error = str(error)
                level = logging.INFO if kube.has_status(error, HTTPStatus.NOT_FOUND) else logging.WARNING
                log.log(level, "cannot watch %s, and will keep trying: %s", kind.api.plural, error)
        await asyncio.sleep(_OPTIONAL_RETRIES.pause(failures))


async def _forward(updates: AsyncGenerator[kube.Update, None], deliver: Callable[[kube.Update], None]) -> None:
    async with aclosing(updates):
        async for update in updates:
            deliver(update)
