"""Limits how many requests are under way, and decides whose go first, so that no namespace or job can stall the others.

A request needs a slot. Those that wait for one go in this order:

- Higher priorities go first. So that none starves, one of the lower ones gets a turn after `MOST_IN_A_ROW` requests.
- Within a priority, namespaces take turns, and the jobs of one namespace go first come, first served.
- A job's turn lasts for up to a full limit of requests, so that a gang is not left half bound while others begin.

That alone is not enough, because a request that an admission webhook leaves unanswered keeps its slot for up to 30 s.
So two more rules apply:

- A request that has been under way for `OVERDUE_SECONDS` no longer counts against the limit, and an extra slot stands
  in for it. There are twice as many extra slots as ordinary ones.
- A sender gets a slot only while more are free than its namespace and its job use, added together. One job can thus use
  a third of all the slots, which is the whole limit, and one namespace can use half. However many of them hang, each
  leaves some slots to the next.

A server that throttles us narrows the window, which is the part of the limit that may be used. It widens again by
itself, and slowly at first, because the server asks for ever longer pauses while it rejects a request every second.
"""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)

OVERDUE_SECONDS = 0.5

MOST_UNDER_WAY = 256
"""A namespace that has no slot gets one even if the extra ones have run out, until this many are in use."""

MOST_IN_A_ROW = 16

CALM_SECONDS = 1.5
"""The window begins to widen this long after the last rejection, or sooner if it has closed altogether."""
WIDENING_SECONDS = 0.5
"""From then on it widens this often: by one slot, then by two, then by three, and so on."""

REST_OF_GANG = 2**31
"""This is the priority for the rest of a gang that has begun to be bound or evicted. No job's is as high."""

LEASE_PRIORITY = REST_OF_GANG + 1
"""A request of this priority waits for nothing but the window."""

current_priority = ContextVar("current_priority", default=0)


@contextmanager
def at_priority(priority: int) -> Iterator[None]:
    """Gives this priority to the requests that are sent within the context, and by the tasks that it starts."""
    token = current_priority.set(priority)
    try:
        yield
    finally:
        current_priority.reset(token)


class Sender(NamedTuple):
    """On whose behalf a request is sent. The namespace is empty for an object that is in none."""

    namespace: str = ""
    job: str = ""
    priority: int = 0

    @classmethod
    def of(cls, key: str) -> "Sender":
        """Returns the sender for the object with this key, which is `namespace/name` or only a name."""
        return cls(key.rpartition("/")[0])


