"""A cache of bounded size, for the places where `functools.lru_cache` does not fit.

Those are caches that belong to one object, that are emptied when their inputs change, or whose entries are updated.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LRU(OrderedDict[K, V]):
    """A dictionary that drops its least recently used entries when `put` takes it over its limit.

    `put`, `remember` and `move_to_end` count as uses. A plain read does not, and so costs what it does in any dict.
    """

    def __init__(self, limit: int, on_drop: Callable[[K, V], object] | None = None) -> None:
        super().__init__()
        self.limit = limit
        self._on_drop = on_drop

    def put(self, key: K, value: V) -> V:
        """Stores the value as the most recently used, and returns it."""
        self[key] = value
        self.move_to_end(key)
        if len(self) > self.limit:
            self.shrink_to(self.limit)
        return value

    def remember(self, key: K, compute: Callable[[], V]) -> V:
        """Returns the value that is stored under the key, and computes it first if there is none."""
        if key in self:
            self.move_to_end(key)
            return self[key]
        return self.put(key, compute())

    def shrink_to(self, size: int) -> None:
        """Drops the least recently used entries until at most so many are left, and tells `on_drop` of each."""
        while len(self) > size:
            key, value = self.popitem(last=False)
            if self._on_drop:
                self._on_drop(key, value)
