"""The functions that Kubernetes adds to CEL: for quantities, versions, regular expressions and lists.

The library takes no type of ours, so a quantity or a version travels as a map with one entry. Its text is canonical,
which makes `==` work. Like Kubernetes' own types, a map has no `<` and no `+`.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from itertools import islice, pairwise
from math import ceil
from typing import Any

import re2

from lahar import limits
from lahar.objects.cel import SelectorError
from lahar.objects.quantity import exact_value

Wrapped = dict[str, str]

_QUANTITY, _VERSION = "@quantity", "@version"
_BILLION = 10**9
_NUMBER = r"0|[1-9]\d{0,19}"
_PRERELEASE = r"(?!0\d+(?:[.+]|\Z))[\dA-Za-z-]+"
_VERSION_FORM = re.compile(
    rf"((?:{_NUMBER})\.(?:{_NUMBER})\.(?:{_NUMBER})(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?)"
    r"(?:\+[\dA-Za-z-]+(?:\.[\dA-Za-z-]+)*)?",
    re.ASCII,
)
_PATTERN_BYTES = 2**17
_ITEMS = ("bool", "int", "uint", "double", "string", "list", "map")


def wrap_thousandths(thousandths: int) -> Wrapped:
    return _wrap_billionths(thousandths * 10**6)


def _wrap_billionths(billionths: int) -> Wrapped:
    return {_QUANTITY: str(billionths)}


@lru_cache(maxsize=128)
def _quantity(text: str) -> Wrapped:
    """Reads a quantity. Like Kubernetes, it rounds away from zero after nine decimals."""
    value = exact_value(text) * _BILLION
    return _wrap_billionths(ceil(value) if value > 0 else -ceil(-value))


def _billionths(value: Wrapped | int) -> int:
    if type(value) is int:
        return value * _BILLION
    return int(_unwrap(value, _QUANTITY))


def _add(left: Wrapped, right: Wrapped | int) -> Wrapped:
    return _wrap_billionths(_billionths(left) + _billionths(right))


def _subtract(left: Wrapped, right: Wrapped | int) -> Wrapped:
    return _wrap_billionths(_billionths(left) - _billionths(right))


def _is_integer(value: Wrapped) -> bool:
    whole, rest = divmod(_billionths(value), _BILLION)
    return not rest and abs(whole) <= limits.AMOUNT


def _as_integer(value: Wrapped) -> int:
    if not _is_integer(value):
        raise SelectorError("the quantity is not an integer of 64 bits")
    return _billionths(value) // _BILLION


def version(text: str, normalize: bool = False) -> Wrapped:
    """Reads a semantic version, and drops its build, which no comparison looks at."""
    if len(text) > limits.NUMBER_CHARACTERS:
        raise SelectorError(f"a version may have at most {limits.NUMBER_CHARACTERS} characters")
    form = _VERSION_FORM.fullmatch(_normalized(text) if normalize else text)
    if form is None:
        raise SelectorError(f"{text!r} is not a version such as 1.2.3")
    return {_VERSION: form[1]}


def _normalized(text: str) -> str:
    """Drops a leading `v` and leading zeros, and adds the numbers that are missing."""
    parts = [re.sub(r"^0+(?=\d)", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3])


def _precedence(value: Wrapped) -> tuple[Any, ...]:
    """Returns the three numbers of a version, followed by what orders its prereleases."""
    numbers, _, prerelease = _unwrap(value, _VERSION).partition("-")
    words = [(0, len(word), word) if word.isdigit() else (1, 0, word) for word in prerelease.split(".")]
    return *map(int, numbers.split(".")), not prerelease, words


def _unwrap(value: object, kind: str) -> str:
    if not isinstance(value, dict) or kind not in value:
        raise SelectorError(f"a {kind[1:]} is needed")
    return str(value[kind])


def _compare(left: Wrapped, right: Wrapped) -> int:
    key: Callable[[Wrapped], Any] = _precedence if _VERSION in left else _billionths
    first, second = key(left), key(right)
    return int(first > second) - int(first < second)


def _can(read: Callable[..., Wrapped]) -> Callable[..., bool]:
    def can_read(*arguments: object) -> bool:
        try:
            read(*arguments)
        except ValueError:
            return False
        return True

    return can_read


@lru_cache(maxsize=128)
def pattern(text: str) -> Any:
    """Compiles a regular expression, for which RE2 then needs only linear time."""
    options = re2.Options()
    options.log_errors, options.max_mem, options.never_capture = False, _PATTERN_BYTES, True
    try:
        compiled = re2.compile(text, options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace").removesuffix(" - compile failed")
        raise SelectorError(f"bad regular expression: {problem}") from None
    if compiled.programsize > limits.PATTERN_INSTRUCTIONS:
        raise SelectorError("bad regular expression: pattern too large")
    return compiled


def _find_all(text: str, expression: str, most: int = -1) -> list[str]:
    return [found[0] for found in islice(pattern(expression).finditer(text), most if most >= 0 else None)]


def _matches(text: str, expression: str) -> bool:
    return pattern(expression).search(text) is not None


def _positions(items: list[Any], wanted: object) -> list[int]:
    """Returns where the list has the value, or only -1. Unlike in Python, true does not equal 1."""
    is_boolean = isinstance(wanted, bool)
    return [at for at, item in enumerate(items) if item == wanted and isinstance(item, bool) == is_boolean] or [-1]


def _find_in_text(text: str, wanted: str, start: int, *, last: bool) -> int:
    if not 0 <= start <= len(text):
        raise SelectorError(f"index out of range: {start}")
    return text.rfind(wanted, 0, start + len(wanted)) if last else text.find(wanted, start)


OVERLOADS: dict[str, Callable[..., object]] = {
    "quantity(string)": _quantity,
    "isQuantity(string)": _can(_quantity),
    "sign(map)": lambda value: _compare(value, _wrap_billionths(0)),
    "map.isInteger()": _is_integer,
    "map.asInteger()": _as_integer,
    "map.asApproximateFloat()": lambda value: float(Fraction(_billionths(value), _BILLION)),
    "map.add(map)": _add,
    "map.add(int)": _add,
    "map.sub(map)": _subtract,
    "map.sub(int)": _subtract,
    "semver(string)": version,
    "semver(string,bool)": version,
    "isSemver(string)": _can(version),
    "isSemver(string,bool)": _can(version),
    "map.major()": lambda value: _precedence(value)[0],
    "map.minor()": lambda value: _precedence(value)[1],
    "map.patch()": lambda value: _precedence(value)[2],
    "map.compareTo(map)": _compare,
    "map.isGreaterThan(map)": lambda left, right: _compare(left, right) > 0,
    "map.isLessThan(map)": lambda left, right: _compare(left, right) < 0,
    "matches(string,string)": _matches,
    "string.matches(string)": _matches,
    "string.find(string)": lambda text, expression: "".join(_find_all(text, expression, 1)),
    "string.findAll(string)": _find_all,
    "string.findAll(string,int)": _find_all,
    "list.isSorted()": lambda items: all(left <= right for left, right in pairwise(items)),
    "list.sum()": sum,
    "list.min()": min,
    "list.max()": max,
    **{f"list.indexOf({kind})": lambda items, wanted: _positions(items, wanted)[0] for kind in _ITEMS},
    **{f"list.lastIndexOf({kind})": lambda items, wanted: _positions(items, wanted)[-1] for kind in _ITEMS},
    "string.indexOf(string)": str.find,
    "string.lastIndexOf(string)": str.rfind,
    "string.indexOf(string,int)": lambda text, wanted, start: _find_in_text(text, wanted, start, last=False),
    "string.lastIndexOf(string,int)": lambda text, wanted, start: _find_in_text(text, wanted, start, last=True),
}
"""The functions by signature. A type before the name is that of a method's receiver."""


def read_signature(signature: str) -> tuple[str, list[str], bool]:
    """Returns the function's name, the types of its receiver and arguments, and whether it is a method."""
    head, _, arguments = signature.removesuffix(")").partition("(")
    receiver, _, name = head.rpartition(".")
    return name, [each for each in (receiver, *arguments.split(",")) if each], bool(receiver)


NAMES = frozenset(read_signature(signature)[0] for signature in OVERLOADS)