class SlotQueue(Generic[T]):
    """The requests that wait for a slot or have one. `on_change` is called whenever `pop` may have another to give."""

    def __init__(self, limit: int, on_change: Callable[[], None]) -> None:
        self.window = limit
        self._limit = limit
        self._on_change = on_change
        self._senders: dict[T, Sender] = {}
        self._waiting: dict[Sender, OrderedDict[T, None]] = {}
        self._lines: OrderedDict[int, OrderedDict[str, OrderedDict[Sender, None]]] = OrderedDict()
        """This has the senders that wait, by priority and namespace. Whichever was served last is at the back."""
        self._turn_of = Sender()
        self._turn_left = 0
        self._in_a_row = 0
        """This many requests of the highest priority have started while lower ones waited."""
        self._under_way: set[T] = set()
        self._not_overdue: dict[T, float] = {}
        """This has the time at which each will be overdue, earliest first. One timer serves them all."""
        self._overdue_timer: asyncio.TimerHandle | None = None
        self._in_use: Counter[str | Sender] = Counter()
        """This says how many slots each namespace uses, and also each sender."""
        self._widening: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        """Returns whether nothing could start, and all that is under way is overdue."""
        return not self._not_overdue and self._next_sender() is None

    def add(self, request: T, sender: Sender) -> None:
        self._senders[request] = sender
        if sender not in self._waiting:
            self._waiting[sender] = OrderedDict()
            namespaces = self._lines.setdefault(sender.priority, OrderedDict())
            namespaces.setdefault(sender.namespace, OrderedDict())[sender] = None
        self._waiting[sender][request] = None
        self._on_change()

    def pop(self) -> T | None:
        """Returns the next request that may start, if any may. It keeps its slot until it is removed."""
        if len(self._not_overdue) >= self.window or (sender := self._next_sender()) is None:
            return None
        request = next(iter(self._waiting[sender]))
        self._use_turn(sender)
        self._stop_waiting(request, sender)
        self._under_way.add(request)
        self._count(sender, 1)
        self._not_overdue[request] = time.monotonic() + OVERDUE_SECONDS
        if self._overdue_timer is None:
            self._set_overdue_timer()
        return request

    def remove(self, request: T) -> None:
        """Ends a request, whether it waits or has a slot."""
        sender = self._senders.pop(request)
        if request in self._under_way:
            self._under_way.remove(request)
            self._count(sender, -1)
            self._not_overdue.pop(request, None)
        else:
            self._stop_waiting(request, sender)
        self._on_change()

    def narrow(self) -> None:
        """Narrows the window to the requests that the server has let in. Call it before removing a rejected one."""
        self.window = max(min(self.window, len(self._not_overdue)) - 1, 0)
        if self._widening:
            self._widening.cancel()
        self._widen_later(CALM_SECONDS if self.window else WIDENING_SECONDS, 1)

    def _widen_later(self, seconds: float, slots: int) -> None:
        self._widening = asyncio.get_running_loop().call_later(seconds, self._widen, slots)

    def _widen(self, slots: int) -> None:
        self.window = min(self.window + slots, self._limit)
        if self.window < self._limit:
            self._widen_later(WIDENING_SECONDS, slots + 1)
        self._on_change()

    def _next_sender(self) -> Sender | None:
        """Returns whose turn it is. Only those that have slots are passed over, so this is quick however many wait."""
        if LEASE_PRIORITY in self._lines:
            return next(sender for senders in self._lines[LEASE_PRIORITY].values() for sender in senders)
        if len(self._under_way) >= max(MOST_UNDER_WAY, 3 * self._limit):
            return None
        if self._turn_left and self._first_within_share(self._turn_of.namespace, [self._turn_of]):
            return self._turn_of
        priorities = self._lines if self._in_a_row >= MOST_IN_A_ROW else sorted(self._lines, reverse=True)
        for priority in priorities:
            for namespace, senders in self._lines[priority].items():
                if sender := self._first_within_share(namespace, senders):
                    return sender
        return None

    def _first_within_share(self, namespace: str, senders: Iterable[Sender]) -> Sender | None:
        in_use, free = self._in_use[namespace], 3 * self._limit - len(self._under_way)
        if not in_use:
            return next(iter(senders))
        if in_use < free:
            for sender in senders:
                if in_use + self._in_use[sender] < free:
                    return sender
        return None

    def _use_turn(self, sender: Sender) -> None:
        if sender.priority == LEASE_PRIORITY:
            return
        if sender != self._turn_of or not self._turn_left:
            self._turn_of, self._turn_left = sender, self._limit if sender.job else 1
            self._lines.move_to_end(sender.priority)
            self._lines[sender.priority].move_to_end(sender.namespace)
        self._turn_left -= 1
        if len(self._lines) > 1 and sender.priority == max(self._lines):
            self._in_a_row += 1
        else:
            self._in_a_row = 0

    def _set_overdue_timer(self) -> None:
        seconds = next(iter(self._not_overdue.values())) - time.monotonic()
        self._overdue_timer = asyncio.get_running_loop().call_later(seconds, self._drop_overdue)

    def _drop_overdue(self) -> None:
        now, self._overdue_timer = time.monotonic(), None
        self._not_overdue = {
            request: overdue_at for request, overdue_at in self._not_overdue.items() if overdue_at > now
        }
        if self._not_overdue:
            self._set_overdue_timer()
        self._on_change()

    def _stop_waiting(self, request: T, sender: Sender) -> None:
        del self._waiting[sender][request]
        if self._waiting[sender]:
            return
        del self._waiting[sender]
        if sender == self._turn_of:
            self._turn_left = 0
        namespaces = self._lines[sender.priority]
        del namespaces[sender.namespace][sender]
        if not namespaces[sender.namespace]:
            del namespaces[sender.namespace]
        if not namespaces:
            del self._lines[sender.priority]

    def _count(self, sender: Sender, change: int) -> None:
        for user in (sender.namespace, sender):
            if in_use := self._in_use.pop(user, 0) + change:
                self._in_use[user] = in_use


class Slots:
    """A semaphore whose slots are shared by the rules of this module."""

    def __init__(self, limit: int) -> None:
        self._queue = SlotQueue[asyncio.Future[None]](limit, self._grant)

    @asynccontextmanager
    async def acquire(self, namespace: str, job: str = "") -> AsyncIterator[None]:
        """Waits for a slot, at the current priority."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queue.add(turn, Sender(namespace, job, current_priority.get()))
        try:
            await turn
            yield
        finally:
            self._queue.remove(turn)

    def narrow(self) -> None:
        """Narrows the window. A request that was throttled calls this while it still has its slot."""
        self._queue.narrow()

    def _grant(self) -> None:
        while turn := self._queue.pop():
            if not turn.cancelled():
                turn.set_result(None)
