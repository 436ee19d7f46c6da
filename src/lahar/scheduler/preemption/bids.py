"""The cheapest of many things whose prices mostly rise."""

from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import Generic, NamedTuple, TypeVar

from lahar.scheduler.preemption.units import NO_COST, Cost, Unit

T = TypeVar("T")


class Candidate(NamedTuple):
    cost: Cost
    units: Sequence[Unit]
    short: Collection[str]
    """The resources for lack of which they would go."""


class LazyHeap(Generic[T]):
    """Only the item at the top is priced again, so an estimate may be too low but must not be too high."""

    def __init__(self, estimates: Iterable[tuple[Cost, str, T]]) -> None:
        self._heap = list(estimates)
        heapify(self._heap)
        self._reconsidered: dict[str, T] = {}

    @property
    def is_exhausted(self) -> bool:
        return not (self._heap or self._reconsidered)

    def reconsider(self, name: str, item: T) -> None:
        """Its price may have fallen."""
        self._reconsidered[name] = item

    def pop(self, evaluate: Callable[[T], Candidate | None]) -> tuple[T, Candidate] | None:
        while self._reconsidered:
            heappush(self._heap, (NO_COST, *self._reconsidered.popitem()))
        while self._heap:
            _, name, item = heappop(self._heap)
            if candidate := evaluate(item):
                if not self._heap or (candidate.cost, name) <= self._heap[0][:2]:
                    return item, candidate
                heappush(self._heap, (candidate.cost, name, item))
        return None
