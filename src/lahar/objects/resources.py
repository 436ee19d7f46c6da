"""Amounts of several resources at once. They are Python integers, so no sum overflows."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from lahar.objects.quantity import CPU, MEMORY, PODS, describe_amount, parse_amount


class Resources(dict[str, int]):
    """Amounts by resource name, with 0 for any other name. It is hashable, and must never be changed once made."""

    __slots__ = ("_hash", "_scarce_first")
    _hash: int
    _scarce_first: tuple[tuple[str, int], ...]

    @staticmethod
    def parse(quantities: object) -> "Resources":
        """Reads a map of quantities. Equal ones are shared, since a cluster's pods have few distinct requests."""
        if not isinstance(quantities, dict):
            raise ValueError("a map of resource names to quantities is needed")
        try:
            return _parse(*quantities, *quantities.values())
        except TypeError:  # The cache cannot hash a list or a map. Without it, the error names the resource.
            return _parse.__wrapped__(*quantities, *quantities.values())

    def __missing__(self, resource: str) -> int:
        return 0

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __add__(self, other: Mapping[str, int]) -> "Resources":
        if not other:
            return self
        return Resources(self | {name: self[name] + amount for name, amount in other.items()})

    def __mul__(self, times: int) -> "Resources":
        return self if times == 1 else Resources({name: amount * times for name, amount in self.items()})

    def __str__(self) -> str:
        return ", ".join(
            f"{describe_amount(name, amount)} {name}" for name, amount in self.scarce_first() if name != PODS
        )

    def scarce_first(self) -> Sequence[tuple[str, int]]:
        """Lists devices before CPU and memory. When several are short, those are what people want to hear of."""
        try:
            return self._scarce_first
        except AttributeError:
            self._scarce_first = tuple([(name, self[name]) for name in _scarce_first(tuple(self))])
            return self._scarce_first

    def at_least(self, other: Mapping[str, int]) -> "Resources":
        """Returns the greater amount of each resource."""
        return Resources(self | {name: max(self[name], amount) for name, amount in other.items()})

    def at_most(self, other: Mapping[str, int]) -> "Resources":
        """Returns the lesser amount of each resource that both name."""
        return Resources({name: min(amount, other[name]) for name, amount in self.items() if name in other})

    def beyond(self, other: Mapping[str, int]) -> "Resources":
        """Returns what is left of these amounts once `other` is taken away."""
        return Resources({name: left for name, amount in self.items() if (left := amount - other.get(name, 0)) > 0})


NOTHING = Resources()


class Tally(dict[str, int]):
    """A running total by resource name. It stores no zeros, so equal totals compare equal."""

    __slots__ = ()

    def __missing__(self, resource: str) -> int:
        return 0

    def add(self, amounts: Mapping[str, int], times: int = 1) -> None:
        if times == 1 and not self and all(amounts.values()):  # This short cut serves each job's first pod.
            self.update(amounts)
            return
        for name, amount in amounts.items():
            if total := self.get(name, 0) + amount * times:
                self[name] = total
            else:
                self.pop(name, None)


def dominant_share(held: Mapping[str, float], of: Mapping[str, int]) -> float:
    """Returns the largest fraction in use of any resource. Using what there is none of counts as using it all."""
    largest = 0.0
    for name, amount in held.items():
        whole = of.get(name)
        share = amount / whole if whole else 1
        if share > largest:
            largest = share
    return largest


@lru_cache(maxsize=1024, typed=True)
def _parse(*names_then_quantities: object) -> Resources:
    names = map(str, names_then_quantities[: (half := len(names_then_quantities) // 2)])
    pairs = zip(names, names_then_quantities[half:], strict=True)
    return Resources({name: parse_amount(name, quantity) for name, quantity in pairs})


@lru_cache(maxsize=1024)
def _scarce_first(names: tuple[str, ...]) -> list[str]:
    return sorted(names, key=lambda name: (name in (CPU, MEMORY, PODS), name))
