"""Objects by kind and name, as an API server holds them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from lahar.objects import KINDS, NodeMetrics, Object, Unreadable

T = TypeVar("T", bound=Object)

STORED_KINDS: tuple[type[Object], ...] = (*KINDS, NodeMetrics)


class Store:
    def __init__(self, objects: Iterable[Object | Unreadable]) -> None:
        self._by_kind: defaultdict[type[Object], dict[str, Object | Unreadable]] = defaultdict(dict)
        for each in objects:
            self.put(each)

    def get(self, kind: type[Object], key: str) -> Object | Unreadable | None:
        return self._by_kind[kind].get(key)

    def put(self, new: Object | Unreadable) -> None:
        self._by_kind[new.kind if isinstance(new, Unreadable) else type(new)][new.metadata.key] = new

    def create(self, new: Object) -> bool:
        """Adds the object unless its name is taken, and says whether it did."""
        return self._by_kind[type(new)].setdefault(new.metadata.key, new) is new

    def delete(self, old: Object) -> None:
        self._by_kind[type(old)].pop(old.metadata.key, None)

    def all(self, kind: type[Object]) -> Iterable[Object | Unreadable]:
        return self._by_kind[kind].values()

    def readable(self, kind: type[T]) -> list[T]:
        return [each for each in self.all(kind) if isinstance(each, kind)]

    def unreadable(self) -> list[Unreadable]:
        return [each for kind in self._by_kind.values() for each in kind.values() if type(each) is Unreadable]

    def in_order(self) -> list[Object | Unreadable]:
        return [self._by_kind[kind][key] for kind in STORED_KINDS for key in sorted(self._by_kind[kind])]
