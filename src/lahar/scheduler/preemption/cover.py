"""Chooses which of a node's units together free what it lacks, at little cost. This arithmetic moves no pod."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct

from lahar.scheduler.preemption.units import Cost, Unit

Lack = Mapping[Any, int]
"""It holds amounts of resources, and a 1 for each pod that clashes with the newcomer."""


class Option(Struct, frozen=True):
    """A unit that could be taken, with what it would free on the node."""

    cost: Cost
    unit: Unit
    frees: Lack


def coverage(frees: Lack, lack: Lack) -> float:
    """Returns the sum, over all that is lacking, of the fraction that would be freed."""
    return sum([min(frees.get(key, 0) / amount, 1) for key, amount in lack.items()])


def cover(lack: Lack, surplus: Sequence[Option], wholes: Sequence[Option]) -> list[Option] | None:
    """Returns options that free enough, or None. Whole jobs are taken only for what the surplus pods cannot free."""
    stopped: list[Option] = []
    beyond_surplus = _left(lack, surplus)
    if not surplus and _is_exactly_met(lack, wholes):
        return list(wholes)
    for whole in sorted(wholes, key=lambda option: (-coverage(option.frees, beyond_surplus), option.cost)):
        if not beyond_surplus:
            break
        stopped.append(whole)
        others = [option for option in surplus if option.unit.job is not whole.unit.job]
        beyond_surplus = (
            _left(beyond_surplus, [whole]) if len(others) == len(surplus) else _left(lack, stopped + others)
        )
        surplus = others
    if beyond_surplus:
        return None
    stopped = _without_needless(stopped, _left(lack, surplus))
    rest = _left(lack, stopped)
    if not rest:
        return stopped
    # Several small pods that each cost little can cost more than one large one.
    cheapest = _enough(rest, sorted(surplus, key=attrgetter("cost")))
    if len(cheapest) > 1:
        largest = _enough(rest, sorted(surplus, key=lambda option: (-coverage(option.frees, rest), option.cost)))
        cheapest = min(cheapest, largest, key=cost_of)
    return stopped + cheapest


def cover_by_trial(
    lack: Lack, surplus: Sequence[Option], wholes: Sequence[Option], is_enough: Callable[[Sequence[Option]], bool]
) -> list[Option] | None:
    """Does the same where the options must also pass a test, which no sum can stand for.

    Two halves of different cards are not one card, and a shared claim is freed only by its last consumer. So all the
    options are taken, and the costliest are put back for as long as the rest will do. That can end with several cheap
    ones where one that cost a little more would have done, so each is also tried alone.
    """

    def will_do(options: Sequence[Option]) -> bool:
        return not _left(lack, _without_overlap(options)) and is_enough(options)

    chosen = sorted([*surplus, *wholes], key=attrgetter("cost"), reverse=True)
    if not will_do(chosen):
        return None
    every = chosen[::-1]
    for option in reversed(every):
        if will_do(rest := [each for each in chosen if each is not option]):
            chosen = rest
    chosen = _without_overlap(chosen)
    least = cost_of(chosen)
    return next(([option] for option in every if len(chosen) > 1 and option.cost < least and will_do([option])), chosen)


def _without_overlap(options: Sequence[Option]) -> list[Option]:
    """Leaves out the surplus pods of the jobs that go whole."""
    stopped = {option.unit.job for option in options if option.unit.is_whole}
    return [option for option in options if option.unit.is_whole or option.unit.job not in stopped]


def cost_of(options: Sequence[Option]) -> Cost:
    return Cost.of([option.cost for option in options])


def _is_exactly_met(lack: Lack, options: Sequence[Option]) -> bool:
    """Returns whether every option is needed and all are enough, as when a pod wants a whole node."""
    freed = {key: [option.frees.get(key, 0) for option in options] for key in lack}
    surplus = {key: sum(freed[key]) - amount for key, amount in lack.items()}
    return min(surplus.values(), default=-1) >= 0 and any(min(freed[key]) > surplus[key] for key in lack)


def _enough(lack: Lack, options: Sequence[Option]) -> list[Option]:
    chosen, left = [], lack
    for option in options:
        if left.keys() & option.frees.keys():
            chosen.append(option)
            left = _left(left, [option])
    return _without_needless(chosen, lack)


def _without_needless(chosen: list[Option], lack: Lack) -> list[Option]:
    if len(chosen) < 2:
        return chosen
    surplus = {key: sum([option.frees.get(key, 0) for option in chosen]) - amount for key, amount in lack.items()}
    kept = []
    for option in sorted(chosen, key=attrgetter("cost"), reverse=True):
        if all(option.frees.get(key, 0) <= extra for key, extra in surplus.items()):
            surplus = {key: extra - option.frees.get(key, 0) for key, extra in surplus.items()}
        else:
            kept.append(option)
    return kept


def _left(lack: Lack, options: Sequence[Option]) -> Lack:
    left = dict(lack)
    for option in options:
        for key, amount in option.frees.items():
            if key in left:
                left[key] -= amount
    return {key: amount for key, amount in left.items() if amount > 0}
