"""Checks a plugin's answers as they are given, so that a mistake is named there and goes no further."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache, total_ordering
from math import isnan
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from lahar.cluster import Nodes, Reason
from lahar.cluster.nodes import Mask, Scores
from lahar.framework.answers import SortKey
from lahar.framework.plugin import Plugin

R = TypeVar("R", bound=Reason)

_LARGEST_SCORE = 1e300
_LOOSELY: dict[object, tuple[type, ...]] = {bool: (bool, np.bool_), int: (Integral,), float: (Real, np.bool_)}
"""NumPy's scalars are accepted in place of Python's."""


class WrongAnswerError(Exception):
    """A hook's answer is not of the kind that it is asked for."""


class Checker(NamedTuple):
    """The checks that the table of hooks can name, for one hook of one plugin.

    Each is given the answer and the hook's arguments. It returns the answer to use, or raises WrongAnswerError.
    """

    hook: str
    now: Callable[[], float]
    on_disorder: Callable[[Exception], object]
    """Is told of two sort keys that cannot be compared, which shows only after the hook has returned."""

    def as_annotated(self, answer: object, about: tuple[Any, ...]) -> object:
        """The answer must be of the type that the method of `Plugin` is annotated to return."""
        return _of_type(_returned_by(self.hook), answer)

    def sort_key(self, answer: SortKey, about: tuple[Any, ...]) -> "_Key":
        parts = answer if isinstance(answer, tuple | list) else (answer,)
        if any(isinstance(part, np.ndarray) or part != part for part in parts):
            raise WrongAnswerError(f"{answer!r:.60} cannot be put in order")
        return _Key(self.on_disorder, answer)

    def future_time(self, answer: object, about: tuple[Any, ...]) -> object:
        return _later_than(self.now(), answer)

    def period(self, answer: object, about: tuple[Any, ...]) -> object:
        return _later_than(0, answer)

    def mask(self, answer: object, about: tuple[Any, ...]) -> Mask | None:
        _, nodes = about
        return None if answer is None else as_mask(answer, nodes)

    def scores(self, answer: object, about: tuple[Any, ...]) -> Scores | None:
        _, nodes = about
        return None if answer is None else _as_scores(answer, nodes)


def as_mask(answer: object, nodes: Nodes) -> Mask:
    return _as_array(answer, nodes, "b", "True or False").astype(np.bool_)


def as_reason(why: R) -> R:
    if not isinstance(why, Reason):
        raise WrongAnswerError(f"a Reason is needed, not {why!r:.60}")
    if not isinstance(getattr(why, "code", None), str) or type(why).__str__ is Reason.__str__:
        raise WrongAnswerError(f"{type(why).__name__} needs a `code` and a `__str__`")
    # The scheduler will do both later, when a failure could no longer be traced to the plugin.
    hash(why)
    str(why)
    return why


def _as_scores(answer: object, nodes: Nodes) -> Scores:
    scores = _as_array(answer, nodes, "biuf", "a number").astype(np.float64)
    if not (is_sane := np.abs(scores) < _LARGEST_SCORE).all():
        wrong = int(is_sane.argmin())
        raise WrongAnswerError(
            f"node {list(nodes)[wrong].name} got the score {scores[wrong]}, which cannot be added up"
        )
    return scores


def _as_array(answer: object, nodes: Nodes, kinds: str, each: str) -> np.ndarray[Any, Any]:
    array = np.asarray(answer)
    if array.shape != (len(nodes),):
        given = f"one of shape {array.shape}" if array.ndim else f"{answer!r:.60}"
        raise WrongAnswerError(f"an array of {len(nodes)}, one for each of `nodes`, is needed, not {given}")
    if array.size and array.dtype.kind not in kinds:
        raise WrongAnswerError(f"{each} is needed for each node, not {array.dtype}")
    return array


def _later_than(earliest: float, answer: Any) -> object:
    """A time that has already come would keep the scheduler from ever resting."""
    _of_type(float, answer)
    if answer <= earliest:
        raise WrongAnswerError("a time in the future is needed")
    return answer


@cache
def _returned_by(hook: str) -> Any:
    return get_type_hints(getattr(Plugin, hook))["return"]


def _of_type(hint: Any, answer: Any) -> object:
    if hint is NoneType:
        return None
    if hint is Hashable:
        hash(answer)
        return answer
    kinds = _classes(hint)
    if not isinstance(answer, kinds) or (isinstance(answer, Real) and isnan(answer)):
        options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        named = " or ".join("None" if each is NoneType else each.__name__ for each in options)
        raise WrongAnswerError(f"{named} is needed, not {answer!r:.60}")
    if get_origin(hint) is Iterable:
        return tuple(_of_type(get_args(hint)[0], each) for each in answer)  # type: ignore[attr-defined]
    return as_reason(answer) if isinstance(answer, Reason) else answer


@cache
def _classes(hint: Any) -> tuple[type, ...]:
    if get_origin(hint) in (Union, UnionType):
        return tuple(kind for option in get_args(hint) for kind in _classes(option))
    return _LOOSELY.get(hint) or (get_origin(hint) or hint,)


@total_ordering
class _Key:
    """A sort key that any other can be compared with. Two that Python cannot order are ordered by their text."""

    __slots__ = ("_key", "_on_disorder")

    def __init__(self, on_disorder: Callable[[Exception], object], key: SortKey) -> None:
        self._on_disorder, self._key = on_disorder, key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and bool(self._key == other._key)

    def __hash__(self) -> int:
        return 0

    def __lt__(self, other: object) -> bool:
        if not isinstance(other, _Key):
            return NotImplemented
        try:
            return self != other and bool(self._key < other._key)
        except Exception:
            first, second = sorted((f"{self._key!r:.60}", f"{other._key!r:.60}"))
            self._on_disorder(WrongAnswerError(f"the keys {first} and {second} cannot be put in order"))
            return repr(self._key) < repr(other._key)
