"""Bounds what a call of each CEL function can cost, and how large its result can be.

The library has no limit on cost, and cannot be interrupted. So, like the API server, we estimate the worst case before
an expression runs. A step is about the work of one operator on two numbers.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from lahar import limits
from lahar.objects.cel import SelectorError, functions

_CHARACTERS_PER_STEP = 32
_PYTHON_CALL_STEPS = 50
_LONGEST_NUMBER = 32
"""No number, time or duration is longer than this as a string."""
_LONGEST_FORMATTED_NUMBER = 1400
"""`format` can write a number with about 300 digits before the point and 1,000 after it."""


class Size:
    """An upper bound on a value: its characters if it is a string, and its items if it is a list or a map.

    `item` bounds each item, and each key of a map.
    """

    def __init__(self, characters: int = 0, items: int = 0, item: "Size | None" = None) -> None:
        self.characters = characters
        self.items = items
        self.item = item
        self.steps: int = 1 + characters // _CHARACTERS_PER_STEP + (items * item.steps if item else 0)
        """It takes this many steps to copy or compare the whole value."""

    def __or__(self, other: "Size") -> "Size":
        item = self.item | other.item if self.item and other.item else self.item or other.item
        return Size(max(self.characters, other.characters), max(self.items, other.items), item)

    @property
    def inner(self) -> "Size":
        return self.item or SCALAR


SCALAR = Size()
_WRAPPED = Size(0, 1, Size(320))
"""This is the size of a quantity that was computed."""


def largest(sizes: Iterable[Size]) -> Size:
    return reduce(Size.__or__, sizes, SCALAR)


def _joined(*parts: Size) -> Size:
    return Size(sum(part.characters for part in parts), sum(part.items for part in parts), largest(parts).item)


def _pieces(text: Size, *_: Size) -> Size:
    return Size(0, text.characters + 1, Size(text.characters))


def _formatted(text: Size, values: Size = SCALAR, *_: Size) -> Size:
    return Size(text.characters + values.steps * _LONGEST_FORMATTED_NUMBER)


def _flattened(items: Size, *_: Size) -> Size:
    levels = [items.inner]
    while levels[-1].item:
        levels.append(levels[-1].item)
    return Size(0, items.steps, largest(levels))


def _each(names: str, result: Callable[..., Size]) -> dict[str, Callable[..., Size]]:
    return dict.fromkeys(names.split(), result)


_RESULTS: dict[str, Callable[..., Size]] = {
    **_each(
        "!_ -_ _&&_ _||_ _==_ _!=_ _<_ _<=_ _>_ _>=_ _-_ _*_ _/_ _%_ @in @not_strictly_false size type bool int uint "
        "double duration timestamp contains startsWith endsWith matches indexOf lastIndexOf hasValue optional.none "
        "sets.contains sets.equivalent sets.intersects isSorted sum isQuantity sign isInteger asInteger "
        "asApproximateFloat isSemver major minor patch compareTo isGreaterThan isLessThan",
        lambda *_: SCALAR,
    ),
    **_each(
        "dyn charAt lowerAscii upperAscii substring trim find value optional.of optional.ofNonZeroValue "
        "distinct reverse slice sort @sortByAssociatedKeys",
        lambda first=SCALAR, *_: first,
    ),
    **_each("_?_:_ or orValue", lambda *choices: largest(choices)),
    **_each("_[_] _[?_] _?._ min max first last", lambda items=SCALAR, *_: items.inner),
    **_each("string bytes", lambda value=SCALAR, *_: Size(max(value.characters, _LONGEST_NUMBER))),
    **_each("quantity add sub", lambda *_: _WRAPPED),
    **_each("split findAll", _pieces),
    "_+_": _joined,
    "semver": lambda text=SCALAR, *_: Size(0, 1, Size(text.characters + _LONGEST_NUMBER)),
    "replace": lambda text, _=SCALAR, new=SCALAR, *__: Size(text.characters + (text.characters + 1) * new.characters),
    "join": lambda items, between=SCALAR, *_: Size(items.items * (items.inner.characters + between.characters)),
    "format": _formatted,
    "strings.quote": lambda text=SCALAR, *_: Size(2 * text.characters + 2),
    "flatten": _flattened,
}
"""Only these functions can be called. Those like `getHours` are left out, since they open a time zone's file."""
_WITHOUT_COPYING = frozenset({"_[_]", "_[?_]", "_?._", "_?_:_", "or", "orValue", "hasValue", "value", "dyn"})
_SEARCHES_IN_TEXT = frozenset({"contains", "indexOf", "lastIndexOf", "replace", "split"})
_PAIRS_OF_ITEMS = frozenset(
    {"sets.contains", "sets.equivalent", "sets.intersects", "distinct", "sort", "@sortByAssociatedKeys"}
)
_WITH_PATTERN = frozenset({"matches", "find", "findAll"})


def is_function(name: str) -> bool:
    return name in _RESULTS


def estimate(name: str, arguments: Sequence[Size], second_literal: str | None) -> tuple[Size, int]:
    """Returns the size of a call's result, and its steps. `second_literal` is the second argument, if it is known."""
    if name == "cel.@mapInsert":  # The library expands these macros to a function that it cannot run.
        raise SelectorError("transformMap and transformMapEntry are not supported")
    if name not in _RESULTS or (not arguments and name != "optional.none"):
        raise SelectorError(f"there is no function {name}{'' if arguments else ' without arguments'}")
    result = _RESULTS[name](*arguments)
    first, second, *_ = *arguments, SCALAR, SCALAR
    if name in _WITHOUT_COPYING:
        return result, second.steps
    steps = result.steps + sum(each.steps for each in arguments)
    if name in _SEARCHES_IN_TEXT:
        steps += first.steps * second.steps
    elif name in _PAIRS_OF_ITEMS:
        steps += largest(arguments).steps * largest(arguments).items
    elif name in _WITH_PATTERN:
        steps += _pattern_steps(first, second, second_literal) * (first.characters + 1 if name == "findAll" else 1)
    return result, (steps + _PYTHON_CALL_STEPS if name in functions.NAMES else steps)


def _pattern_steps(text: Size, pattern: Size, literal: str | None) -> int:
    if literal is None:  # Such a pattern may have to be compiled for each call.
        return limits.PATTERN_INSTRUCTIONS * (text.steps + pattern.steps)
    return _PYTHON_CALL_STEPS + int(functions.pattern(literal).programsize) * text.steps
