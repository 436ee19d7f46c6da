"""Label selectors and node selectors, reduced to one form: requirements that must all hold."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, Self

from lahar.objects.literals import as_integer
from lahar.objects.meta import Struct


class Labels(dict[str, str]):
    """Label values by key. It is hashable, and must never be changed once made."""

    __slots__ = ()

    @classmethod
    def parse(cls, labels: object) -> Self:
        if not isinstance(labels, dict):
            raise ValueError("a map of label keys to values is needed")
        for key, value in labels.items():
            if not isinstance(value, str):
                raise ValueError(f"{key}: a label's value must be text, so put it in quotes")
        return cls(labels)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


NO_LABELS = Labels()


class Requirement(Struct, frozen=True):
    """One condition on one label."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Returns whether the label's value will do. None stands for a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if len(self.values) != 1:
            return False
        number, bound = as_integer(value), as_integer(self.values[0])
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound


Requirements = tuple[Requirement, ...]


def equal_to(labels: Mapping[str, str]) -> Requirements:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


_KEY, _VALUE = r"[\w./-]+", r"[\w.-]*"
_REQUIREMENT = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>{_VALUE})|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]+)\))?)\s*",
    re.ASCII,
)
_OPERATORS: dict[str | None, Literal["In", "NotIn", "Exists", "Gt", "Lt"]] = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
    None: "Exists",
}


def parse_selector(text: str) -> Requirements:
    """Reads a selector as kubectl takes it, or raises ValueError. An empty one is refused, as it would match all."""
    requirements = []
    for part in re.split(r",(?![^()]*\))", text):
        if not (found := _REQUIREMENT.fullmatch(part)):
            raise ValueError(f"{text!r:.200} is not a label selector, such as rack=r7 or 'zone in (a,b),!spot'")
        values = found["values"] if found["word"] else found["value"]
        listed = () if values is None else tuple(map(str.strip, values.split(",")))
        if found["absent"]:
            requirements.append(Requirement(found["absent"], "DoesNotExist"))
        else:
            requirements.append(Requirement(found["key"], _OPERATORS[found["sign"] or found["word"]], listed))
    return tuple(requirements)


def all_accept(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in requirements)


class LabelSelector(Struct, frozen=True):
    """Matches the objects whose labels meet all of its requirements."""

    match_labels: Labels = NO_LABELS
    match_expressions: Requirements = ()

    @property
    def requirements(self) -> Requirements:
        return equal_to(self.match_labels) + self.match_expressions


class NodeSelectorTerm(Struct, frozen=True):
    """Matches the nodes that meet all of its requirements.

    Unlike an empty label selector, an empty term matches none.
    """

    match_expressions: Requirements = ()
    match_fields: Requirements = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        is_named = all(each.key == "metadata.name" and each.accepts(name) for each in self.match_fields)
        return (
            bool(self.match_expressions or self.match_fields)
            and is_named
            and all_accept(self.match_expressions, labels)
        )


class NodeSelector(Struct, frozen=True):
    """Matches the nodes that match any of its terms."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
