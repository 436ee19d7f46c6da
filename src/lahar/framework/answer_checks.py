"""Checks each answer of a user's plugin where it is given, so that a mistake is named and goes no further."""

import traceback
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial, total_ordering, wraps
from inspect import isfunction
from math import isnan
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from lahar.cluster import Nodes, Reason, Shape
from lahar.cluster.nodes import Mask, Scores
from lahar.cluster.subsets import Unloaded
from lahar.framework.answers import SortKey
from lahar.framework.plugin import Plugin, overrides
from lahar.framework.rules import Depends

R = TypeVar("R", bound=Reason)

HOOKS = tuple(name for name, member in vars(Plugin).items() if isfunction(member) and not name.startswith("_"))

_OF_RULES = ("filter", "score", "filters", "scorers")
_LARGEST_SCORE = 1e300
_LOOSELY: dict[object, tuple[type, ...]] = {bool: (bool, np.bool_), int: (Integral,), float: (Real, np.bool_)}


class WrongAnswerError(Exception):
    """A hook's answer is not of the kind that it is asked for."""


def describe_error(error: Exception) -> str:
    """With the line of the plugin's own file, which is the first outside Lahar."""
    if isinstance(error, WrongAnswerError):
        return str(error)
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("lahar.")
    ]
    places = [f" ({file.rpartition('/')[2]}:{line})" for file, line in frames if file == frames[0][0]]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


def check_answers(plugin: Plugin, now: Callable[[], float], on_disorder: Callable[[str, Exception], None]) -> None:
    """Replaces its hooks with ones that raise rather than give a wrong answer. Keys that clash are found only later."""
    for hook in HOOKS:
        if overrides(plugin, hook) and hook not in _OF_RULES:
            hint = _returned_by(hook)
            check = partial(_Key.of, partial(on_disorder, hook)) if hint is SortKey else partial(_of_type, hint)
            vars(plugin)[hook] = _then(getattr(plugin, hook), check)
    if overrides(plugin, "shuffle_period"):
        vars(plugin)["shuffle_period"] = _then(plugin.shuffle_period, partial(_after, lambda: 0))
    if overrides(plugin, "next_change"):
        vars(plugin)["next_change"] = _then(plugin.next_change, partial(_after, now))
    filters = [rule._replace(passes=_rule(rule.passes, rule.depends, as_mask)) for rule in plugin.filters()]
    scorers = [rule._replace(score=_rule(rule.score, rule.depends, _as_scores)) for rule in plugin.scorers()]
    vars(plugin).update(filters=lambda: filters, scorers=lambda: scorers)


def as_mask(answer: object, nodes: Nodes) -> Mask:
    return _as_array(answer, nodes, "b", "True or False").astype(np.bool_)


def as_reason(why: R) -> R:
    if not isinstance(why, Reason):
        raise WrongAnswerError(f"a Reason is needed, not {why!r:.60}")
    if not isinstance(getattr(why, "code", None), str) or type(why).__str__ is Reason.__str__:
        raise WrongAnswerError(f"{type(why).__name__} needs a `code` and a `__str__`")
    # Both are done later, where a failure could not be laid at the plugin's door.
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


def _rule(ask: Callable[..., object], depends: Depends, check: Callable[[object, Nodes], Any]) -> Callable[..., Any]:
    if not isinstance(depends, Depends):
        raise WrongAnswerError(f"`depends` must be one of Depends, not {depends!r:.60}")

    def checked(shape: Shape, nodes: Nodes) -> object:
        try:
            answer = ask(shape, Unloaded(nodes) if depends is Depends.NODE else nodes)
        except ValueError as error:
            if "read-only" in str(error):
                raise WrongAnswerError("the arrays of `nodes` are shared, so change only a `.copy()`") from error
            raise
        return None if answer is None else check(answer, nodes)

    return checked


def _after(earliest: Callable[[], float], answer: float) -> float:
    """Or the scheduler would never rest."""
    if answer <= earliest():
        raise WrongAnswerError("a time in the future is needed")
    return answer


def _then(ask: Callable[..., object], check: Callable[[Any], object]) -> Callable[..., object]:
    return wraps(ask)(lambda *about: check(ask(*about)))


@cache
def _returned_by(hook: str) -> Any:
    return get_type_hints(getattr(Plugin, hook))["return"]


def _of_type(hint: Any, answer: Any) -> object:
    """The hook's own annotation says what will do."""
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
    """A sort key that any other can be compared with. Two that Python cannot order go by their text."""

    __slots__ = ("_key", "_on_disorder")

    def __init__(self, on_disorder: Callable[[Exception], None], key: SortKey) -> None:
        self._on_disorder, self._key = on_disorder, key

    @classmethod
    def of(cls, on_disorder: Callable[[Exception], None], key: SortKey) -> "_Key":
        parts = key if isinstance(key, tuple | list) else (key,)
        if any(isinstance(part, np.ndarray) or part != part for part in parts):
            raise WrongAnswerError(f"{key!r:.60} cannot be put in order")
        return cls(on_disorder, key)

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
