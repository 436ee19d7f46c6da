"""A lever is one limit, with the values that it could be given."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lahar.explanation.changes import Change
from lahar.objects.quantity import whole_unit


class Lever(NamedTuple):
    name: str
    values: Sequence[int]
    """From the smallest change to the largest."""
    guess: int
    """The one of them that the numbers suggest."""
    change: Callable[[int], Change]
    is_concession: bool = False
    """Whether the job would get less than it asks for."""


Setting = tuple[Lever, int]


def switch(name: str, change: Change) -> Lever:
    return Lever(name, range(1), 0, lambda _: change)


def amounts(resource: str, current: int, guess: int, farthest: int) -> tuple[range, int]:
    """The values and the guess of a lever that moves up or down by whole devices, CPUs or GiB."""
    sign, unit = 1 if farthest > current else -1, whole_unit(resource)
    distance = min(max(sign * (guess - current), 1), abs(farthest - current))
    return range(current + sign * ((distance - 1) % unit + 1), farthest + sign, sign * unit), current + sign * distance


def changes_of(settings: Sequence[Setting]) -> list[Change]:
    return [lever.change(value) for lever, value in settings]
