"""How far the reading of a large input has come."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, float], None]
"""Is told what is being done, and what part of it is. It is called often, and decides for itself when to show that."""

_ITEMS_BETWEEN_REPORTS = 256


def unseen(task: str, part: float) -> None:
    pass


def tracked(items: Sequence[T], task: str, progress: Progress) -> Iterator[T]:
    for start in range(0, len(items), _ITEMS_BETWEEN_REPORTS):
        progress(task, start / len(items))
        yield from items[start : start + _ITEMS_BETWEEN_REPORTS]
