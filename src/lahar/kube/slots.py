"""Limits how many requests are under way, in such a way that no namespace or job can stall the others.

A request needs a slot. Namespaces that wait for one take turns, and the jobs of one namespace go first come, first
served. That alone is not enough, because a request that an admission webhook leaves unanswered keeps its slot for up to
30 s. So two more rules apply:

- A request that has been under way for `OVERDUE_SECONDS` no longer counts against the limit, and an extra slot stands
  in for it. There are twice as many extra slots as ordinary ones.
- A sender gets a slot only while more are free than its namespace and its job use, added together. One job can thus use
  a third of all the slots, which is the whole limit, and one namespace can use half. However many of them hang, each
  leaves some slots to the next.
"""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)

OVERDUE_SECONDS = 0.5

MOST_UNDER_WAY = 256
"""A namespace that has no slot gets one even if the extra ones have run out, until this many are in use."""


class Sender(NamedTuple):
    """On whose behalf a request is sent. The namespace is empty for an object that is in none."""

    namespace: str = ""
    job: str = ""

    @classmethod
    def of(cls, key: str) -> "Sender":
        """Returns the sender for the object with this key, which is `namespace/name` or only a name."""
        return cls(key.rpartition("/")[0])


class SlotQueue(Generic[T]):
    """The requests that wait for a slot or have one. `on_change` is called whenever `pop` may have another to give."""

    def __init__(self, limit: int, on_change: Callable[[], None]) -> None:
        self._limit = limit
        self._on_change = on_change
        self._senders: dict[T, Sender] = {}
        self._waiting: OrderedDict[str, OrderedDict[Sender, OrderedDict[T, None]]] = OrderedDict()
        self._under_way: set[T] = set()
        self._not_overdue: dict[T, asyncio.TimerHandle] = {}
        self._in_use: Counter[str | Sender] = Counter()
        """How many slots each namespace uses, and also each sender."""

    @property
    def is_idle(self) -> bool:
        """Whether nothing could start, and all that is under way is overdue."""
        return not self._not_overdue and self._next_sender() is None

    def add(self, request: T, sender: Sender) -> None:
        self._senders[request] = sender
        self._waiting.setdefault(sender.namespace, OrderedDict()).setdefault(sender, OrderedDict())[request] = None
        self._on_change()

    def pop(self) -> T | None:
        """Returns the next request that may start, if any may. It keeps its slot until it is removed."""
        if len(self._not_overdue) >= self._limit or (sender := self._next_sender()) is None:
            return None
        request = next(iter(self._waiting[sender.namespace][sender]))
        self._waiting.move_to_end(sender.namespace)
        self._stop_waiting(request, sender)
        self._under_way.add(request)
        self._count(sender, 1)
        self._not_overdue[request] = asyncio.get_running_loop().call_later(
            OVERDUE_SECONDS, self._become_overdue, request
        )
        return request

    def remove(self, request: T) -> None:
        """Ends a request, whether it waits or has a slot."""
        sender = self._senders.pop(request)
        if request in self._under_way:
            self._under_way.remove(request)
            self._count(sender, -1)
            if timer := self._not_overdue.pop(request, None):
                timer.cancel()
        else:
            self._stop_waiting(request, sender)
        self._on_change()

    def _next_sender(self) -> Sender | None:
        """Returns whose turn it is. Only those that have slots are passed over, so this is quick however many wait."""
        if len(self._under_way) >= max(MOST_UNDER_WAY, 3 * self._limit):
            return None
        free = 3 * self._limit - len(self._under_way)
        for namespace, senders in self._waiting.items():
            in_use = self._in_use[namespace]
            if not in_use:
                return next(iter(senders))
            if in_use >= free:
                continue
            for sender in senders:
                if in_use + self._in_use[sender] < free:
                    return sender
        return None

    def _become_overdue(self, request: T) -> None:
        del self._not_overdue[request]
        self._on_change()

    def _stop_waiting(self, request: T, sender: Sender) -> None:
        senders = self._waiting[sender.namespace]
        del senders[sender][request]
        if not senders[sender]:
            del senders[sender]
        if not senders:
            del self._waiting[sender.namespace]

    def _count(self, sender: Sender, change: int) -> None:
        for user in (sender.namespace, sender):
            self._in_use[user] += change
            if not self._in_use[user]:
                del self._in_use[user]


class Slots:
    """A semaphore whose slots are shared by the rules of this module."""

    def __init__(self, limit: int) -> None:
        self._queue = SlotQueue[asyncio.Future[None]](limit, self._grant)

    @asynccontextmanager
    async def acquire(self, sender: Sender) -> AsyncIterator[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queue.add(turn, sender)
        try:
            await turn
            yield
        finally:
            self._queue.remove(turn)

    def _grant(self) -> None:
        while turn := self._queue.pop():
            if not turn.cancelled():
                turn.set_result(None)
