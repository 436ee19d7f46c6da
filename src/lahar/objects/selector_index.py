"""Finds the selectors that match some labels, without trying each of thousands."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from lahar.objects.selectors import Requirement, Requirements

T = TypeVar("T", bound=Hashable)

NAMESPACE_KEY = " namespace"
"""A selector that holds only in some namespaces can be filed with a requirement on this key. No real label has it."""

_Heading = tuple[str, str | None]
"""A heading is a label's key with its value, or with None for any value."""
_ANY_LABELS: _Heading = (" any", None)


class SelectorIndex(Generic[T]):
    """Things that select by label, each filed under one of its requirements.

    That is the requirement under which the fewest others are filed so far. Selectors often share a general label, such
    as the name of an application, and differ in one that names a job. Which is which cannot be told from one selector.
    """

    def __init__(self) -> None:
        self._filed: dict[_Heading, dict[T, None]] = {}
        self._headings: dict[T, set[_Heading]] = {}

    def add(self, item: T, requirements: Requirements) -> None:
        """Files an item that is not in the index yet."""
        options = [_headings_of(each) for each in requirements if each.operator not in ("NotIn", "DoesNotExist")]
        self._headings[item] = min(options, key=self._crowding, default={_ANY_LABELS})
        for heading in self._headings[item]:
            self._filed.setdefault(heading, {})[item] = None

    def discard(self, item: T) -> None:
        for heading in self._headings.pop(item, ()):
            del self._filed[heading][item]
            if not self._filed[heading]:
                del self._filed[heading]

    def likely(self, labels: Mapping[str, str], namespace: str = "") -> Iterator[T]:
        """Yields each item whose requirements accept these labels once, and perhaps some others."""
        filed = self._filed
        for heading in (_ANY_LABELS, (NAMESPACE_KEY, namespace), *labels.items(), *[(key, None) for key in labels]):
            if heading in filed:
                yield from filed[heading]

    def _crowding(self, headings: set[_Heading]) -> int:
        return sum(len(self._filed.get(heading, ())) for heading in headings)


def in_namespaces(*names: str) -> Requirement:
    return Requirement(NAMESPACE_KEY, "In", names)


def _headings_of(requirement: Requirement) -> set[_Heading]:
    """Returns headings of which all the labels that the requirement accepts come under exactly one."""
    if requirement.operator != "In":
        return {(requirement.key, None)}
    return {(requirement.key, value) for value in requirement.values}
