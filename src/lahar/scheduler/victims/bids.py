"""The cheapest of many things whose prices mostly rise."""

from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import Generic, NamedTuple, TypeVar

from lahar.scheduler.victims.units import NO_HARM, Harm, Unit

T = TypeVar("T")


class Offer(NamedTuple):
    harm: Harm
    units: Sequence[Unit]
    short: Collection[str]
    """The resources for lack of which they would go."""


class Bids(Generic[T]):
    """Only the item at the top is priced again, so an estimate may be too low but must not be too high."""

    def __init__(self, estimates: Iterable[tuple[Harm, str, T]]) -> None:
        self._heap = list(estimates)
        heapify(self._heap)
        self._reconsidered: dict[str, T] = {}

    @property
    def is_sold_out(self) -> bool:
        return not (self._heap or self._reconsidered)

    def reconsider(self, name: str, item: T) -> None:
        """Its price may have fallen."""
        self._reconsidered[name] = item

    def pop(self, price: Callable[[T], Offer | None]) -> tuple[T, Offer] | None:
        while self._reconsidered:
            heappush(self._heap, (NO_HARM, *self._reconsidered.popitem()))
        while self._heap:
            _, name, item = heappop(self._heap)
            if offer := price(item):
                if not self._heap or (offer.harm, name) <= self._heap[0][:2]:
                    return item, offer
                heappush(self._heap, (offer.harm, name, item))
        return None
